"""Finds the file that the model means, and names the files that it could mean. It shows only names that glob would."""

import asyncio
import posixpath
import re
import unicodedata
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import compress
from typing import Literal

from seamline.fs import FileInfo, Fs, Place
from seamline.sessions import Denied, Session
from seamline.tools import ToolError, Tools
from seamline_plugins._shared.shown_unasked import may_use
from seamline_plugins.tools.files.checks import LOOK_ALIKES, is_read_denied

MAX_LISTED = 500
MAX_SUGGESTED = 5
MAX_WALKED = 20_000
_HAS_LOOK_ALIKES = re.compile(r"""[ '"]|[^\0-\x7f]""")


class Paths:
    def __init__(self, fs: Fs, tools: Tools, session: Session) -> None:
        self.fs, self.tools, self.session = fs, tools, session

    async def authorize(self, action: Literal["read", "write"], path: str, detail: str = "") -> Place:
        """Like `Fs.authorize`. If `path` is missing and one name looks the same, the permit is for that name."""
        typed = await self.fs.resolve(self.session, path)
        others = await self._look_alikes(typed)
        place = others[0] if len(others) == 1 else typed
        if typed.requested != typed.path and place is not typed:  # The name of a link on the way may be private.
            place = place._replace(requested=typed.requested)
        permit = await self.fs.permit_for(self.session, action, place)
        try:
            await self.session.permit(replace(permit, detail=detail, is_unforeseen=place is not typed))
        except Denied as denied:
            # A refusal must not reveal the real name, or that the file exists.
            message = denied.message.replace(place.path, typed.path)
            near = await self._near(typed, same_name_only=True) if typed.zone == "outside" else []
            raise Denied(message + f" The workspace has {', '.join(near)}." * bool(near)) from None
        if len(others) > 1:
            names = ", ".join(ascii(each.shown) for each in others[:MAX_SUGGESTED])
            raise ToolError(f"{typed.shown} does not exist, and several names look the same: {names}. Give one.")
        return place

    async def require(self, place: Place, advice: str = "Use glob to see which files do.") -> FileInfo:
        """Return what is at `place`, or raise an error that names the files with a similar name."""
        if info := await self.fs.stat(self.session, place.path):
            return info
        near = await self._near(place)
        raise ToolError(f"{place.shown} does not exist. " + (f"Did you mean {' or '.join(near)}?" if near else advice))

    async def listing(self, folder: Place) -> str:
        """Return a folder's entries, one on each line, as paths that the tools take."""
        if not await may_use(self.tools, self.session, "glob"):
            raise ToolError(f"{folder.shown} is a folder, and you may not list folders. Give the path of a file.")
        entries = await self._entries(folder.path)
        names = await self._listable(entries[:MAX_LISTED], folder)
        if not names:
            return f"[{folder.shown} is a folder, with nothing to list.]"
        more = ["[There are more. Use glob with a pattern.]"] * (len(entries) > MAX_LISTED)
        return "\n".join([f"[{folder.shown} is a folder. It has:]", *names, *more])

    async def _look_alikes(self, typed: Place) -> list[Place]:
        """Return the places that a missing path can mean. A missing file may be in a folder that has a look-alike."""
        if not _HAS_LOOK_ALIKES.search(typed.path.removeprefix(typed.workspace)):
            return []
        with suppress(OSError):
            if await self.fs.stat(self.session, typed.path) or await is_read_denied(self.session, typed):
                return []
            paths = ["/"]
            for name in typed.path.split("/")[1:]:
                paths = [found for folder in paths[:MAX_LISTED] for found in await self._children_like(folder, name)]
            existing = [path for path in paths if await self.fs.stat(self.session, path)]
            places = [await self.fs.resolve(self.session, path) for path in existing or paths if path != typed.path]
            return places if len(places) < 2 else [each for each in places if await self._can_list(each.requested)]
        return []

    async def _children_like(self, folder: str, name: str) -> list[str]:
        path = posixpath.join(folder, name)
        if not _HAS_LOOK_ALIKES.search(name) or await self.fs.stat(self.session, path):
            return [path]
        children, wanted = (each.rstrip("/") for each in await self._entries(folder)), _plain(name)
        return [each for each in children if _plain(posixpath.basename(each)) == wanted] or [path]

    async def _entries(self, folder: str) -> list[str]:
        """Return the absolute paths in a folder, even those that git ignores. A folder's path ends in "/"."""
        async with aclosing(self.fs.scan(self.session, folder, ["*"], 1)) as entries:
            paths = dict.fromkeys([entry.path async for entry in entries])
        return [path for path in paths if path.rstrip("/") != folder.rstrip("/")]

    async def _near(self, missing: Place, *, same_name_only: bool = False) -> list[str]:
        """Return the workspace's files whose names are most like that of `missing`."""
        workspace = await self.fs.resolve(self.session, missing.workspace)
        may_list = await may_use(self.tools, self.session, "glob")
        if not (may_list and await self.session.allows(workspace.permit("read"))):
            return []
        wanted, ranked = _plain(missing.shown).casefold(), list[tuple[int, int, str]]()
        with suppress(OSError):
            async with aclosing(self.fs.walk(self.session, workspace.path)) as paths:
                for _ in range(MAX_WALKED):
                    if (path := await anext(paths, None)) is None:
                        break
                    rank = _rank(_plain(path).casefold().rstrip("/"), wanted)
                    if rank is not None and (rank <= 1 or not same_name_only):
                        ranked.append((rank, path.count("/"), posixpath.join(workspace.path, path)))
        best = [path for *_, path in sorted(ranked)[: 10 * MAX_SUGGESTED]]
        return (await self._listable(best, workspace))[:MAX_SUGGESTED]

    async def _listable(self, paths: list[str], folder: Place) -> list[str]:
        allowed = await asyncio.gather(*map(self._can_list, paths))
        return [path.removeprefix(folder.workspace.rstrip("/") + "/") for path in compress(paths, allowed)]

    async def _can_list(self, path: str) -> bool:
        """Return whether a name may be shown. A private file's name is not secret, so only a rule hides it."""
        try:
            return not await is_read_denied(self.session, await self.fs.resolve(self.session, path))
        except OSError:  # A loop of links.
            return False


def _plain(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFC", name).translate(LOOK_ALIKES)


def _rank(path: str, wanted: str) -> int | None:
    """Return how much a path is like the wanted path, from 0 for the most, or None if they are not alike."""
    (folder, _, name), (wanted_folder, _, wanted_name) = path.rpartition("/"), wanted.rpartition("/")
    if name == wanted_name:
        return 0 if f"/{path}".endswith(f"/{wanted}") or wanted.endswith(f"/{path}") else 1
    if _stem(name) == _stem(wanted_name):
        return 2 if folder == wanted_folder else 4
    if folder == wanted_folder and abs(len(name) - len(wanted_name)) <= 2:
        from difflib import get_close_matches

        return 3 if get_close_matches(wanted_name, [name], cutoff=0.88) else None
    return None


def _stem(name: str) -> str:
    return re.sub("[-_ ]", "", posixpath.splitext(name)[0].lstrip("."))
