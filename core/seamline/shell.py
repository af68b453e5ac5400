"""The `shell` seam: running a command line, in whatever world the shell's `subprocess` points at."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from seamline.kernel.registry import Seam
from seamline.sessions import Permit, Session
from seamline.subprocess import Launch, Process

__all__ = ["Interpreter", "Shell"]


class Interpreter(Protocol):
    """It may have `confined`, which passes on what its `subprocess` says."""

    async def spawn(self, session: Session, command: str, launch: Launch) -> Process:
        """Start `command` with no start-up files, pager or editor."""


class Shell(Seam[Interpreter]):
    requires = ("spawn",)

    async def authorize(self, session: Session, command: str) -> None:
        """Get the permit for a command from the model, or raise `Denied`."""
        confined = getattr(self.adapter(), "confined", False) is True
        await session.permit(Permit("command", command, "commands need approval", world=self.branch, confined=confined))

    async def spawn(self, session: Session, command: str, launch: Launch | None = None) -> Process:
        return await self.adapter().spawn(session, command, launch or Launch())

    async def run(
        self, session: Session, command: str, *, timeout: float, on_output: Callable[[bytes], object]
    ) -> int | None:
        """The exit status, or None after `timeout` seconds. Output and errors go to `on_output` as they come.

        A timeout or a cancellation kills the command and its children before this returns.
        """
        process = await self.spawn(session, command, Launch(merge_stderr=True))
        status = None
        try:
            async with asyncio.timeout(timeout):
                while data := await process.stdout.read(1 << 16):
                    on_output(data)
                status = await process.wait()
        except TimeoutError:
            pass
        finally:
            if status is None:
                await process.kill()
        return status
