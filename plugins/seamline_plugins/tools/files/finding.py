import asyncio
import posixpath
import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from itertools import compress
from typing import TypeVar

from seamline.fs import Fs, Place, glob_matcher
from seamline.sessions import Session
from seamline.tools import ToolError

Item = TypeVar("Item")
MAX_MATCHES = 200
MAX_PATHS = 500
_LEADING_FOLDERS = re.compile(r"[^*?\[{\\]*/|")


class Finding:
    def __init__(self, fs: Fs) -> None:
        self.fs = fs

    async def grep(self, session: Session, pattern: str, path: str = ".", include: str = "*") -> str:
        """Search files for a regular expression. `include` is a glob, such as *.py. Skips ignored and private files."""
        root = await self._root(session, path)
        lines: list[str] = []
        search = self.fs.search(session, root.path, pattern, include if "/" in include else f"**/{include}")
        try:
            async with aclosing(search):
                while len(lines) <= MAX_MATCHES and (matches := await _take(search, MAX_MATCHES + 1)):
                    paths = list({match.path for match in matches})
                    names = await asyncio.gather(*(self._name_if_readable(session, root, path) for path in paths))
                    shown = dict(zip(paths, names, strict=True))
                    lines += [f"{shown[each.path]}:{each.line}:{each.text}" for each in matches if shown[each.path]]
        except ValueError as error:
            raise ToolError(f"Cannot search: {error}.") from None
        return _listed(lines, MAX_MATCHES, "Narrow the pattern, path or include.")

    async def glob(self, session: Session, pattern: str, path: str = ".") -> str:
        """List the files and folders that match a glob, such as * or src/**/*.py. Skips what git ignores."""
        folders = next(_LEADING_FOLDERS.finditer(pattern))[0]
        pattern = pattern.removeprefix(folders) or "*"
        root = await self._root(session, posixpath.join(path, folders))
        matches, found = glob_matcher(pattern), list[str]()
        walk = self.fs.walk(session, root.path, None if "**" in pattern else pattern.count("/") + 1)
        async with aclosing(walk), aclosing(name async for name in walk if matches(name)) as wanted:
            while len(found) <= MAX_PATHS and (names := await _take(wanted, MAX_PATHS + 1)):
                checks = (self._may_be_listed(session, posixpath.join(root.path, name)) for name in names)
                allowed = compress(names, await asyncio.gather(*checks))
                found += [posixpath.join(root.shown, name).removeprefix("./") for name in allowed]
        return _listed(found, MAX_PATHS, "Narrow the pattern.")

    async def _root(self, session: Session, path: str) -> Place:
        root = await self.fs.authorize(session, "read", path)
        if not await self.fs.stat(session, root.path):
            raise ToolError(f"{root.shown} does not exist. Use glob to see what does.")
        return root

    async def _may_be_listed(self, session: Session, path: str) -> bool:
        """The name of a private file is no secret, so only a rule can hide one."""
        try:
            place = await self.fs.resolve(session, path)
        except OSError:  # A loop of links.
            return False
        return await session.allows(replace(place.permit("read"), concern=None))

    async def _name_if_readable(self, session: Session, root: Place, path: str) -> str | None:
        """The permit for a folder covers the ordinary files in it, but not the private ones."""
        if path == root.path:
            return root.shown
        place = await self.fs.resolve(session, path)
        permit = place.permit("read") if place.private else replace(place.permit("read"), concern=None)
        return place.shown if await session.allows(permit) else None


async def _take(items: AsyncIterator[Item], count: int) -> list[Item]:
    """Their paths are then checked side by side, since on another machine each check is a round trip."""
    taken = []
    async for item in items:
        taken.append(item)
        if len(taken) == count:
            break
    return taken


def _listed(lines: list[str], most: int, advice: str) -> str:
    shown = [*lines[:most], f"[There are more. {advice}]"] if len(lines) > most else lines
    return "\n".join(shown) or "No matches."
