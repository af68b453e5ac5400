"""File operations for one session."""

from __future__ import annotations

import asyncio
import errno
import os
import stat
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from typing import Literal, TypeVar

from seamline.machine.reading import read_file
from seamline.machine.searching import TOO_SLOW, Finder, Match, PathFilter, Query, ScanItem, make_query, scan
from seamline.machine.writing import temp_prefix, write_file, write_if_unchanged

Item = TypeVar("Item")
Zone = Literal["workspace", "scratch", "outside", "seamline"]
_SKIPPED = "ignored", "unreadable"
_SMALL_READ_BYTES = 64 << 10


class Disk:
    """One session's files. The methods match `seamline.fs.FileSystem`, but return plain tuples.

    Name look-ups and small reads run directly, since a thread would cost more than they do. Other work uses threads.
    """

    def __init__(self, workspace: str, seamline_home: str) -> None:
        self._workspace = os.path.realpath(os.path.expanduser(workspace))
        self._home = os.path.realpath(seamline_home)
        self._scratch: str | None = None
        self._cleanup = ExitStack()

    def resolve(self, path: str) -> tuple[str, str, str, Zone]:
        """Return the real path, the absolute path as requested, the workspace and the zone, as in a `Place`."""
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character")
        joined = os.path.join(self._workspace, os.path.expanduser(path))
        real = os.path.realpath(joined)
        # `realpath` stops early at a loop of links, and leaves the later links unresolved.
        if real != joined and os.path.realpath(real) != real:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return real, os.path.normpath(joined), self._workspace, self._zone(real)

    def stat(self, path: str) -> tuple[Literal["file", "folder", "other"], int, str] | None:
        """Return the kind, size and version of a path, as in a `FileInfo`. Return None if nothing is there."""
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        version = f"{found.st_mtime_ns}-{found.st_size}-{found.st_ctime_ns}"  # A program can set the mtime back.
        if stat.S_ISREG(found.st_mode):
            return "file", found.st_size, version
        return "folder" if stat.S_ISDIR(found.st_mode) else "other", found.st_size, version

    async def read(self, path: str, start: int, size: int) -> bytes:
        if size <= _SMALL_READ_BYTES:
            return read_file(path, start, size)
        return await asyncio.to_thread(read_file, path, start, size)

    async def write(self, path: str, content: bytes) -> None:
        await asyncio.to_thread(write_file, path, content)

    async def write_if_unchanged(self, path: str, content: bytes | None, sha256: str | None) -> None:
        """Write the file only if its content has the hash `sha256`. For `content` or `sha256`, None means no file."""
        await asyncio.to_thread(write_if_unchanged, path, content, sha256)

    def remove(self, path: str) -> None:
        (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def scratch(self) -> str:
        """Return the session's temp folder. The folder lasts until `close`, or until this process dies."""
        import tempfile

        if not self._scratch:
            with ExitStack() as exits:
                parent = os.path.realpath(tempfile.gettempdir())
                prefix = exits.enter_context(temp_prefix(parent, "seamline-"))
                self._scratch = exits.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=parent))
                self._cleanup = exits.pop_all()
        return self._scratch

    def walk(self, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        """Yield the paths under `root` that git would not ignore, relative to `root`. Folders end in "/"."""
        from seamline.machine.walking import walk

        found = walk(root, depth, self._workspace)
        return _iterate_in_batches((names * (state not in _SKIPPED) for names, state in found), in_thread=True)

    def overview(self, max_bytes: int) -> tuple[str, list[tuple[str, tuple[str, str, str, Zone]]], bool]:
        """Return the system's name, the workspace's top levels with their places, and whether the list is cut."""
        from seamline.machine.overview import list_top_levels, system_name

        names, is_cut = list_top_levels(self._workspace, max_bytes) if max_bytes else ([], False)
        entries = []
        for name in names:
            path = os.path.join(self._workspace, name.rstrip("/"))
            with suppress(OSError):  # A loop of links.
                plain = path, path, self._workspace, self._zone(path)
                entries.append((name, self.resolve(path) if os.path.islink(path) else plain))
        return system_name(), entries, is_cut

    def search(
        self, root: str, find: Finder, wanted: PathFilter, *, in_thread: bool = True
    ) -> AsyncGenerator[Match, None]:
        """Yield the path, number and text of each matching line, in the files whose relative paths `wanted` accepts.

        `find(text, start, end)` works like a pattern's `search`, but raises `TimeoutError` if it takes too long.
        """
        found = scan(root, None, wanted, Query(find), self._workspace)
        return _iterate_in_batches((_keep_matches(items) for items in found), in_thread)

    def scan(
        self,
        root: str,
        wanted: PathFilter,
        depth: int | None,
        pattern: str | None = None,
        finder: Callable[[str], Finder] | None = None,
        *,
        in_thread: bool = True,
        ripgrep: bool = False,
        max_listed: int | None = None,
        other_workspaces: Sequence[str] = (),
    ) -> AsyncGenerator[ScanItem, None]:
        """Like `Fs.scan`, but an `Entry` is a pair. `finder(pattern)` returns a `find` function, as for `search`.

        An `rg` is never run from the workspace, the scratch folder or `other_workspaces`, where an agent can write.
        """

        def is_trusted(path: str) -> bool:
            others = map(os.path.realpath, other_workspaces)
            return self._zone(path) == "outside" and not any(_is_within(path, each) for each in others)

        query = make_query(pattern, finder, is_trusted if ripgrep else None) if finder and pattern is not None else None
        return _iterate_in_batches(scan(root, depth, wanted, query, self._workspace, max_listed), in_thread)

    def close(self) -> None:
        """Remove the scratch folder."""
        with suppress(OSError):  # A command may have put something there that cannot be removed.
            self._cleanup.close()

    def _zone(self, path: str) -> Zone:
        if _is_within(path, self._home):
            return "seamline"
        if _is_within(path, self._workspace):
            return "workspace"
        return "scratch" if self._scratch and _is_within(path, self._scratch) else "outside"


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _keep_matches(items: list[ScanItem]) -> list[Match]:
    if any(item[1] == "slow" for item in items):
        raise ValueError(TOO_SLOW)
    return [item for item in items if len(item) == 3]


async def _iterate_in_batches(lists: Generator[list[Item], None, None], in_thread: bool) -> AsyncGenerator[Item, None]:
    """Yield the items of `lists`, which advances in short bursts, so that the caller can cancel."""
    is_advancing, is_closed = threading.Lock(), False

    def advance() -> tuple[list[Item], bool]:
        batch, deadline = [], time.monotonic() + 0.05
        try:
            with is_advancing:
                for items in lists:
                    batch += items
                    if len(batch) >= size or is_closed or time.monotonic() > deadline:
                        return batch, True
                return batch, False
        finally:
            if is_closed:
                close()

    def close() -> None:
        """Close `lists`, which ends its process. If a thread is still advancing it, that thread closes it later."""
        if is_advancing.acquire(blocking=False):
            lists.close()
            is_advancing.release()

    more, size = True, 500
    try:
        while more:
            batch, more = await (asyncio.to_thread(advance) if in_thread else asyncio.sleep(0.001, advance()))
            size = min(2 * size, 4000)
            for item in batch:
                yield item
    finally:
        is_closed = True
        close()
