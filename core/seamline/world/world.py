from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Self

from seamline._context import Context
from seamline._kernel.tree import Finding
from seamline.sessions import Session
from seamline.subprocess import Launcher
from seamline.world.channel import Channel, Unreachable
from seamline.world.connection import ARGUMENTS, Link, Seat
from seamline.world.files import Files
from seamline.world.programs import Programs


class World:
    """Subclass it, and write `connect`. Register `files` and `programs`, and give `connected` to `ctx.lifespan`.

    All sessions share one channel. If that is lost, the next call opens another.
    """

    name = "the other machine"  # For messages.
    python = "python3"  # There. It must be 3.9 or later.
    workspace: str | None = None  # There. By default, the same path as here.
    workspace_setting = "the workspace"  # For messages.
    env: Mapping[str, str] = {}  # Added to the environment that `connect` starts a program in.
    silence: float | None = 60  # Seconds with no sign of life, after which each end takes the other for dead.
    confined = False  # If programs there can harm nothing else, they run without approval.
    remedy = "It needs Python 3.9 or later."  # For when the channel opens, and the outpost does not start.

    def __init__(self) -> None:
        self.files = Files(self._seat, lambda: self.name)
        self.programs: Launcher = Programs(self._seat, self.confined, self.limitation)
        self._link: Link | None = None
        self._is_open = False

    def connect(self, argv: Sequence[str]) -> AbstractAsyncContextManager[Channel]:
        """Start `argv` in the world, or raise `Unreachable`. On leaving, end its input."""
        raise NotImplementedError

    def limitation(self, need: str) -> str | None:
        """As `Subprocess` has it."""
        return None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        self._is_open = True
        try:
            await self._linked()
            yield self
        finally:
            self._is_open = False
            if self._link:
                await self._link.close()

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        """For `ctx.doctor`."""
        yield Finding("ok", f"the workspace is {(await self.files.resolve(session, '.')).path}, in {self.name}")

    async def _linked(self) -> Link:
        while self._is_open and (link := self._link) and link.failure:
            await link.close()
            if self._link is link:  # Another call may have opened the next meanwhile.
                self._link = None
        if not self._is_open:
            raise Unreachable(f"there is no connection to {self.name}, since its row is not running.")
        if not self._link:
            self._link = Link(self.name, self.remedy, self.silence, lambda: self.connect([self.python, *ARGUMENTS]))
        link = self._link
        await link.ready()
        return link

    async def _seat(self, session: Session) -> Seat:
        link = await self._linked()
        return await session.resource(link, lambda: self._seated(link, self.workspace or session.cwd))

    @asynccontextmanager
    async def _seated(self, link: Link, workspace: str) -> AsyncIterator[Seat]:
        async with aclosing(Seat(link, workspace, self.env)) as seat:
            found = await seat.call("stat", (await seat.call("resolve", "."))[0])
            if not found or found[0] != "folder":
                advice = f"Make it, or name another as {self.workspace_setting}."
                raise Unreachable(f"there is no folder {workspace} in {self.name}. {advice}")
            yield seat


def tell_the_model(ctx: Context, where: Callable[[], str]) -> None:
    """Add "Your tools work WHERE" to the prompt. For the row that provides `subprocess`, and injects `agent`."""
    whose = f'The tools of "{ctx.subprocess.branch}"' if ctx.subprocess.branch else "Your tools"
    ctx.agent.add_prompt(lambda session: f"{whose} work {where()}")
