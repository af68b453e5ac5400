"""One session's sandbox, and the adapters that send each call to the sandbox of the calling session."""

import asyncio
import errno
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from seamline.fs import Entry, FileInfo, Match, Place, is_private
from seamline.machine import without_credentials
from seamline.sessions import DeniedPaths, Session
from seamline.subprocess import Launch, Process
from seamline.world import Channel, Unreachable, World
from seamline_plugins.worlds.sandbox.linux.bubblewrap import Bubblewrap
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy
from seamline_plugins.worlds.sandbox.seatbelt import Seatbelt

Backend: type[Bubblewrap | Seatbelt] = Seatbelt if sys.platform == "darwin" else Bubblewrap
_PART_OF_A_REPOSITORY = re.compile(r"(?i)/(head|objects|refs|config(\.worktree)?|commondir|hooks|[^/]*\.git)(/|$)")


class SessionSandbox(World):
    """One session's sandbox. The host server runs inside, so the kernel enforces the policy on the file tools too."""

    name = "the sandbox"
    python = PYTHON
    silence = None  # A pipe cannot fail unnoticed, and a suspended harness must keep its programs.

    def __init__(self, policy: Policy, env: Mapping[str, str], denied: Callable[[], DeniedPaths] = DeniedPaths) -> None:
        super().__init__()
        policy.validate()
        self.denied, policy.denied = denied, denied()
        self.policy, self.backend = policy, Backend(policy, env)
        # The host server drops the API keys that it inherits, so those that `keep_env` names are sent to it.
        self.env = {name: env[name] for name in env.keys() - without_credentials(env).keys()}
        self.workspace, self.remedy = str(policy.workspace), "Check the paths in sandbox.read and sandbox.write."

    def connect(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Channel]:
        return self.backend.connect(argv)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(super().connected())
            except Unreachable:
                self.policy.check_python_is_visible()  # Python's own output would not name the rule.
                raise
            await self.backend.update_protection(self.denied())  # Bubblewrap starts with only some of the mounts.
            yield self

    def guard_command(self) -> AbstractAsyncContextManager[None]:
        return self.backend.guard_command(self.denied())

    @asynccontextmanager
    async def guard_write(self, path: str) -> AsyncIterator[None]:
        """Check a file tool's write. A write that could help to make a repository is guarded like a command."""
        self.check_read(path)
        target = Path(path)
        if not self.policy.is_writable(target) and target.is_relative_to(self.policy.workspace):
            raise PermissionError(errno.EROFS, "The sandbox keeps the workspace read-only", path)
        if not (self.policy.is_writable(target) or target.is_relative_to(self.backend.temp_folder)):
            raise PermissionError(errno.EROFS, "The sandbox writes only in the workspace and its temp folder", path)
        if reason := self.policy.read_only_reason(target):
            raise PermissionError(errno.EROFS, f"The sandbox keeps this read-only, since {reason}", path)
        async with self.guard_command() if _PART_OF_A_REPOSITORY.search(path) else nullcontext():
            yield

    def check_read(self, path: str) -> None:
        """Refuse a hidden file. Unlike the kernel, this check names the reason, and applies to new files too."""
        if self.policy.is_hidden(Path(path)):
            raise PermissionError(errno.EACCES, "The sandbox hides files that may hold secrets", path)


