"""The two providers. Each finds the session's own sandbox, and passes the call on."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path

from seamline.fs import Entry, FileInfo, Match, Place, is_private
from seamline.sessions import Session
from seamline.subprocess import Launch, Process
from seamline_plugins.worlds.sandbox.cell import Cell

CellOf = Callable[[Session], Awaitable[Cell]]


class Files:
    is_local = True

    def __init__(self, cell_of: CellOf) -> None:
        self.cell_of = cell_of

    async def resolve(self, session: Session, path: str) -> Place:
        return await (await self.cell_of(session)).files.resolve(session, path)

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        cell = await self.cell_of(session)
        found = await cell.files.stat(session, path)
        if found and found.kind == "other" and cell.policy.hides(Path(path)):  # What covers it is a device.
            return FileInfo("file", 0, "hidden")
        return found

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        cell = await self.cell_of(session)
        cell.check_read(path)
        return await cell.files.read(session, path, start, size)

    async def write(self, session: Session, path: str, content: bytes) -> None:
        cell = await self.cell_of(session)
        async with cell.writing(path):
            await cell.files.write(session, path, content)

    async def write_if_unchanged(self, session: Session, path: str, content: bytes | None, sha256: str | None) -> None:
        cell = await self.cell_of(session)
        async with cell.writing(path):
            await cell.files.write_if_unchanged(session, path, content, sha256)

    async def remove(self, session: Session, path: str) -> None:
        cell = await self.cell_of(session)
        async with cell.writing(path):
            await cell.files.remove(session, path)

    async def scratch(self, session: Session) -> str:
        return await (await self.cell_of(session)).files.scratch(session)

    async def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        async with aclosing((await self.cell_of(session)).files.walk(session, root, depth)) as names:
            async for name in names:
                yield name

    async def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        cell = await self.cell_of(session)
        cell.check_read(root)
        async with aclosing(cell.files.search(session, root, pattern, include)) as matches:
            async for match in matches:
                if not cell.policy.hides(Path(match.path)):
                    yield match

    async def scan(
        self, session: Session, root: str, include: Sequence[str], depth: int | None, pattern: str | None
    ) -> AsyncGenerator[Entry | Match, None]:
        cell = await self.cell_of(session)
        if pattern is not None:
            cell.check_read(root)
        async with aclosing(cell.files.scan(session, root, include, depth, pattern)) as items:
            async for item in items:
                is_name = isinstance(item, Entry) and (pattern is None or item.state in ("ignored", "link"))
                if isinstance(item, Entry) and item.state == "listed":  # There are many, so the quick test goes first.
                    is_name |= not (is_private(item.path) or item.path.startswith(str(cell.policy.state)))
                if is_name or not cell.policy.hides(Path(item.path)):
                    yield item
                elif isinstance(item, Entry) and item.state == "listed":
                    yield Entry(item.path, "private")


class Programs:
    confined = True

    def __init__(self, cell_of: CellOf, limitation: Callable[[str], str | None]) -> None:
        self.cell_of = cell_of
        self.limitation = limitation

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        cell = await self.cell_of(session)
        await cell.files.stat(session, "/")  # Starts it again if it has ended.
        async with cell.working():
            process = await cell.programs.spawn(session, argv, launch)
        return OnTerminal(process, cell) if launch.terminal else process


class OnTerminal:
    """What is typed on a terminal is as good as a new command."""

    def __init__(self, process: Process, cell: Cell) -> None:
        self.process, self.cell = process, cell
        self.stdout, self.stderr = process.stdout, process.stderr
        self.close_stdin, self.wait, self.kill = process.close_stdin, process.wait, process.kill

    async def write(self, data: bytes) -> None:
        async with self.cell.working():
            await self.process.write(data)
