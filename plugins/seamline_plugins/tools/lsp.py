"""The lsp tool: definitions, references, hovers, symbols and diagnostics, from whatever provides `lsp`."""

import asyncio
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import Field

from seamline import Context, Power, SeamlineError, hookimpl
from seamline.fs import Fs, Place
from seamline.lsp import Diagnostic, Document, Location, Position, Symbol, read_document
from seamline.sessions import Session
from seamline.text import counted, one_line
from seamline.tools import ToolError

inject = ["tools", "lsp", "fs"]

MAX_HOVER = 8000
MAX_MESSAGE = 500
MAX_RESULTS = 100
MAX_LINE = 200
_CALLS_AT_ONCE = 32
_WORST_FIRST = ("error", "warning", "information", "hint")

Value = TypeVar("Value")


class ResultLine(NamedTuple):
    location: Location
    note: str = ""  # Follows the text of the line.


class LspActions:
    """The actions of one call, on a path that the call has a permit to read."""

    def __init__(self, ctx: Context, session: Session, place: Place) -> None:
        self.fs, self.lsp = ctx.fs, ctx.lsp
        self.session = session
        self.place = place
        self.formatter = ResultFormatter(ctx.fs, session, place)

    async def definition(self, document: Document, position: Position) -> str:
        found = await self.lsp.definition(self.session, document, position)
        return await self.formatter.format([ResultLine(each) for each in found]) or "No definition found."

    async def references(self, document: Document, position: Position) -> str:
        found = await self.lsp.references(self.session, document, position)
        return await self.formatter.format([ResultLine(each) for each in sorted(found)]) or "No references found."

    async def hover(self, document: Document, position: Position) -> str:
        if not (text := await self.lsp.hover(self.session, document, position)):
            return "The language server has nothing on this."
        # A hover quotes the definition: its documentation, and often a constant's value.
        try:
            origins = await self.lsp.definition(self.session, document, position)
        except SeamlineError as error:
            if error.code != "UNSUPPORTED":
                raise
            origins = []
        if await self.formatter.is_any_hidden(origins):
            raise ToolError("Not shown: this is defined in a file that is private or denied.")
        return truncate(text, MAX_HOVER)

    async def diagnostics(self, document: Document) -> str:
        found = await self.lsp.diagnostics(self.session, document)
        found = sorted(found, key=lambda each: (_WORST_FIRST.index(each.severity), each))
        results = [_diagnostic_line(document.path, each) for each in found]
        return await self.formatter.format(results) or f"No problems found in {self.place.shown}."

    async def outline(self, document: Document, query: str) -> str:
        found = sorted(await self.lsp.symbols(self.session, document), key=lambda each: each.location)
        results = [_symbol_line(each) for each in found if query.casefold() in each.name.casefold()]
        return await self.formatter.format(results) or "No symbols found."

    async def search(self, query: str) -> str:
        """Search with the server of each language in the folder. If one server fails, the others still count."""
        if not query:
            raise ToolError("To search a folder, give symbol, a name or part of one. To list a file's, give its path.")
        if not (samples := await self._sample_documents()):
            raise ToolError(f"No language server is set for any file in {self.place.shown}. Use grep.")
        found, failures = list[Symbol](), list[SeamlineError]()
        for document in samples:
            try:
                found += await self.lsp.search(self.session, document, query)
            except SeamlineError as error:
                failures.append(error)
        if len(failures) == len(samples):
            raise failures[0]
        inside = [each for each in found if each.location.path.startswith(posixpath.join(self.place.path, ""))]
        inside.sort(key=lambda each: (each.name != query, query.casefold() not in each.name.casefold(), each.location))
        # A count of hidden results would reveal which names a private file has.
        listing = await self.formatter.format([_symbol_line(each) for each in inside], count_hidden=False)
        notes = [f"[Not searched: {one_line(error.message, MAX_MESSAGE)}]" for error in failures]
        return "\n".join([listing or "No symbols found.", *notes])

    async def _sample_documents(self) -> list[Document]:
        """Return one file for each server. Some servers know of no project until one of its files is open."""
        samples: dict[str, Document] = {}
        async with aclosing(self.fs.walk(self.session, self.place.path)) as names:
            async for name in names:
                path = posixpath.join(self.place.path, name)
                server = self.lsp.server_for(path)
                if server and server not in samples and (place := await self.formatter.place_if_visible(path)):
                    with suppress(OSError, SeamlineError):
                        if place.path == path:  # A link may lead out of the folder that the permit is for.
                            samples[server] = await read_document(self.fs, self.session, place)
        return list(samples.values())


