"""The files behind one `fs` handle, as checkpoints name them."""

import errno
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from seamline._util.errors import SeamlineError
from seamline.checkpoints import store
from seamline.checkpoints.record import Change
from seamline.fs import Fs, write_if_unchanged
from seamline.sessions import Session

_HERE = "local"  # Stands for the route of any provider of this machine's files.


@dataclass(frozen=True)
class World:
    fs: Fs
    session: Session
    route: str
    host: str  # Tells apart the machines that one route may lead to. Empty for this one, or if it is not known.
    workspace: str

    @staticmethod
    async def of(fs: Fs, session: Session) -> "World":
        known: dict[Fs, World] = session.memo(__name__, dict)
        if fs not in known:
            route = next(route for route in fs.routes if fs.adapter(route) is fs.adapter())
            if getattr(fs.adapter(), "is_local", False):
                route = _HERE
            host = "" if route == _HERE else await _host_name(fs, session)
            known[fs] = World(fs, session, route, host, (await fs.resolve(session, ".")).path)
        return known[fs]

    async def holds(self, change: Change) -> bool:
        """Whether these are the files that it was made in, though the workspace may have moved."""
        if change.route == _HERE:
            return self.route == _HERE  # The session itself says where its workspace is.
        if change.route != self.route or change.host not in ("", self.host):
            return False
        if change.workspace == self.workspace:
            return True
        return bool(change.host) and not await self.fs.stat(self.session, change.workspace)  # It has moved.

    def relative(self, path: str) -> str:
        return path.removeprefix(self.workspace.rstrip("/") + "/")

    def absolute(self, path: str) -> str:
        return posixpath.join(self.workspace, path)

    async def content(self, path: str) -> bytes | None:
        """None if nothing is there. An `OSError` if no copy of it could be kept."""
        if not (info := await self.fs.stat(self.session, self.absolute(path))):
            return None
        if info.kind != "file":
            raise OSError(errno.EINVAL, "not a regular file")
        if info.size > store.MAX_BYTES:
            raise OSError(errno.EFBIG, f"over {store.MAX_BYTES >> 20} MiB")
        content = await self.fs.read(self.session, self.absolute(path), 0, info.size + 1)
        if len(content) > info.size:
            raise OSError(errno.EBUSY, "being written by something else")
        return content

    async def is_direct(self, path: str) -> bool:
        """Whether no link lies on the way to it."""
        return (await self.fs.resolve(self.session, self.absolute(path))).path == self.absolute(path)

    async def is_private(self, path: str) -> bool:
        return (await self.fs.resolve(self.session, self.absolute(path))).private

    async def missing_folders(self, path: str) -> list[str]:
        missing = []
        for folder in map(str, PurePosixPath(path).parents[:-1]):
            if await self.fs.stat(self.session, self.absolute(folder)):
                break
            missing.append(folder)
        return missing

    async def put(self, path: str, content: bytes | None, old: bytes) -> None:
        """Past the middleware, which would take it for the turn's own work, and might alter it."""
        await write_if_unchanged(self.fs.adapter(), self.session, self.absolute(path), content, old)

    async def remove_if_empty(self, folders: list[str]) -> None:
        """The deepest must come first."""
        with suppress(OSError):
            for folder in folders:
                info = await self.fs.stat(self.session, self.absolute(folder))
                if info and info.kind == "folder" and await self.is_direct(folder):
                    await self.fs.adapter().remove(self.session, self.absolute(folder))


async def world_of(change: Change, handles: list[Fs], session: Session) -> World:
    """Where a change was made. It is an error if none of `handles` leads there."""
    found = "has no such branch"
    for fs in handles:
        if fs.branch == change.world:
            world = await World.of(fs, session)
            if await world.holds(change):
                return world
            found = f"leads to {_described(world)}"
    branch = f' of the branch "{change.world}"' if change.world else ""
    raise SeamlineError(
        "USAGE",
        f"turn {change.turn} changed files{branch} in {_described(change)}, but this profile {found}. "
        "Give the --profile, --patch and --set that the session ran with.",
    )


def _described(where: World | Change) -> str:
    place = f"{where.host}:{where.workspace}" if where.host else where.workspace
    return f'{place} (fs route "{where.route}")'


async def _host_name(fs: Fs, session: Session) -> str:
    try:
        place = await fs.resolve(session, "/etc/hostname")
        return (await fs.read(session, place.path, 0, 255)).decode(errors="replace").strip()
    except OSError:
        return ""
