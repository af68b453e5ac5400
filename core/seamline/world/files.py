from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from seamline.fs import FileInfo, Match, Place, glob_expressions
from seamline.sessions import Session
from seamline.world.seat import SeatOf


class Files:
    """The adapter for `fs`."""

    def __init__(self, seat_of: SeatOf, name: Callable[[], str]) -> None:
        self._seat_of, self._name = seat_of, name

    @property
    def name(self) -> str:
        return self._name()

    async def resolve(self, session: Session, path: str) -> Place:
        return Place(*await self._call(session, "resolve", path))

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        found = await self._call(session, "stat", path)
        return FileInfo(*found) if found else None

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        content: bytes = await self._call(session, "read", path, start, size)
        return content

    async def write(self, session: Session, path: str, content: bytes) -> None:
        await self._call(session, "write", path, content)

    async def remove(self, session: Session, path: str) -> None:
        await self._call(session, "remove", path)

    async def scratch(self, session: Session) -> str:
        return str(await self._call(session, "scratch"))

    def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        return self._listing(session, "walk", root, depth)

    async def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        async with aclosing(self._listing(session, "search", root, pattern, glob_expressions(include))) as matches:
            async for match in matches:
                yield Match(*match)

    async def _call(self, session: Session, method: str, *arguments: object) -> Any:
        return await (await self._seat_of(session)).call(method, *arguments)

    async def _listing(self, session: Session, method: str, *arguments: object) -> AsyncGenerator[Any, None]:
        seat = await self._seat_of(session)
        id, more = next(seat.link.ids), True
        try:
            while more:
                page, more = await seat.call(method, id, *arguments)
                method, arguments = "more", ()
                for item in page:
                    yield item
        finally:
            seat.tell("enough", id)