def _symbol_line(symbol: Symbol) -> ResultLine:
    within = f" in {symbol.container}" if symbol.container else ""
    return ResultLine(symbol.location, one_line(f"{symbol.kind} {symbol.name}{within}"))


def _diagnostic_line(path: str, diagnostic: Diagnostic) -> ResultLine:
    label = f"{diagnostic.severity} {diagnostic.code}".rstrip()
    return ResultLine(Location(path, diagnostic.line), one_line(f"{label}: {diagnostic.message}", MAX_MESSAGE))


class ResultFormatter:
    """Formats results for the model. A server can read every file, so each location is checked like any other read."""

    def __init__(self, fs: Fs, session: Session, approved: Place) -> None:
        self.fs = fs
        self.session = session
        self.approved = approved  # The call already has a permit for this place.

    async def format(self, results: Sequence[ResultLine], *, count_hidden: bool = True) -> str:
        """Return a `path:line: text` line for each result that the session may see."""
        remaining, shown, hidden = list(dict.fromkeys(results)), list[ResultLine](), 0
        checked: dict[str, Place | None] = {}
        while remaining and (room := MAX_RESULTS - len(shown)):  # Check no more files than the listing needs.
            batch, remaining = remaining[:room], remaining[room:]
            new_paths = {each.location.path for each in batch} - checked.keys()
            checked |= await _map_concurrently(self.place_if_visible, new_paths)
            visible = [each for each in batch if checked[each.location.path]]
            shown += visible
            hidden += len(batch) - len(visible)
        places = {path: place for path, place in checked.items() if place}
        texts = await _map_concurrently(lambda path: self._source_lines(places[path], path, shown), places)
        lines = []
        for (path, line), note in shown:
            parts = (f"{places[path].shown}:{line}:", texts[path].get(line), note and f" [{note}]")
            lines.append(" ".join(filter(None, parts)))
        if hidden and count_hidden:
            lines.append(f"[Left out: {counted(hidden, 'result')} in files that are private or denied.]")
        if remaining:
            lines.append(f"[There are {len(remaining):,} more.]")
        return "\n".join(lines)

    async def is_any_hidden(self, locations: Iterable[Location]) -> bool:
        return None in (await _map_concurrently(self.place_if_visible, {each.path for each in locations})).values()

    async def place_if_visible(self, path: str) -> Place | None:
        """Return the file's place, or None if it is private or denied. Files outside the workspace are visible."""
        if path == self.approved.path:
            return self.approved
        if not path.startswith("/"):
            return Place(path, path, self.approved.workspace, "outside")
        try:
            place = await self.fs.resolve(self.session, path)
        except OSError:
            return None
        permit = place.permit("read") if place.private else replace(place.permit("read"), concern=None)
        return place if await self.session.allows(permit) else None

    async def _source_lines(self, place: Place, path: str, results: list[ResultLine]) -> dict[int, str]:
        wanted = {each.location.line for each in results if each.location.path == path}
        if not place.path.startswith("/"):
            return {}
        if place != self.approved and not await self.session.allows(place.permit("read")):
            return dict.fromkeys(wanted, "[outside the workspace; read it to see the line]")
        try:
            lines = split_lines((await read_document(self.fs, self.session, place)).text)
        except (OSError, SeamlineError):  # The location is still useful without its text.
            return {}
        return {number: truncate(lines[number - 1].strip(), MAX_LINE) for number in wanted if number <= len(lines)}


