"""The `subprocess` seam: starting programs in the world where work happens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from seamline._kernel.registry import Seam
from seamline.sessions import Session

__all__ = ["Launch", "Launcher", "Output", "Process", "Subprocess"]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start a program. It has no controlling terminal, unless `terminal` gives it one of its own."""

    cwd: str | None = None  # By default, the session's workspace.
    env: Mapping[str, str] = field(default_factory=dict)  # Added to the world's own, which has no model credential.
    stdin: bool = False  # Whether `Process.write` is to be used. Otherwise the program reads an empty input.
    merge_stderr: bool = False
    terminal: tuple[int, int] | None = None  # Columns and rows. `write` then types on it, and `stdout` is its output.


class Output(Protocol):
    async def read(self, size: int, /) -> bytes:
        """Up to `size` bytes. Empty once the program has exited, even if a child of it still holds the pipe."""


class Process(Protocol):
    """What it leaves running lasts until `kill` or the end of the session, and never outlives the harness."""

    @property
    def stdout(self) -> Output: ...

    @property
    def stderr(self) -> Output: ...

    async def write(self, data: bytes) -> None: ...

    async def close_stdin(self) -> None: ...

    async def wait(self) -> int:
        """The exit status, or minus the signal that ended it."""

    async def kill(self) -> None:
        """End it and all its descendants before returning."""


class Launcher(Protocol):
    """It may have `confined = True`, if programs cannot reach beyond a sandbox. They then run without approval.

    It may have `limitation(need)`, as `Subprocess` has it.
    """

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        """A program that cannot be started is an `OSError`."""


class Subprocess(Seam[Launcher]):
    requires = ("spawn",)
    guarded = ("provider",)

    @property
    def confined(self) -> bool:
        return getattr(self.adapter(), "confined", False) is True

    def limitation(self, need: Literal["network", "home"]) -> str | None:
        """If programs there lack the network, or cannot see the user's home: a sentence on that, with the remedy."""
        declared: Callable[[str], str | None] | None = getattr(self.adapter(), "limitation", None)
        return declared(need) if declared else None

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch | None = None) -> Process:
        return await self.adapter().spawn(session.host, argv, launch or Launch())
