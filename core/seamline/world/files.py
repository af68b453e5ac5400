"""The `fs` adapter of a world. The adapter sends each call to the host server."""

import re
import sys
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import cache
from typing import Any

from seamline._util.globs import glob_expressions
from seamline.fs import Entry, FileInfo, Match, Place
from seamline.sessions import Session
from seamline.world.connection import GetRemoteSession

_CLASS = r"\\[pP](?:\{[^}]*\}|\w)"
_PART = re.compile(rf"({_CLASS})|\\.|\[(\^?+)(\]?+(?:\[:\^?\w+:\]|\\.|[^]\\])*+)\]|\[.*", re.DOTALL)
_MEMBER = re.compile(rf"({_CLASS}|\[:\^?\w+:\])|\\.|([\[&|~])", re.DOTALL)


class Files:
    takes_scan_hints = True

    def __init__(self, get_remote: GetRemoteSession, name: Callable[[], str]) -> None:
        self._get_remote, self._name = get_remote, name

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

    async def write_if_unchanged(self, session: Session, path: str, content: bytes | None, sha256: str | None) -> None:
        await self._call(session, "write_if_unchanged", path, content, sha256)

    async def remove(self, session: Session, path: str) -> None:
        await self._call(session, "remove", path)

    async def scratch(self, session: Session) -> str:
        return str(await self._call(session, "scratch"))

    def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        return self._read_pages(session, "walk", root, depth)

    async def _overview(self, session: Session, max_bytes: int) -> Any:
        return await self._call(session, "overview", max_bytes)

    async def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        listing = self._read_pages(session, "search", root, translate_for_re(pattern), glob_expressions(include))
        async with aclosing(listing) as matches:
            async for match in matches:
                yield Match(*match)

    async def scan(
        self, session: Session, root: str, include: Sequence[str], depth: int | None, pattern: str | None, **hints: Any
    ) -> AsyncGenerator[Entry | Match, None]:
        globs, pattern = glob_expressions(*include), pattern and translate_for_re(pattern)
        async with aclosing(self._read_pages(session, "scan", root, globs, depth, pattern, hints)) as items:
            async for item in items:
                yield Entry(*item) if len(item) == 2 else Match(*item)

    async def _call(self, session: Session, method: str, *arguments: object) -> Any:
        return await (await self._get_remote(session)).call(method, *arguments)

    async def _read_pages(self, session: Session, method: str, *arguments: object) -> AsyncGenerator[Any, None]:
        remote = await self._get_remote(session)
        id, more = next(remote.connection.ids), True
        try:
            while more:
                page, more = await remote.call(method, id, *arguments)
                method, arguments = "next_page", ()
                for item in page:
                    yield item
        finally:
            remote.notify("close_listing", id)


def translate_for_re(pattern: str) -> str:
    """Translate a pattern of the `regex` package, which local searches use, into the same pattern for `re`.

    Classes that `re` lacks, such as Unicode properties and `[:alpha:]`, are written out as ranges.
    """
    return _PART.sub(_translate_part, pattern)


def _translate_part(found: re.Match[str]) -> str:
    if found[1]:
        return f"[{_expand_class(found[1])}]"
    return found[0] if found[3] is None else f"[{found[2]}{_MEMBER.sub(_translate_member, found[3])}]"


def _translate_member(found: re.Match[str]) -> str:
    return _expand_class(found[1]) if found[1] else re.escape(found[2]) if found[2] else found[0]


@cache
def _expand_class(name: str) -> str:
    import regex

    try:
        runs = regex.finditer(f"[{name}]+", "".join(map(chr, range(sys.maxunicode + 1))))
    except regex.error as error:
        raise ValueError(f"the pattern is not a valid regular expression: {error}") from None
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)
