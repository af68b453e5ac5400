"""Provides `fs` from the files of this machine."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from typing import Any

from seamline import Context, hookimpl, seamline_home
from seamline.fs import Entry, FileInfo, Match, Place, glob_matcher
from seamline.machine import SECONDS_PER_SEARCH, Disk
from seamline.powers import file_powers
from seamline.sessions import Session

inject = ["fs"]

MAX_REPEATS = 10_000_000  # A counted repeat is unrolled when it is compiled.


class Local:
    is_local = takes_scan_hints = True

    def __init__(self) -> None:
        self.home = str(seamline_home())

    async def resolve(self, session: Session, path: str) -> Place:
        return Place(*self._disk(session).resolve(path))

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        found = self._disk(session).stat(path)
        return FileInfo(*found) if found else None

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        return await self._disk(session).read(path, start, size)

    async def write(self, session: Session, path: str, content: bytes) -> None:
        await self._disk(session).write(path, content)

    async def write_if_unchanged(self, session: Session, path: str, content: bytes | None, sha256: str | None) -> None:
        await self._disk(session).write_if_unchanged(path, content, sha256)

    async def remove(self, session: Session, path: str) -> None:
        self._disk(session).remove(path)

    async def scratch(self, session: Session) -> str:
        return await session.resource((self, "scratch"), lambda: _open_scratch(self._disk(session)))

    def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        return self._disk(session).walk(root, depth)

    async def _overview(self, session: Session, max_bytes: int) -> Any:
        return self._disk(session).overview(max_bytes)

    async def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        find = _compile_finder(pattern)
        async with aclosing(self._disk(session).search(root, find, glob_matcher(include))) as matches:
            async for match in matches:
                yield Match(*match)

    async def scan(
        self, session: Session, root: str, include: Sequence[str], depth: int | None, pattern: str | None, **hints: Any
    ) -> AsyncGenerator[Entry | Match, None]:
        wanted, parents = glob_matcher(*include), [each.cwd for each in session.ancestors]
        items: AsyncGenerator[Any, None] = self._disk(session).scan(
            root, wanted, depth, pattern, _compile_finder, other_workspaces=parents, **hints
        )
        async with aclosing(items):
            async for item in items:
                yield tuple.__new__(Entry, item) if len(item) == 2 else Match(*item)  # Quicker than `Entry(*item)`.

    def _disk(self, session: Session) -> Disk:
        return session.memo(self, lambda: Disk(session.cwd, self.home))


@asynccontextmanager
async def _open_scratch(disk: Disk) -> AsyncIterator[str]:
    with closing(disk):
        yield disk.scratch()


def _compile_finder(pattern: str) -> Callable[[str, int, int], object]:
    """Compile with `regex`, which has a timeout. In a thread, `re` cannot be stopped if it backtracks forever."""
    import regex

    if math.prod(int(count[:9]) or 1 for count in regex.findall(r"\{(\d+)", pattern)) > MAX_REPEATS:
        raise ValueError("the pattern's repeat counts are too large")
    try:
        return partial(regex.compile(pattern, regex.MULTILINE).search, concurrent=True, timeout=SECONDS_PER_SEARCH)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the pattern is not a valid regular expression: {error}") from None


@hookimpl
def apply(ctx: Context) -> None:
    ctx.fs.register(["local"], Local())
    ctx.declare_powers(file_powers)
