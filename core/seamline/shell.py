"""The `shell` seam: runs command lines. They run in the world of the provider's `subprocess`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Protocol

from seamline._kernel.registry import Seam
from seamline._kernel.tree import Finding
from seamline._util.errors import SeamlineError
from seamline.sessions import Permit, Session
from seamline.subprocess import Launch, Process

__all__ = ["UNATTENDED", "Interpreter", "Shell", "examine"]

# Nobody is there to use a pager, edit or type a password. Git keeps its default message, and other editors fail.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_ASKPASS": "",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",  # Otherwise a job, or a command that times out, shows none of its output.
    "BASH_ENV": "",
    "POWERSHELL_TELEMETRY_OPTOUT": "1",
    "POWERSHELL_UPDATECHECK": "Off",
}


class Interpreter(Protocol):
    """Starts command lines. It may define `confined` and `syntax`, which `Shell.authorize` puts in each `Permit`."""

    async def spawn(self, session: Session, command: str, launch: Launch) -> Process:
        """Start `command` with no start-up files, pager or editor."""


class Shell(Seam[Interpreter]):
    """Runs command lines. Only `authorize` asks for a permit, so call it first for a command from the model."""

    requires = ("spawn",)
    guarded = ("provider",)

    async def authorize(self, session: Session, command: str) -> None:
        """Get the permit for a command that the model wants to run, or raise `Denied`."""
        confined = getattr(self.adapter(), "confined", False) is True
        syntax, concern = getattr(self.adapter(), "syntax", "sh"), "commands need approval"
        await session.permit(Permit("command", command, concern, world=self.branch, confined=confined, syntax=syntax))

    async def spawn(self, session: Session, command: str, launch: Launch | None = None) -> Process:
        return await self.adapter().spawn(session, command, launch or Launch())

    async def run(
        self, session: Session, command: str, *, timeout: float, on_output: Callable[[bytes], object]
    ) -> int | None:
        """Run a command, and pass its stdout and stderr to `on_output` as they arrive.

        Returns the exit status, or None after `timeout` seconds. A timeout or a cancellation first kills the command
        and its children.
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


async def examine(shell: Interpreter, session: Session, name: str, print_version: str) -> AsyncIterator[Finding]:
    """Check that a shell works by running the command `print_version`. Use this in a provider's `ctx.doctor`."""
    try:
        process = await shell.spawn(session, print_version, Launch(merge_stderr=True))
        output = (await process.stdout.read(1000)).decode(errors="replace").strip()
        if await process.wait():
            raise OSError(output)
    except SeamlineError as error:  # The world has failed, and its message says what to do.
        yield Finding("problem", f"{name} cannot be tried: {error.message}")
    except OSError as error:
        yield Finding("problem", f"{name} does not run: {error}", "Install it, on the PATH where commands run.")
    else:
        yield Finding("ok", f"{name} {output} runs")
