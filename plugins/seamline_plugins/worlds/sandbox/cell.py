"""One session's sandbox. Its files are worked from inside it, so the kernel holds the tools to the policy too."""

import asyncio
import errno
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Self

from seamline.sessions import DeniedPaths
from seamline.world import Channel, Unreachable, World
from seamline_plugins.worlds.sandbox.linux.bubblewrap import Bubblewrap
from seamline_plugins.worlds.sandbox.policy import PYTHON, Policy
from seamline_plugins.worlds.sandbox.seatbelt import Seatbelt

Walls: type[Bubblewrap | Seatbelt] = Seatbelt if sys.platform == "darwin" else Bubblewrap
_PART_OF_A_REPOSITORY = re.compile(r"(?i)/(head|objects|refs|config(\.worktree)?|commondir|hooks|[^/]*\.git)(/|$)")


class Cell(World):
    name = "the sandbox"
    python = PYTHON
    silence = None  # A pipe cannot die unnoticed, and a harness that is suspended keeps its programs.

    def __init__(self, policy: Policy, env: Mapping[str, str], denied: Callable[[], DeniedPaths] = DeniedPaths) -> None:
        super().__init__()
        policy.check()
        self.denied, policy.denied = denied, denied()
        self.policy, self.walls = policy, Walls(policy, env)
        self.workspace, self.remedy = str(policy.workspace), "Check the paths in sandbox.read and sandbox.write."

    def connect(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Channel]:
        return self.walls.connect(argv)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        async with super().connected():
            await self.walls.tighten(self.denied())  # Bubblewrap starts with only some covers, and with none on a link.
            yield self

    def working(self) -> AbstractAsyncContextManager[None]:
        return self.walls.working(self.denied())

    @asynccontextmanager
    async def writing(self, path: str) -> AsyncIterator[None]:
        """Around a change by a file tool. Written file by file, a repository is still a repository."""
        self.check_write(path)
        async with self.working() if _PART_OF_A_REPOSITORY.search(path) else nullcontext():
            yield

    def check_read(self, path: str) -> None:
        """These checks give the reason, which the kernel would not, and hold for files that are yet to be made."""
        if self.policy.hides(Path(path)):
            raise PermissionError(errno.EACCES, "The sandbox hides files that may hold secrets", path)

    def check_write(self, path: str) -> None:
        self.check_read(path)
        if not self.policy.is_writable(Path(path)) and Path(path).is_relative_to(self.policy.workspace):
            raise PermissionError(errno.EROFS, "The sandbox keeps the workspace read-only", path)
        if not (self.policy.is_writable(Path(path)) or Path(path).is_relative_to(self.walls.temporary)):
            raise PermissionError(errno.EROFS, "The sandbox writes only in the workspace and its temp folder", path)
        if reason := self.policy.why_not_write(Path(path)):
            raise PermissionError(errno.EROFS, f"The sandbox keeps this read-only, since {reason}", path)


@asynccontextmanager
async def probed(network: bool) -> AsyncIterator[None]:
    """So that a run stops before it has spent anything."""
    probe = await asyncio.create_subprocess_exec(*Walls.probe(network), stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    said, _ = await probe.communicate()
    if probe.returncode:
        raise Unreachable(f"{said.decode(errors='replace').strip().rstrip('.')}. {Walls.remedy}")
    yield
