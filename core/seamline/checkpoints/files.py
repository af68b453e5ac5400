"""Reads and writes the files behind one `fs` handle, by the paths that checkpoints store."""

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

_LOCAL_ROUTE = "local"  # Stored in place of the route of any provider of this machine's files.


@dataclass(frozen=True)
class WorkspaceFiles:
    fs: Fs
    session: Session
    route: str
    host: str  # One route can lead to several machines. Empty for this machine, or if the name is unknown.
    workspace: str

    @staticmethod
    async def of(fs: Fs, session: Session) -> "WorkspaceFiles":
        cache: dict[Fs, WorkspaceFiles] = session.memo(__name__, dict)
        if fs not in cache:
            route = next(route for route in fs.routes if fs.adapter(route) is fs.adapter())
            if getattr(fs.adapter(), "is_local", False):
                route = _LOCAL_ROUTE
            host = "" if route == _LOCAL_ROUTE else await _read_host_name(fs, session)
            cache[fs] = WorkspaceFiles(fs, session, route, host, (await fs.resolve(session, ".")).path)
        return cache[fs]

    async def is_origin_of(self, change: Change) -> bool:
        """Whether `change` was made in these files. The workspace may have moved since."""
        if change.route == _LOCAL_ROUTE:
            return self.route == _LOCAL_ROUTE  # The session tracks where its workspace is.
        if change.route != self.route or change.host not in ("", self.host):
            return False
        if change.workspace == self.workspace:
            return True
        return bool(change.host) and not await self.fs.stat(self.session, change.workspace)  # The workspace has moved.

    def absolute(self, path: str) -> str:
        return posixpath.join(self.workspace, path)

    async def read(self, path: str) -> bytes | None:
        """Return the content, or None if there is no file. Raises `OSError` if the file cannot be copied."""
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

    async def has_no_links(self, path: str) -> bool:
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

    async def write(self, path: str, content: bytes | None, old: bytes) -> None:
        """Write or remove a file, bypassing middleware, which would checkpoint the write and might alter it."""
        await write_if_unchanged(self.fs.adapter(), self.session, self.absolute(path), content, old)

    async def remove_if_empty(self, folders: list[str]) -> None:
        """Remove each folder that is empty. The deepest folder must come first."""
        with suppress(OSError):
            for folder in folders:
                info = await self.fs.stat(self.session, self.absolute(folder))
                if info and info.kind == "folder" and await self.has_no_links(folder):
                    await self.fs.adapter().remove(self.session, self.absolute(folder))


async def find_files(change: Change, handles: list[Fs], session: Session) -> WorkspaceFiles:
    """Return the files in which `change` was made. Raises if none of `handles` leads to those files."""
    mismatch = "has no such branch"
    for fs in handles:
        if fs.branch == change.world:
            files = await WorkspaceFiles.of(fs, session)
            if await files.is_origin_of(change):
                return files
            mismatch = f"leads to {_describe(files)}"
    branch = f' of the branch "{change.world}"' if change.world else ""
    cause = f"turn {change.turn} changed files{branch} in {_describe(change)}, but this profile {mismatch}."
    raise SeamlineError("USAGE", f"{cause} Give the --profile, --patch and --set that the session ran with.")


def _describe(where: WorkspaceFiles | Change) -> str:
    place = f"{where.host}:{where.workspace}" if where.host else where.workspace
    return f'{place} (fs route "{where.route}")'


async def _read_host_name(fs: Fs, session: Session) -> str:
    try:
        place = await fs.resolve(session, "/etc/hostname")
        return (await fs.read(session, place.path, 0, 255)).decode(errors="replace").strip()
    except OSError:
        return ""
