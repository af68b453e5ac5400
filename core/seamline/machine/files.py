from __future__ import annotations

import asyncio
import errno
import os
import stat
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Literal, TypeVar

from seamline.machine.reading import read_file
from seamline.machine.searching import TOO_SLOW, Finder, Found, Scanned, Wanted, for_blocks, scan
from seamline.machine.writing import swept_after_a_kill, write_file, write_if_unchanged

Item = TypeVar("Item")
Zone = Literal["workspace", "scratch", "outside", "seamline"]
_PAGE = 64 << 10


class Disk:
    """One session's files, with the promises of `seamline.fs.FileSystem` and plain tuples for its types.

    Looking up a name or reading a page takes less time than handing it to a thread would. The rest uses threads.
    """

    def __init__(self, workspace: str, seamline_home: str) -> None:
        self._workspace = os.path.realpath(os.path.expanduser(workspace))
        self._home = os.path.realpath(seamline_home)
        self._scratch: str | None = None
        self._exits = ExitStack()

    def resolve(self, path: str) -> tuple[str, str, str, Zone]:
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character")
        joined = os.path.join(self._workspace, os.path.expanduser(path))
        real = os.path.realpath(joined)
        # A loop of links ends the resolving early, and hides the links after it.
        if real != joined and os.path.realpath(real) != real:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return real, os.path.normpath(joined), self._workspace, self._zone(real)

    def stat(self, path: str) -> tuple[Literal["file", "folder", "other"], int, str] | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        version = f"{found.st_mtime_ns}-{found.st_size}-{found.st_ctime_ns}"  # A program can set the mtime back.
        if stat.S_ISREG(found.st_mode):
            return "file", found.st_size, version
        return "folder" if stat.S_ISDIR(found.st_mode) else "other", found.st_size, version

    async def read(self, path: str, start: int, size: int) -> bytes:
        return read_file(path, start, size) if size <= _PAGE else await asyncio.to_thread(read_file, path, start, size)

    async def write(self, path: str, content: bytes) -> None:
        await asyncio.to_thread(write_file, path, content)

    async def write_if_unchanged(self, path: str, content: bytes | None, sha256: str | None) -> None:
        await asyncio.to_thread(write_if_unchanged, path, content, sha256)

    def remove(self, path: str) -> None:
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def scratch(self) -> str:
        """It lasts until `close`, or until this process dies."""
        import tempfile

        if not self._scratch:
            with ExitStack() as exits:
                parent = os.path.realpath(tempfile.gettempdir())
                prefix = exits.enter_context(swept_after_a_kill(parent, "seamline-"))
                self._scratch = exits.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=parent))
                self._exits = exits.pop_all()
        return self._scratch

    def walk(self, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        from seamline.machine.walking import walk

        found = walk(root, depth, self._workspace)
        return _in_slices((name if state in ("", "link") else None for name, state in found), in_thread=True)

    def search(self, root: str, find: Finder, wanted: Wanted, *, in_thread: bool = True) -> AsyncGenerator[Found, None]:
        """`find(text, start, end)` is like a pattern's `search`, but raises `TimeoutError` if it takes too long."""
        return _in_slices(map(_only_match, scan(root, None, wanted, find, False, self._workspace)), in_thread)

    def scan(
        self,
        root: str,
        wanted: Wanted,
        depth: int | None,
        pattern: str | None = None,
        finder: Callable[[str], Finder] | None = None,
        *,
        in_thread: bool = True,
    ) -> AsyncGenerator[Scanned, None]:
        """As `Fs.scan`, with a tuple of two for an `Entry`. `finder(pattern)` gives a `find` as `search` takes."""
        quicker = pattern and for_blocks(pattern)
        find = finder(quicker or pattern) if finder and pattern is not None else None
        return _in_slices(scan(root, depth, wanted, find, bool(quicker), self._workspace), in_thread)

    def close(self) -> None:
        with suppress(OSError):  # A command may have put something there that cannot be removed.
            self._exits.close()

    def _zone(self, path: str) -> Zone:
        if _within(path, self._home):
            return "seamline"
        if _within(path, self._workspace):
            return "workspace"
        return "scratch" if self._scratch and _within(path, self._scratch) else "outside"


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _only_match(item: Scanned | None) -> Found | None:
    if item and item[1] == "slow":
        raise ValueError(TOO_SLOW)
    return item if item and len(item) == 3 else None


async def _in_slices(items: Iterator[Item | None], in_thread: bool) -> AsyncGenerator[Item, None]:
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
        batch, more = await (asyncio.to_thread(advance) if in_thread else asyncio.sleep(0.001, advance()))
        for item in batch:
            yield item
