"""The lsp tool: definitions, references, hovers, symbols and diagnostics, from whatever provides `lsp`."""

import posixpath
from contextlib import aclosing, suppress
from typing import Annotated, Literal

from pydantic import Field

from seamline import Context, SeamlineError, hookimpl
from seamline.fs import Place
from seamline.lsp import Diagnostic, Document, Location, Position, Symbol, read_document
from seamline.sessions import Session
from seamline.text import one_line
from seamline.tools import ToolError
from seamline_plugins.tools.lsp.positions import find_position, split_lines
from seamline_plugins.tools.lsp.results import ResultFormatter, ResultLine, truncate

inject = ["tools", "lsp", "fs"]

MAX_HOVER = 8000
MAX_MESSAGE = 500
_WORST_FIRST = ("error", "warning", "information", "hint")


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
        if await self.formatter.hides_any(origins):
            raise ToolError("Not shown: this is defined in a file that is private or denied.")
        return truncate(text, MAX_HOVER)

    async def diagnostics(self, document: Document) -> str:
        found = await self.lsp.diagnostics(self.session, document)
        found = sorted(found, key=lambda each: (_WORST_FIRST.index(each.severity), each))
        results = [ResultLine(Location(document.path, each.line), _describe_diagnostic(each)) for each in found]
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


def _describe_diagnostic(diagnostic: Diagnostic) -> str:
    return one_line(f"{diagnostic.severity} {diagnostic.code}".rstrip() + f": {diagnostic.message}", MAX_MESSAGE)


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
