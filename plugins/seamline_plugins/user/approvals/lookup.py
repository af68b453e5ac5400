"""Looks up the paths of a command line in the world where the line would run."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from seamline import Context
from seamline.command_lines import Word
from seamline.fs import Fs, Place, is_private
from seamline.sessions import Permit, Session
from seamline.subprocess import Subprocess
from seamline_plugins.user.approvals.arguments import Action, Named, joined

MAX_NAMES = 20_000
MAX_WRITTEN = 200  # Each is compared with git's config.
MAX_LISTING_BYTES = 16 << 20
MAX_SCRIPT_BYTES = 1 << 20

_TOO_MANY = "it names too many files to check"
_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")
# With no IFS, an unquoted variable is matched against files and is not split.
_LIST = r"""IFS=; how=$1; shift; for glob; do for path in $glob; do [ -e "$path" ] || [ -L "$path" ] || continue
if [ "$how" = deep ]; then find -H "$path" -name .git -prune -o -print0; else printf '%s\0' "$path"; fi; done; done"""
# The root of the repository, and then the files. If git does not take the arguments, all that it tracks.
_CHANGED = r"""cd "$1" && top=$(git rev-parse --show-toplevel) || exit; how=$2; shift 2; printf '%s\0' "$top"
git "$how" --name-only --no-renames --no-relative -z --format= "$@" 2>/dev/null || git -C "$top" ls-files -z"""


class Unknown(Exception):
    """The files cannot be told. Its message says why."""


class Files:
    """Those of the world that a permit is for."""

    def __init__(self, ctx: Context, permit: Permit, folders: Iterable[str]) -> None:
        assert permit.session
        self.session: Session = permit.session
        self.folders = sorted(folders)
        self.fs: Fs | None = ctx.service("fs", permit.world)
        self.subprocess: Subprocess | None = ctx.service("subprocess", permit.world)

    async def permits(self, names: Iterable[Named], has_rules: bool) -> list[Permit]:
        """What a file tool would have to ask, to use those files."""
        wanted: dict[tuple[str, Action], bool] = {}  # To whether the line names the file itself.
        shown: list[str] = []
        for named in dict.fromkeys(names):
            if named.changes:  # A private file among those is left to masking, or `git diff` would always ask.
                for folder in self.folders if has_rules else ():
                    top, *files = await self._output(_CHANGED, folder or ".", *named.changes) or [""]
                    shown += (f"{top}/{file.strip()}" for file in files if file.strip())
                continue
            paths = [joined(folder, named.path) for folder in self.folders]
            matched = await self._listed("flat", paths) if named.is_glob else []
            wanted |= {(path, action): True for path in (*paths, *matched) for action in named.actions}
            if named.is_deep:
                inner = await self._listed("deep", [re.sub(r"[*?\[\\]", r"\\\g<0>", each) for each in paths + matched])
                inner = [path for path in inner if named.searches(path)]
                inner = inner if has_rules else [path for path in inner if is_private(f"/{path}")]
                wanted = {(path, action): False for path in inner for action in named.actions} | wanted
            if len(wanted) > MAX_NAMES:
                raise Unknown(_TOO_MANY)
        if sum(is_named and action == "write" for (_, action), is_named in wanted.items()) > MAX_WRITTEN:
            raise Unknown(_TOO_MANY)
        permits, items = list[Permit | None](), list(wanted.items())
        for start in range(0, len(items), 128):  # Side by side, since on another machine each is a round trip.
            permits += await asyncio.gather(
                *(self._permit(*key, is_named) for key, is_named in items[start : start + 128])
            )
        if len(shown := list(dict.fromkeys(shown))) > MAX_NAMES:
            raise Unknown(_TOO_MANY)
        permits += [replace((await self._resolve(path)).permit("read"), concern=None) for path in shown]
        return [permit for permit in permits if permit]

    async def contents(self, file: Word) -> list[bytes]:
        """The start of each file that this word may name."""
        found = []
        for folder in self.folders if self.fs and not file.pattern else ():
            with suppress(OSError, Unknown):
                place = await self._resolve(joined(folder, file.text))
                assert self.fs
                found.append(await self.fs.read(self.session, place.path, 0, MAX_SCRIPT_BYTES))
        return found

    async def _permit(self, path: str, action: Action, is_named: bool) -> Permit | None:
        place = await self._resolve(path)
        assert self.fs
        if place.requested in _DEVICES or (action == "read" and is_named and not await self._exists(place.path)):
            return None
        return await self.fs.permit_for(self.session, action, place) if is_named else place.permit(action)

    async def _exists(self, path: str) -> bool:
        assert self.fs
        with suppress(OSError):
            return await self.fs.stat(self.session, path) is not None
        return False

    async def _resolve(self, path: str) -> Place:
        if not self.fs or re.match(r"~[-+\d]", path):
            raise Unknown(f"there is no telling where {path} leads")
        try:
            return await self.fs.resolve(self.session, path)
        except OSError as error:
            raise Unknown(f"there is no telling where {path} leads ({error.strerror})") from None

    async def _listed(self, how: Literal["flat", "deep"], globs: list[str]) -> list[str]:
        """By a shell there, since `fs.walk` leaves out what git ignores, as it often does `.env`."""
        home = (await self._resolve("~")).path
        globs = [re.sub(r"^~(?=/|$)", lambda _: home, each).replace("[^", "[!") for each in globs]
        globs = [each if each.startswith("/") else f"./{each}" for each in globs]
        return await self._output(_LIST, how, *globs)

    async def _output(self, script: str, *arguments: str) -> list[str]:
        if not self.subprocess:
            raise Unknown("its files cannot be listed")
        process = await self.subprocess.spawn(self.session, ["sh", "-c", script, "sh", *arguments])
        listing = bytearray()
        try:
            while len(listing) <= MAX_LISTING_BYTES and (data := await process.stdout.read(1 << 16)):
                listing += data
        finally:
            await process.kill()
        if len(listing) > MAX_LISTING_BYTES:
            raise Unknown(_TOO_MANY)
        return listing.decode(errors="surrogateescape").split("\0")[:-1]