@asynccontextmanager
async def check_backend(network: bool) -> AsyncIterator[None]:
    """Start an empty sandbox, so that a run that cannot be confined stops before it spends anything."""
    probe = await asyncio.create_subprocess_exec(*Backend.probe(network), stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    output, _ = await probe.communicate()
    if probe.returncode:
        raise Unreachable(f"{output.decode(errors='replace').strip().rstrip('.')}. {Backend.remedy}")
    yield


GetSandbox = Callable[[Session], Awaitable[SessionSandbox]]


class Files:
    is_local = takes_scan_hints = True

    def __init__(self, get_sandbox: GetSandbox) -> None:
        self.get_sandbox = get_sandbox

    async def resolve(self, session: Session, path: str) -> Place:
        sandbox = await self.get_sandbox(session)
        place = await sandbox.files.resolve(session, path)
        if "/.git/" in f"{place.path}/".removeprefix(place.workspace):  # The sandbox's copy may be out of date.
            await sandbox.backend.update_protection(sandbox.denied())
        return place

    async def stat(self, session: Session, path: str) -> FileInfo | None:
        sandbox = await self.get_sandbox(session)
        found = await sandbox.files.stat(session, path)
        # A hidden file looks like a device, since /dev/null is mounted over it.
        if found and found.kind == "other" and sandbox.policy.is_hidden(Path(path)):
            return FileInfo("file", 0, "hidden")
        return found

    async def read(self, session: Session, path: str, start: int, size: int) -> bytes:
        sandbox = await self.get_sandbox(session)
        sandbox.check_read(path)
        return await sandbox.files.read(session, path, start, size)

    async def write(self, session: Session, path: str, content: bytes) -> None:
        sandbox = await self.get_sandbox(session)
        async with sandbox.guard_write(path):
            await sandbox.files.write(session, path, content)

    async def write_if_unchanged(self, session: Session, path: str, content: bytes | None, sha256: str | None) -> None:
        sandbox = await self.get_sandbox(session)
        async with sandbox.guard_write(path):
            await sandbox.files.write_if_unchanged(session, path, content, sha256)

    async def remove(self, session: Session, path: str) -> None:
        sandbox = await self.get_sandbox(session)
        async with sandbox.guard_write(path):
            await sandbox.files.remove(session, path)

    async def scratch(self, session: Session) -> str:
        return await (await self.get_sandbox(session)).files.scratch(session)

    async def walk(self, session: Session, root: str, depth: int | None) -> AsyncGenerator[str, None]:
        async with aclosing((await self.get_sandbox(session)).files.walk(session, root, depth)) as names:
            async for name in names:
                yield name

    async def _overview(self, session: Session, max_bytes: int) -> Any:
        sandbox = await self.get_sandbox(session)
        system, entries, is_cut = await sandbox.files._overview(session, max_bytes)
        return system, [each for each in entries if not sandbox.policy.is_hidden(Path(each[1][0]))], is_cut

    async def search(self, session: Session, root: str, pattern: str, include: str) -> AsyncGenerator[Match, None]:
        sandbox = await self.get_sandbox(session)
        sandbox.check_read(root)
        async with aclosing(sandbox.files.search(session, root, pattern, include)) as matches:
            async for match in matches:
                if not sandbox.policy.is_hidden(Path(match.path)):
                    yield match

    async def scan(
        self, session: Session, root: str, include: Sequence[str], depth: int | None, pattern: str | None, **hints: Any
    ) -> AsyncGenerator[Entry | Match, None]:
        sandbox = await self.get_sandbox(session)
        if pattern is not None:
            sandbox.check_read(root)
        async with aclosing(sandbox.files.scan(session, root, include, depth, pattern, **hints)) as items:
            async for item in items:
                state = item.state if isinstance(item, Entry) else None
                is_safe = state and (pattern is None or state in ("ignored", "link"))  # Such an entry is only a name.
                if state == "listed" and not is_safe:  # There are many such entries, so try a quick test first.
                    is_safe = not (is_private(item.path) or item.path.startswith(str(sandbox.policy.seamline_home)))
                if is_safe or not sandbox.policy.is_hidden(Path(item.path)):
                    yield item
                elif state == "listed":
                    yield Entry(item.path, "private")


class Programs:
    confined = True

    def __init__(self, get_sandbox: GetSandbox, limitation: Callable[[str], str | None]) -> None:
        self.get_sandbox = get_sandbox
        self.limitation = limitation

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        sandbox = await self.get_sandbox(session)
        await sandbox.files.stat(session, "/")  # Restarts the sandbox if it has ended.
        async with sandbox.guard_command():
            process = await sandbox.programs.spawn(session, argv, launch)
        return TerminalProcess(process, sandbox) if launch.terminal else process


class TerminalProcess:
    """Guards each input to a terminal like a new command."""

    def __init__(self, process: Process, sandbox: SessionSandbox) -> None:
        self.process, self.sandbox = process, sandbox
        self.stdout, self.stderr = process.stdout, process.stderr
        self.close_stdin, self.wait, self.kill = process.close_stdin, process.wait, process.kill

    async def write(self, data: bytes) -> None:
        async with self.sandbox.guard_command():
            await self.process.write(data)
