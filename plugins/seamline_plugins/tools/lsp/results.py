"""Formats results for the model. A server reads every file, so each location is checked like any other read."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from seamline import SeamlineError
from seamline.fs import Fs, Place
from seamline.lsp import Location, read_document
from seamline.sessions import Session
from seamline.text import counted
from seamline_plugins.tools.lsp.positions import split_lines

MAX_RESULTS = 100
MAX_LINE = 200
_CALLS_AT_ONCE = 32

Value = TypeVar("Value")


class ResultLine(NamedTuple):
    location: Location
    note: str = ""  # Follows the text of the line.


class ResultFormatter:
    def __init__(self, fs: Fs, session: Session, approved: Place) -> None:
        self.fs = fs
        self.session = session
        self.approved = approved  # The call already has a permit for this place.

    async def format(self, results: Sequence[ResultLine], *, count_hidden: bool = True) -> str:
        """Return a `path:line: text` line for each result that the session may see."""
        remaining, shown, hidden = list(dict.fromkeys(results)), list[ResultLine](), 0
        places: dict[str, Place] = {}
        checked: set[str] = set()
        while remaining and (room := MAX_RESULTS - len(shown)):  # Check no more files than the listing needs.
            batch, remaining = remaining[:room], remaining[room:]
            found = await _for_each(self.place_if_visible, {each.location.path for each in batch} - checked)
            checked |= found.keys()
            places |= {path: place for path, place in found.items() if place}
            visible = [each for each in batch if each.location.path in places]
            shown += visible
            hidden += len(batch) - len(visible)
        texts = await _for_each(lambda path: self._source_lines(places[path], path, shown), places)
        lines = []
        for (path, line), note in shown:
            parts = (f"{places[path].shown}:{line}:", texts[path].get(line), note and f" [{note}]")
            lines.append(" ".join(filter(None, parts)))
        if hidden and count_hidden:
            lines.append(f"[Left out: {counted(hidden, 'result')} in files that are private or denied.]")
        if remaining:
            lines.append(f"[There are {len(remaining):,} more.]")
        return "\n".join(lines)

    async def hides_any(self, locations: Iterable[Location]) -> bool:
        return None in (await _for_each(self.place_if_visible, {each.path for each in locations})).values()

    async def place_if_visible(self, path: str) -> Place | None:
        """Return None for a private or denied file. A file outside the workspace, such as a library, is visible."""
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


async def _for_each(call: Callable[[str], Awaitable[Value]], paths: Iterable[str]) -> dict[str, Value]:
    """Map each path to the result of `call`. The calls run concurrently, since each may be a round trip."""
    slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def one(path: str) -> tuple[str, Value]:
        async with slots:
            return path, await call(path)

    return dict(await asyncio.gather(*map(one, paths)))
