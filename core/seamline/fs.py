"""The `fs` seam: the files of the world where work happens. Paths are POSIX paths in that world."""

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
from seamline._util.protected_files import GIT, concern_by_name, is_private, local_concern
from seamline.sessions import Permit, Session

__all__ = ["Entry", "FileInfo", "FileSystem", "Fs", "Match", "Place", "Write", "glob_matcher", "is_private"]

MAX_GLOB_CHARACTERS = 2000
MAX_GLOBS = 1000


class Place(NamedTuple):
    path: str  # Absolute, with every symlink followed. It need not exist.
    requested: str  # Absolute, but as it was asked for.
    workspace: str
    zone: Literal["workspace", "scratch", "outside", "seamline"]  # The last is Seamline's own home.
    world: str | None = None  # Filled in by the seam.

    @property
    def shown(self) -> str:
        """The path as the model should see it."""
        return posixpath.relpath(self.path, self.workspace) if self.zone == "workspace" else self.path

    @property
    def private(self) -> bool:
        """Whether it is a file such as `.env`, by its real name or by the name it was asked for."""
        paths = {self.path, self.requested} - {self.workspace}  # The names of the workspace's own path do not count.
        names = (path.removeprefix(self.workspace + "/") for path in paths)
        return self.zone == "seamline" or any(is_private(f"/{name}") for name in names)

    def permit(self, action: Literal["read", "write"]) -> Permit:
        """What to ask the session for. The permit has a concern unless this is an ordinary file of the workspace."""
        concern = None
        if self.private:
            concern = "it may hold secrets"
        elif self.zone == "outside":
            concern = "it is outside the workspace"
        elif action == "write":
            concern = concern_by_name(self.path, self.workspace) or concern_by_name(self.requested, self.workspace)
        return Permit(action, self.path, concern, world=self.world, workspace=self.workspace, requested=self.requested)


