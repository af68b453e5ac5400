"""The row `e2b`: one E2B sandbox, shared by `fs-e2b` and `subprocess-e2b`. Commands run there without approval."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from seamline import Context, Power, SeamlineError, hookimpl, require_extra
from seamline._util import logger
from seamline.agent import Turn
from seamline.powers import unconfined_powers
from seamline.sessions import Session
from seamline.tools import Call
from seamline.world import Channel, World
from seamline_plugins._shared.remote_world import remote_powers
from seamline_plugins.worlds.e2b.command import CLOSE_SECONDS, Command
from seamline_plugins.worlds.e2b.lease import KEY_VARIABLE, Config, Lease, acquire

__all__ = ["Config", "apply", "provides"]

EVENT = "e2b/sandbox"


class E2b(World):
    confined = True  # Programs there cannot reach this machine, and reach the internet only if the profile says so.
    must_serve = ("fs", "subprocess")
    remedy = "Its template needs python3, 3.9 or later, on the PATH."

    _command: Command | None = None

    def configure(self, row: str, config: Config) -> None:
        self._row, self._config, self._lease = row, config, Lease(row, config)
        self.workspace, self.env = config.workspace, config.env
        self.workspace_setting = f"{row}.workspace"
        self.silence = min(config.timeout, World.silence or config.timeout)
        self.limits = f"It has none of the user's files{'' if config.network else ', and no network'}."

    def limitation(self, need: str) -> str | None:
        if need == "network" and not self._config.network:
            return f"The e2b sandbox has no network. Give it one: --set {self._row}.network=true"
        return None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        async with self._lease.hold():
            self.name = self._lease.name
            async with super().connected():
                yield self

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        await self._lease.renew()  # This also resumes a sandbox that was paused, and finds out if it is gone.
        if self._command:
            await self._command.close()  # The failure that cut its stream may also have made the first close fail.
        async with acquire(self._start_command(argv), Command.close, CLOSE_SECONDS) as command:
            self._command = command
            yield command

    async def check_session(self, session: Session) -> None:
        """Refuse to continue a session in an empty sandbox while the session's files are in another sandbox."""
        known = [data["id"] for data in session.history.recall(EVENT) if data["row"] == self._row]
        if known[-1:] != [id := self._lease.sandbox.sandbox_id]:
            if known and not self._config.sandbox_id:
                if await self._lease.exists(known[-1]):
                    advice = f"To continue there, add: --set {self._row}.sandbox_id={known[-1]}"
                    raise SeamlineError("USAGE", f"this session's files are in another E2B sandbox. {advice}")
                logger.warning("The E2B sandbox %s is gone, and so are its files.", known[-1])
            session.append(EVENT, {"row": self._row, "id": id})
        self._lease.may_hold_work = True

    async def _start_command(self, argv: Sequence[str]) -> Command:
        with self._lease.translate_errors(f"start a program in {self.name}"):
            return await Command().start(self._lease.sandbox, argv)


provides = {"e2b": E2b}


def _powers(config: Config) -> Iterator[Power]:
    domain, where = config.domain or os.environ.get("E2B_DOMAIN") or "e2b.app", "in the E2B sandbox"
    yield Power("network", domain, setting="domain")
    if not config.api_key:
        yield Power("variable", KEY_VARIABLE, setting="api_key")
    if config.sandbox_id:
        yield Power("code", f"the existing E2B sandbox {config.sandbox_id}", setting="sandbox_id")
    else:
        yield Power("code", f"the E2B template {config.template}", setting="template")
    yield from (power for power in unconfined_powers(where) if power.kind != "network")
    if config.network:
        yield Power("network", setting="network", where=where, through="subprocess")
    yield from remote_powers(where, config.workspace, config.env, "template")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    async def check_session(work: Turn | Call, next: Callable[[Any], Awaitable[Any]]) -> Any:
        await ctx.e2b.check_session(work.session.root)
        return await next(work)

    require_extra("e2b", "e2b")
    ctx.on("agent/turn", check_session)
    ctx.on("tools/call", check_session)  # Calls from the MCP server belong to no turn.
    ctx.hide_variables([KEY_VARIABLE, "E2B_ACCESS_TOKEN"])
    ctx.e2b.configure(ctx.id, config)
    ctx.lifespan(ctx.e2b.connected)
    ctx.doctor(ctx.e2b.examine)
    ctx.declare_powers(lambda: _powers(config))
