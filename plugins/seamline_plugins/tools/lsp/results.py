"""Results as the model sees them. A server reads every file, so what it points at is checked like any other read."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from seamline import SeamlineError
from seamline.fs import Fs, Place
from seamline.lsp import Location, read_document
from seamline.sessions import Session
from seamline.text import counted
from seamline_plugins.tools.lsp.positions import lines_of

MAX_RESULTS = 100
MAX_LINE = 200
_CALLS_AT_ONCE = 32

Value = TypeVar("Value")


class Row(NamedTuple):
    location: Location
    note: str = ""  # Follows the text of the line.


class Sifted(NamedTuple):
    shown: list[Row]
    places: dict[str, Place]  # Of those, by path.
    hidden: int
    rest: int  # Those that there was no room for.


class Showing:
    def __init__(self, fs: Fs, session: Session, asked: Place) -> None:
        self.fs = fs
        self.session = session
        self.asked = asked  # Its permit is given already, perhaps by the user.

    async def listing(self, rows: Sequence[Row], *, tell_of_hidden: bool = True) -> str:
        """A line of `path:line: text` for each row."""
        shown, places, hidden, rest = await self._sift(list(dict.fromkeys(rows)))
        texts = await _for_each(
            lambda path: self._lines(places[path], {row.location.line for row in shown if row.location.path == path}),
            places,
        )
        lines = []
        for (path, line), note in shown:
            parts = (f"{places[path].shown}:{line}:", texts[path].get(line), note and f" [{note}]")
            lines.append(" ".join(filter(None, parts)))
        if hidden and tell_of_hidden:
            lines.append(f"[Left out: {counted(hidden, 'result')} in files that are private or denied.]")
        if rest:
            lines.append(f"[There are {rest:,} more.]")
        return "\n".join(lines)

    async def hides_any(self, locations: Iterable[Location]) -> bool:
        return None in (await _for_each(self.place_if_visible, {each.path for each in locations})).values()

    async def place_if_visible(self, path: str) -> Place | None:
        """None for a file that is private or denied. To be outside the workspace, as libraries are, hides no name."""
        if path == self.asked.path:
            return self.asked
        if not path.startswith("/"):
            return Place(path, path, self.asked.workspace, "outside")
        try:
            place = await self.fs.resolve(self.session, path)
        except OSError:
            return None
        permit = place.permit("read") if place.private else replace(place.permit("read"), concern=None)
        return place if await self.session.allows(permit) else None

    async def _sift(self, rows: list[Row]) -> Sifted:
        """Looks at no more files than it takes to fill the listing."""
        places: dict[str, Place | None] = {}
        shown, hidden = list[Row](), 0
        while rows and (room := MAX_RESULTS - len(shown)):
            batch, rows = rows[:room], rows[room:]
            places |= await _for_each(self.place_if_visible, {row.location.path for row in batch} - places.keys())
            visible = [row for row in batch if places[row.location.path]]
            shown += visible
            hidden += len(batch) - len(visible)
        return Sifted(shown, {path: place for path, place in places.items() if place}, hidden, len(rows))

    async def _lines(self, place: Place, wanted: set[int]) -> dict[int, str]:
        if not place.path.startswith("/"):
            return {}
        if place != self.asked and not await self.session.allows(place.permit("read")):
            return dict.fromkeys(wanted, "[outside the workspace; read it to see the line]")
        try:
            lines = lines_of((await read_document(self.fs, self.session, place)).text)
        except (OSError, SeamlineError):  # The place is still worth knowing.
            return {}
        return {number: clipped(lines[number - 1].strip(), MAX_LINE) for number in wanted if number <= len(lines)}


def clipped(text: str, size: int) -> str:
    return text if len(text) <= size else text[: size - 1] + "…"


async def _for_each(call: Callable[[str], Awaitable[Value]], paths: Iterable[str]) -> dict[str, Value]:
    """Side by side, since each call may be a round trip."""
    slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def one(path: str) -> tuple[str, Value]:
        async with slots:
            return path, await call(path)

    return dict(await asyncio.gather(*map(one, paths)))
