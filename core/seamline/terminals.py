"""The `terminals` seam: programs on a terminal of their own, typed into and read as a person would."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from seamline._kernel.registry import Seam
from seamline.sessions import Permit, Session
from seamline.subprocess import Launch

__all__ = ["Emulator", "Terminal", "Terminals", "pending_lines"]

SIZE = 120, 40
OnOutput = Callable[[bytes], object]


def pending_lines(session: Session, tool: str) -> dict[int, str]:
    """By terminal, what `tool` has typed of a line that it has not ended. The tool keeps it, and guards read it."""
    return session.memo((pending_lines, tool), dict)


class Terminal(Protocol):
    """It lasts until `close` or the end of the session."""

    @property
    def status(self) -> int | None:
        """None while its program runs."""

    async def send(self, keys: str) -> None:
        """As an xterm's keyboard would send them. An `OSError` if the program has ended."""

    async def changed(self) -> None:
        """Wait for more output, or for the program's end. Returns at once after that."""

    async def screen(self, scrollback: int = 0) -> str:
        """The text on it now, after up to `scrollback` of the lines that have left it."""

    async def close(self) -> None:
        """End the program and all that it started."""


class Emulator(Protocol):
    """It may have `confined`, which passes on what its `subprocess` says."""

    async def open(self, session: Session, argv: Sequence[str], launch: Launch, on_output: OnOutput | None) -> Terminal:
        """`launch.terminal` is its size. All that the program writes also goes to `on_output`, unchanged."""


class Terminals(Seam[Emulator]):
    requires = ("open",)

    async def authorize(self, session: Session, text: str, syntax: str, detail: str) -> None:
        """Get the permit for a command or for keys from the model, or raise `Denied`. `detail` says where it goes."""
        confined = getattr(self.adapter(), "confined", False) is True
        permit = Permit("command", text, "commands need approval", world=self.branch, confined=confined)
        await session.permit(replace(permit, syntax=syntax, detail=detail, is_on_terminal=True))

    async def open(
        self, session: Session, argv: Sequence[str], launch: Launch | None = None, on_output: OnOutput | None = None
    ) -> Terminal:
        launch = launch or Launch()
        return await self.adapter().open(session, argv, replace(launch, terminal=launch.terminal or SIZE), on_output)
