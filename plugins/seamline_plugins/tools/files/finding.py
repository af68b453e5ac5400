import posixpath
import re
from contextlib import aclosing
from dataclasses import replace

from seamline.fs import Fs, Place, glob_matcher
from seamline.sessions import Session
from seamline.tools import ToolError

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
        current, shown = None, None
        try:
            search = self.fs.search(session, root.path, pattern, include if "/" in include else f"**/{include}")
            async with aclosing(search) as matches:
                async for match in matches:
                    if match.path != current:
                        current, shown = match.path, await self._name_if_readable(session, root, match.path)
                    if shown and len(lines) == MAX_MATCHES:
                        return "\n".join([*lines, "[There are more. Narrow the pattern, path or include.]"])
                    if shown:
                        lines.append(f"{shown}:{match.line}:{match.text}")
        except ValueError as error:
            raise ToolError(f"Cannot search: {error}.") from None
        return "\n".join(lines) or "No matches."

    async def glob(self, session: Session, pattern: str, path: str = ".") -> str:
        """List the files and folders that match a glob, such as * or src/**/*.py. Skips what git ignores."""
        folders = next(_LEADING_FOLDERS.finditer(pattern))[0]
        pattern = pattern.removeprefix(folders) or "*"
        root = await self._root(session, posixpath.join(path, folders))
        matches, found = glob_matcher(pattern), list[str]()
        async with aclosing(
            self.fs.walk(session, root.path, None if "**" in pattern else pattern.count("/") + 1)
        ) as names:
            async for name in names:
                if matches(name) and await self._may_be_listed(session, posixpath.join(root.path, name)):
                    if len(found) == MAX_PATHS:
                        return "\n".join([*found, "[There are more. Narrow the pattern.]"])
                    found.append(posixpath.join(root.shown, name).removeprefix("./"))
        return "\n".join(found) or "No matches."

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
