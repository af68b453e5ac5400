"""One session's sandbox. Its files are worked from inside it, so the kernel holds the tools to the policy too."""

import asyncio
import errno
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Self

from seamline.fs import Entry, FileInfo, Match, Place, is_private
from seamline.sessions import DeniedPaths, Session
from seamline.subprocess import Launch, Process
from seamline.world import Channel, Unreachable, World
from seamline_plugins.worlds.sandbox.linux.bubblewrap import Bubblewrap
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy
from seamline_plugins.worlds.sandbox.seatbelt import Seatbelt

Walls: type[Bubblewrap | Seatbelt] = Seatbelt if sys.platform == "darwin" else Bubblewrap
_PART_OF_A_REPOSITORY = re.compile(r"(?i)/(head|objects|refs|config(\.worktree)?|commondir|hooks|[^/]*\.git)(/|$)")


class Cell(World):
    name = "the sandbox"
    python = PYTHON
    silence = None  # A pipe cannot die unnoticed, and a harness that is suspended keeps its programs.

    def __init__(self, policy: Policy, env: Mapping[str, str], denied: Callable[[], DeniedPaths] = DeniedPaths) -> None:
        super().__init__()
        policy.check()
        self.denied, policy.denied = denied, denied()
        self.policy, self.walls = policy, Walls(policy, env)
        self.workspace, self.remedy = str(policy.workspace), "Check the paths in sandbox.read and sandbox.write."

    def connect(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Channel]:
        return self.walls.connect(argv)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        async with super().connected():
            await self.walls.tighten(self.denied())  # Bubblewrap starts with only some covers, and with none on a link.
            yield self

    def working(self) -> AbstractAsyncContextManager[None]:
        return self.walls.working(self.denied())

    @asynccontextmanager
    async def writing(self, path: str) -> AsyncIterator[None]:
        """Around a change by a file tool. Written file by file, a repository is still a repository."""
        self.check_write(path)
        async with self.working() if _PART_OF_A_REPOSITORY.search(path) else nullcontext():
            yield

    def check_read(self, path: str) -> None:
        """These checks give the reason, which the kernel would not, and hold for files that are yet to be made."""
        if self.policy.hides(Path(path)):
            raise PermissionError(errno.EACCES, "The sandbox hides files that may hold secrets", path)

    def check_write(self, path: str) -> None:
        self.check_read(path)
        if not self.policy.is_writable(Path(path)) and Path(path).is_relative_to(self.policy.workspace):
            raise PermissionError(errno.EROFS, "The sandbox keeps the workspace read-only", path)
        if not (self.policy.is_writable(Path(path)) or Path(path).is_relative_to(self.walls.temporary)):
            raise PermissionError(errno.EROFS, "The sandbox writes only in the workspace and its temp folder", path)
        if reason := self.policy.why_not_write(Path(path)):
            raise PermissionError(errno.EROFS, f"The sandbox keeps this read-only, since {reason}", path)


@asynccontextmanager
async def probed(network: bool) -> AsyncIterator[None]:
    """So that a run stops before it has spent anything."""
    probe = await asyncio.create_subprocess_exec(*Walls.probe(network), stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    said, _ = await probe.communicate()
    if probe.returncode:
        raise Unreachable(f"{said.decode(errors='replace').strip().rstrip('.')}. {Walls.remedy}")
    yield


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
