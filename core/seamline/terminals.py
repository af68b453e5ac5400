"""The `terminals` seam: runs interactive programs on a terminal, sends them keys, and reads their screen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from seamline._kernel.registry import Seam
from seamline.sessions import Permit, Session
from seamline.subprocess import Launch

__all__ = ["Emulator", "Terminal", "Terminals", "pending_lines"]

DEFAULT_SIZE = 120, 40  # Columns and rows.
OnOutput = Callable[[bytes], object]


def pending_lines(session: Session, tool: str) -> dict[int, str]:
    """Return the unfinished line that `tool` has typed on each terminal. The tool updates it, and guards read it."""
    return session.memo((pending_lines, tool), dict)


class Terminal(Protocol):
    """A program on a terminal. It runs until `close` or the end of the session."""

    @property
    def status(self) -> int | None:
        """The exit status, or None while the program runs."""

    async def send(self, keys: str) -> None:
        """Type `keys`, encoded as xterm sends them. Raise `OSError` if the program has ended."""

    async def changed(self) -> None:
        """Wait for more output, or for the program to end. Return at once if the program has ended."""

    async def screen(self, scrollback: int = 0) -> str:
        """Return the text on the screen, preceded by up to `scrollback` lines that have scrolled off."""

    async def close(self) -> None:
        """End the program and all its descendants."""


class Emulator(Protocol):
    """Opens terminals. It may define `confined`, with the value of `ctx.subprocess.confined`."""

    async def open(self, session: Session, argv: Sequence[str], launch: Launch, on_output: OnOutput | None) -> Terminal:
        """Start a program on a terminal of the size `launch.terminal`. Pass its raw output to `on_output` too."""


class Terminals(Seam[Emulator]):
    """Opens terminals. Only `authorize` asks for a permit, so call it first for input from the model."""

    requires = ("open",)

    async def authorize(self, session: Session, text: str, syntax: str, detail: str) -> None:
        """Get the permit for the model's command or keys, or raise `Denied`. `detail` names the terminal."""
        confined = getattr(self.adapter(), "confined", False) is True
        permit = Permit("command", text, "commands need approval", world=self.branch, confined=confined)
        await session.permit(replace(permit, syntax=syntax, detail=detail, is_on_terminal=True))

    async def open(
        self, session: Session, argv: Sequence[str], launch: Launch | None = None, on_output: OnOutput | None = None
    ) -> Terminal:
        launch = launch or Launch()
        launch = replace(launch, terminal=launch.terminal or DEFAULT_SIZE)
        return await self.adapter().open(session, argv, launch, on_output)
