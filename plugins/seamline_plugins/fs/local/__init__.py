"""The files of this machine."""

import asyncio
import errno
import os
import stat
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import TypeVar

from seamline import Context, hookimpl, seamline_home
from seamline.fs import FileInfo, Match, Place
from seamline.sessions import Session
from seamline_plugins.fs.local.writing import write_file

inject = ["fs"]

Item = TypeVar("Item")
_PAGE = 64 << 10


class Local:
    """Looking up a name or reading a page takes less time than handing it to a thread would. The rest uses threads."""

    def __init__(self) -> None:
        self.home = os.path.realpath(seamline_home())
        self.scratch_folders: dict[Session, str] = {}

    async def resolve(self, session: Session, path: str) -> Place:
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character")
        workspace = os.path.realpath(session.cwd)
        joined = os.path.join(workspace, os.path.expanduser(path))
        real, requested = os.path.realpath(joined), os.path.normpath(joined)
        if os.path.realpath(real) != real:  # A loop of links ends the resolving early, and hides the links after it.
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        if _within(real, self.home):
            return Place(real, requested, workspace, "seamline")
        if _within(real, workspace):
            return Place(real, requested, workspace, "workspace")
        scratch = self.scratch_folders.get(session)
        return Place(real, requested, workspace, "scratch" if scratch and _within(real, scratch) else "outside")

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        version = f"{found.st_mtime_ns}-{found.st_size}"
        if stat.S_ISREG(found.st_mode):
            return FileInfo("file", found.st_size, version)
        return FileInfo("folder" if stat.S_ISDIR(found.st_mode) else "other", found.st_size, version)

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        return _read(path, start, size) if size <= _PAGE else await asyncio.to_thread(_read, path, start, size)

    async def write(self, session: Session, path: str, content: bytes) -> None:
        await asyncio.to_thread(write_file, path, content)

    async def remove(self, session: Session, path: str) -> None:
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    async def scratch(self, session: Session) -> str:
        return await session.resource(self, lambda: self._scratch(session))

    def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        from seamline_plugins.fs.local.walking import walk

        return _in_thread(walk(root, depth, session.cwd))

    def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        from seamline_plugins.fs.local.searching import search

        return _in_thread(search(root, pattern, include, session.cwd))

    @asynccontextmanager
    async def _scratch(self, session: Session) -> AsyncIterator[str]:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="seamline-", ignore_cleanup_errors=True) as folder:
            self.scratch_folders[session] = os.path.realpath(folder)
            try:
                yield self.scratch_folders[session]
            finally:
                del self.scratch_folders[session]


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _read(path: str, start: int, size: int) -> bytes:
    # Without O_NONBLOCK, opening a FIFO would wait for a writer. A link now would be one put there since the permit.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        with open(descriptor, "rb", closefd=False) as file:
            file.seek(start)
            return file.read(size)
    finally:
        os.close(descriptor)


async def _in_thread(items: Iterator[Item | None]) -> AsyncGenerator[Item, None]:
    """Advances `items` a short while at a time, so it can be cancelled. A None among them is only a sign of life."""

    def advance() -> tuple[list[Item], bool]:
        batch, deadline = [], time.monotonic() + 0.05
        for item in items:
            if item is not None:
                batch.append(item)
            if len(batch) >= 500 or time.monotonic() > deadline:
                return batch, True
        return batch, False

    more = True
    while more:
        batch, more = await asyncio.to_thread(advance)
        for item in batch:
            yield item


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["local"], Local())
