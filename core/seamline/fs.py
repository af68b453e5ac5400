"""The `fs` seam: the files of the agent's world. Paths are POSIX paths in that world."""

import asyncio
import errno
import hashlib
import os
import posixpath
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from seamline._kernel.registry import Seam
from seamline._util import event_types
from seamline._util.globs import glob_matcher
from seamline._util.protected_files import GIT, concern_by_name, is_private, local_concern
from seamline.sessions import Permit, Session

__all__ = ["Entry", "FileInfo", "FileSystem", "Fs", "Match", "Place", "Write", "glob_matcher", "is_private"]


class Place(NamedTuple):
    """A resolved path, with its position relative to the workspace."""

    path: str  # Absolute, with every symlink followed. It need not exist.
    requested: str  # Absolute, but before symlinks were followed.
    workspace: str
    zone: Literal["workspace", "scratch", "outside", "seamline"]  # "seamline" is Seamline's home.
    world: str | None = None  # Filled in by the seam.
    is_remote: bool = False  # Filled in by the seam.

    @property
    def shown(self) -> str:
        """The path as the model should see it."""
        return posixpath.relpath(self.path, self.workspace) if self.zone == "workspace" else self.path

    @property
    def private(self) -> bool:
        """Whether the real path or the requested path names a file with secrets, such as `.env`."""
        paths = {self.path, self.requested} - {self.workspace}  # Ignore the workspace and the folders above it.
        names = (path.removeprefix(self.workspace + "/") for path in paths)
        return self.zone == "seamline" or any(is_private(f"/{name}") for name in names)

    def permit(self, action: Literal["read", "write"]) -> Permit:
        """Build the permit to ask for. It has a `concern`, unless this is an ordinary file of the workspace."""
        concern = None
        if self.private:
            concern = "it may hold secrets"
        elif self.zone == "outside":
            concern = "it is outside the workspace"
        elif action == "write":
            concern = concern_by_name(self.path, self.workspace) or concern_by_name(self.requested, self.workspace)
        return Permit(
            action,
            self.path,
            concern,
            world=self.world,
            workspace=self.workspace,
            requested=self.requested,
            is_remote=self.is_remote,
        )


class FileInfo(NamedTuple):
    """The result of `stat`."""

    kind: Literal["file", "folder", "other"]
    size: int
    version: str  # Changes whenever the content does.


class Match(NamedTuple):
    """A line that `search` found."""

    path: str
    line: int
    text: str


class Entry(NamedTuple):
    """An absolute path that `scan` listed or skipped. A folder's path ends in "/".

    A "listed" file is yielded again if it could not be fully searched. "binary" marks a binary file that matches.
    """

    path: str
    state: Literal[
        "listed", "ignored", "link", "private", "unreadable", "binary", "not text", "encoding", "large", "slow"
    ]


@dataclass(frozen=True)
class Write:
    """The value that `fs/write` middleware receives. If the middleware raises before `next`, nothing is written."""

    session: Session
    path: str
    content: bytes


class FileSystem(Protocol):
    """A world's files. Failures raise `OSError`. Only `resolve` gets the model's paths. Others get real paths.

    Set `is_local = True` if the files are on this machine. Otherwise set `name` to identify the machine. Two methods
    are optional, and `Fs` approximates them with the others:

    `scan(session, root, include, depth, pattern)` works like `Fs.scan`. If the class sets `takes_scan_hints`,
    `scan` also gets the keywords `ripgrep` and `max_listed`.
    `write_if_unchanged(session, path, content, sha256)` checks the file's hash and writes, with no other writer in
    between. It raises `OSError(errno.ESTALE)` if the hash differs. For `content` and `sha256`, None means no file.
    """

    async def resolve(self, session: Session, path: str) -> Place:
        """Make a path absolute, and follow its symlinks. A relative path starts at the session's workspace."""

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        """Return None if the path does not exist."""

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        """Return `size` bytes from `start`, or fewer at the end. Refuse all but regular files, as a read may block."""

    async def write(self, session: Session, path: str, content: bytes) -> None:
        """Write a file, and create its folders. Keep its mode and hard links. On failure, keep its old content."""

    async def remove(self, session: Session, path: str) -> None:
        """Remove a file or an empty folder. Refuse a folder that is not empty."""

    async def scratch(self, session: Session) -> str:
        """Return a private folder outside the workspace, which is removed when the session closes."""

    def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        """Yield sorted paths relative to `root`, with "/" after a folder. Skip what git ignores. Follow no link."""

    def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        """Yield the lines that match a Perl-style regular expression, in the text files that `walk` would yield.

        `include` is a glob that the files must match. `root` may be a file. An invalid or slow pattern raises
        `ValueError`.
        """