class FileInfo(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int
    version: str  # Changes whenever the content does.


class Match(NamedTuple):
    path: str
    line: int
    text: str


class Entry(NamedTuple):
    """A path that a scan met. It is absolute, and that of a folder ends in "/".

    A file that is "listed" comes again if its search falls short. "binary" is for a binary file that matches.
    """

    path: str
    state: Literal[
        "listed", "ignored", "link", "private", "unreadable", "binary", "not text", "encoding", "large", "slow"
    ]


@dataclass(frozen=True)
class Write:
    """What `fs/write` middleware wraps. If that raises first, nothing is written."""

    session: Session
    path: str
    content: bytes


class FileSystem(Protocol):
    """Failures are `OSError`. Only `resolve` takes a path from the model; the rest take the real path it gives.

    It may have `is_local = True`, if its files are this machine's, or else a `name` that tells its machine from others.
    It may have two more methods. Without them, `Fs` does what it can with the rest.

    `write_if_unchanged(session, path, content, sha256)` writes only if the file has that hash, with no other writer
    between the check and the write. If not, it raises `OSError(errno.ESTALE)`. For both, None stands for no file.
    `scan(session, root, include, depth, pattern)` is as in `Fs`.
    """

    async def resolve(self, session: Session, path: str) -> Place:
        """A relative path starts at the session's workspace."""

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        """None if nothing is there."""

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        """Fewer bytes than `size` means the end. Refuses all but regular files, and so never blocks."""

    async def write(self, session: Session, path: str, content: bytes) -> None:
        """Creates folders as needed. The mode and hard links survive, and a failure leaves the old content."""

    async def remove(self, session: Session, path: str) -> None:
        """Removes a file or an empty folder, and refuses a folder that holds anything."""

    async def scratch(self, session: Session) -> str:
        """A private folder outside the workspace, which is removed with the session."""

    def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        """Sorted paths under `root`, relative to it; a folder ends in "/". Skips what git ignores; follows no link."""

    def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        """Lines that match a Perl-style regular expression, in the text files of `walk` that match a glob.

        `root` may be one file. A pattern that is invalid or too slow is a `ValueError`.
        """


class Fs(Seam[FileSystem]):
    requires = ("resolve", "stat", "read", "write", "remove", "scratch", "walk", "search")
    events = guarded = ("write",)

    async def authorize(
        self, session: Session, action: Literal["read", "write"], path: str, *, detail: str = ""
    ) -> Place:
        """Resolve a path from the model, and get the permit or raise `Denied`. Whoever is asked sees `detail`."""
        place = await self.resolve(session, path)
        permit = await self.permit_for(session, action, place)
        await session.permit(replace(permit, detail=detail) if detail else permit)
        return place

    async def permit_for(self, session: Session, action: Literal["read", "write"], place: Place) -> Permit:
        """Like `place.permit`, but it also knows the files that govern the run, and those that git's config names."""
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
        return (await self.adapter().resolve(session.host, path))._replace(world=self.branch)

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        return await self.adapter().stat(session.host, path)

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        return await self.adapter().read(session.host, path, start, size)

    async def write(self, session: Session, path: str, content: bytes) -> None:
        last = self.adapter().write
        await self._write(Write(session, path, content), lambda it: last(it.session.host, it.path, it.content))

    async def _write(self, write: Write, last: Callable[[Write], Awaitable[None]]) -> None:
        async def waited_for(it: Write) -> None:
            with write.session.waiting():  # A slow disk or network is no stall of the middleware.
                await last(it)

        with write.session._waits.in_middleware():
            await self.chain("write", waited_for)(write)

    async def write_if_unchanged(self, session: Session, path: str, content: bytes, old: bytes | None) -> bool:
        """Write only if the file still holds `old`, where None is no file. False if it does not."""
        adapter, is_written = self.adapter(), False

        async def last(it: Write) -> None:
            nonlocal is_written
            if is_written or it.path != path:  # The doing of middleware.
                await adapter.write(it.session.host, it.path, it.content)
            else:
                await write_if_unchanged(adapter, it.session.host, path, it.content, old)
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
        session.memo((name, path), lambda: session.append("session/place", {"name": name, "path": path}))  # For replay.
        return path

    def walk(self, session: Session, root: str, depth: int | None = None) -> AsyncGenerator[str, None]:
        return self.adapter().walk(session.host, root, depth)

    def search(self, session: Session, root: str, pattern: str, include: str = "**") -> AsyncGenerator[Match, None]:
        return self.adapter().search(session.host, root, pattern, include)

    def scan(
        self, session: Session, root: str, include: Sequence[str], depth: int | None = None, pattern: str | None = None
    ) -> AsyncGenerator[Entry | Match, None]:
        """As `walk`, or with a pattern as `search`, for what matches any of some globs. It also tells what it skips."""
        scan = getattr(type(adapter := self.adapter()), "scan", _scan)
        return scan(adapter, session.host, root, include, depth, pattern)


async def write_if_unchanged(
    files: FileSystem, session: Session, path: str, content: bytes | None, old: bytes | None
) -> None:
    """Beneath all middleware. A content of None removes the file."""
    if method := getattr(type(files), "write_if_unchanged", None):  # Not one that a wrapper merely passes on.
        await method(files, session, path, content, None if old is None else hashlib.sha256(old).hexdigest())
        return
    info = await files.stat(session, path)
    if (await files.read(session, path, 0, len(old or b"") + 1) if info else None) != old:
        raise OSError(errno.ESTALE, "Something else has changed it", path)
    await (files.remove(session, path) if content is None else files.write(session, path, content))


async def _scan(
    files: FileSystem, session: Session, root: str, include: Sequence[str], depth: int | None, pattern: str | None
) -> AsyncGenerator[Entry | Match, None]:
    """For a provider with no `scan`, which does not say what it skips in a folder."""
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


def glob_matcher(*patterns: str) -> Callable[[str], bool]:
    """A test of paths against globs, with `**` and `{a,b}`, in which `*` also matches a leading dot.

    Globs that are too long, or whose braces stand for too many, are a `ValueError`.
    """
    from seamline.machine.globs import any_of

    return any_of(glob_expressions(*patterns))


def glob_expressions(*patterns: str) -> list[str]:
    from seamline.machine.globs import translate

    return [translate(glob) for pattern in patterns for glob in _without_braces(pattern)]


def _without_braces(glob: str) -> list[str]:
    import bracex

    with suppress(bracex.ExpansionLimitException, RecursionError, ValueError):
        if len(glob) <= MAX_GLOB_CHARACTERS:
            globs = bracex.expand(glob, keep_escapes=True, limit=MAX_GLOBS)
            if sum(map(len, globs)) <= 10 * MAX_GLOB_CHARACTERS:
                return globs
    limits = f"{MAX_GLOB_CHARACTERS:,} characters, and its braces may stand for {MAX_GLOBS:,} short globs"
    raise ValueError(f"the glob is too large. It may have {limits}")