def truncate(text: str, size: int) -> str:
    return text if len(text) <= size else text[: size - 1] + "…"


async def _map_concurrently(call: Callable[[str], Awaitable[Value]], paths: Iterable[str]) -> dict[str, Value]:
    """Map each path to the result of `call`. The calls run concurrently, since each may be a round trip."""
    slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def call_in_slot(path: str) -> tuple[str, Value]:
        async with slots:
            return path, await call(path)

    return dict(await asyncio.gather(*map(call_in_slot, paths)))


def split_lines(text: str) -> list[str]:
    """Split lines as language servers do. `splitlines` would also split at a form feed."""
    return re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r"))


def find_position(lines: list[str], line: int, symbol: str, occurrence: int) -> Position:
    """Return the position of `symbol` on a line. Models count columns badly, so the tool takes text instead.

    The position is that of the last name in `symbol`, so `os.path.join` and `def join(` both mean `join`.
    """
    if not (line and symbol):
        raise ToolError("This action needs line, which counts from 1, and symbol, a name as it is written on it.")
    pattern = _word_pattern(symbol)
    starts = [match.start() for match in pattern.finditer(lines[line - 1])] if line <= len(lines) else []
    if not starts:
        raise ToolError(_describe_missing(lines, line, symbol))
    if occurrence > len(starts):
        raise ToolError(f"`{one_line(symbol)}` is on line {line} only {counted(len(starts), 'time')}.")
    names = [name.start() for name in re.finditer(r"\w+", symbol.partition("(")[0])]
    return Position(line, starts[occurrence - 1] + (names[-1] if names else 0) + 1)


def _word_pattern(symbol: str) -> re.Pattern[str]:
    """Return a pattern that matches only complete words, so that `x` does not match in `max`."""
    start = r"\b" if re.match(r"\w", symbol[0]) else ""
    end = r"\b" if re.match(r"\w", symbol[-1]) else ""
    return re.compile(start + re.escape(symbol) + end)


def _describe_missing(lines: list[str], line: int, symbol: str) -> str:
    if line > len(lines):
        problem = f"The file has only {counted(len(lines), 'line')}."
    else:
        problem = f"`{one_line(symbol)}` is not on line {line}, which is `{one_line(lines[line - 1].strip())}`."
    pattern = _word_pattern(symbol)
    matching = [number for number, text in enumerate(lines, 1) if pattern.search(text)]
    if not (nearest := sorted(sorted(matching, key=lambda number: abs(number - line))[:5])):
        return f"{problem} No line has it."
    return f"{problem} The nearest lines that have it: {', '.join(map(str, nearest))}."


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool(read_only=True)
    async def lsp(
        session: Session,
        action: Literal["definition", "references", "hover", "symbols", "diagnostics"],
        path: str = ".",
        line: Annotated[int, Field(ge=0)] = 0,
        symbol: Annotated[str, Field(max_length=1000)] = "",
        occurrence: Annotated[int, Field(ge=1)] = 1,
    ) -> str:
        """Ask a language server about code.

        definition, references and hover need a file, a `line` (from 1) and the `symbol` as written on that line;
        `occurrence` picks a later one on the line. symbols lists those of a file, or searches a folder for `symbol`.
        diagnostics gives the errors and warnings of a file.
        """
        place, symbol = await ctx.fs.authorize(session, "read", path), symbol.strip()
        actions = LspActions(ctx, session, place)
        if action == "symbols" and (info := await ctx.fs.stat(session, place.path)) and info.kind == "folder":
            return await actions.search(symbol)
        document = await read_document(ctx.fs, session, place)
        if action == "symbols":
            return await actions.outline(document, symbol)
        if action == "diagnostics":
            return await actions.diagnostics(document)
        ask = {"definition": actions.definition, "references": actions.references, "hover": actions.hover}[action]
        return await ask(document, find_position(split_lines(document.text), line, symbol, occurrence))

    ctx.declare_powers([Power("read", through="fs")])