class Fs(Seam[FileSystem]):
    """Reads and writes files. Only `authorize` asks for a permit, so call it first for a path from the model."""

    requires = ("resolve", "stat", "read", "write", "remove", "scratch", "walk", "search")
    events = guarded = ("write",)

    async def authorize(
        self, session: Session, action: Literal["read", "write"], path: str, *, detail: str = ""
    ) -> Place:
        """Resolve a path from the model, and get the permit or raise `Denied`. If asked, the user sees `detail`."""
        place = await self.resolve(session, path)
        permit = await self.permit_for(session, action, place)
        await session.permit(replace(permit, detail=detail) if detail else permit)
        return place

    async def permit_for(self, session: Session, action: Literal["read", "write"], place: Place) -> Permit:
        """Like `place.permit`, but also flags writes to the run's `ctx.sources` and to paths in git's config."""
        permit = place.permit(action)
        if action == "read" or permit.concern or place.zone != "workspace":
            return permit
        if getattr(self.adapter(), "is_local", False):
            concern = await asyncio.to_thread(local_concern, place.path, place.workspace, self.caller.sources())
            return replace(permit, concern=concern)
        with suppress(OSError):
            config = await self.read(session, f"{place.workspace}/.git/config", 0, 1 << 16)
            for named in re.findall(r'(?im)^\s*(?:hookspath|path|fsmonitor)\s*=\s*"?([^"\n]+)', os.fsdecode(config)):
                starts = (posixpath.join(place.workspace, start, named.strip()) for start in ("", ".git"))
                if any(f"{place.path}/".startswith(f"{posixpath.normpath(each)}/") for each in starts):
                    return replace(permit, concern=GIT)
        return permit

    async def resolve(self, session: Session, path: str) -> Place:
        place = await (adapter := self.adapter()).resolve(session.host, path)
        return place._replace(world=self.branch, is_remote=not getattr(adapter, "is_local", False))

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        return await self.adapter().stat(session.host, path)

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        return await self.adapter().read(session.host, path, start, size)

    async def write(self, session: Session, path: str, content: bytes) -> None:
        write = self.adapter().write
        await self._write(Write(session, path, content), lambda each: write(each.session.host, each.path, each.content))

    async def _write(self, write: Write, last: Callable[[Write], Awaitable[None]]) -> None:
        async def write_without_stall(each: Write) -> None:
            with write.session.waiting():  # Time on a slow disk or network must not count against the middleware.
                await last(each)

        with write.session._waits.in_middleware():
            await self.chain("write", write_without_stall)(write)

    async def write_if_unchanged(self, session: Session, path: str, content: bytes, old: bytes | None) -> bool:
        """Write only if the file still contains `old`, and return whether it did. None means no file."""
        adapter, is_written = self.adapter(), False

        async def last(write: Write) -> None:
            nonlocal is_written
            if is_written or write.path != path:  # Middleware has added or redirected a write.
                await adapter.write(write.session.host, write.path, write.content)
            else:
                await write_if_unchanged(adapter, write.session.host, path, write.content, old)
                is_written = True

        try:
            await self._write(Write(session, path, content), last)
        except OSError as error:
            if is_written or error.errno != errno.ESTALE:
                raise
            return False
        return True

    async def remove(self, session: Session, path: str) -> None:
        await self.adapter().remove(session.host, path)

    async def scratch(self, session: Session) -> str:
        path = await self.adapter().scratch(session.host)
        name = f"{self.branch}/fs/scratch" if self.branch else "fs/scratch"
        # Logged once, so that a replay can map the old path to the new path.
        session.memo((name, path), lambda: session.append(event_types.SESSION_PLACE, {"name": name, "path": path}))
        return path

    def walk(self, session: Session, root: str, depth: int | None = None) -> AsyncGenerator[str, None]:
        return self.adapter().walk(session.host, root, depth)

    def search(self, session: Session, root: str, pattern: str, include: str = "**") -> AsyncGenerator[Match, None]:
        return self.adapter().search(session.host, root, pattern, include)

    def scan(
        self,
        session: Session,
        root: str,
        include: Sequence[str],
        depth: int | None = None,
        pattern: str | None = None,
        *,
        ripgrep: bool = False,
        max_listed: int | None = None,
    ) -> AsyncGenerator[Entry | Match, None]:
        """Like `walk`, or like `search` if given a pattern, for several globs. It also yields what it skips.

        Two hints make a search cheaper, and a provider may ignore both. With `ripgrep`, the provider may use that
        program. After `max_listed` "listed" entries, it may omit the other such entries, but still searches the files.
        """
        scan = getattr(provider := type(adapter := self.adapter()), "scan", _fallback_scan)
        takes_hints = scan is not _fallback_scan and getattr(provider, "takes_scan_hints", False)
        hints = {"ripgrep": ripgrep, "max_listed": max_listed} if takes_hints else {}
        return scan(adapter, session.host, root, include, depth, pattern, **hints)


async def write_if_unchanged(
    files: FileSystem, session: Session, path: str, content: bytes | None, old: bytes | None
) -> None:
    """Do a conditional write on a provider, without middleware. If `content` is None, remove the file."""
    if method := getattr(type(files), "write_if_unchanged", None):  # Ignore a wrapper's `__getattr__`.
        await method(files, session, path, content, None if old is None else hashlib.sha256(old).hexdigest())
        return
    info = await files.stat(session, path)
    if (await files.read(session, path, 0, len(old or b"") + 1) if info else None) != old:
        raise OSError(errno.ESTALE, "Something else has changed it", path)
    await (files.remove(session, path) if content is None else files.write(session, path, content))


async def _fallback_scan(
    files: FileSystem, session: Session, root: str, include: Sequence[str], depth: int | None, pattern: str | None
) -> AsyncGenerator[Entry | Match, None]:
    """Scan with `walk` and `search`, for a provider without `scan`. Paths skipped in a folder are not reported."""
    info, is_wanted = await files.stat(session, root), glob_matcher(*include)
    if is_file := bool(info and info.kind == "file"):
        yield Entry(root, "listed")
        start = 0
        while (block := await files.read(session, root, start, 1 << 20)) and b"\0" not in block:
            start += len(block)
        if block:
            yield Entry(root, "not text")
    else:
        async with aclosing(files.walk(session, root, depth)) as names:
            async for name in names:
                if is_wanted(name) and (pattern is None or not name.endswith("/")):
                    yield Entry(posixpath.join(root, name), "listed")
    if pattern is not None:
        async with aclosing(files.search(session, root, pattern, "**" if include[1:] else include[0])) as matches:
            async for match in matches:
                if is_file or is_wanted(posixpath.relpath(match.path, root)):
                    yield match
