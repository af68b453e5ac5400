"""The `subprocess` seam: starts programs in the agent's world."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from seamline._kernel.registry import Seam
from seamline.sessions import Session

__all__ = ["Launch", "Launcher", "Output", "Process", "Subprocess"]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The options for starting a program. The program has no controlling terminal, unless `terminal` is set."""

    cwd: str | None = None  # By default, the session's workspace.
    env: Mapping[str, str] = field(default_factory=dict)  # Added to the world's variables, which omit model keys.
    stdin: bool = False  # Set this to use `Process.write`. Otherwise the program's input is empty.
    merge_stderr: bool = False
    terminal: tuple[int, int] | None = None  # Columns and rows of a new terminal, for `write` and `stdout`.


class Output(Protocol):
    """A program's stdout or stderr."""

    async def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes. Return b"" once the program has exited, even if its child holds the pipe open."""


class Process(Protocol):
    """A started program. Its children run until `kill` or the end of the session, and never outlive Seamline."""

    @property
    def stdout(self) -> Output: ...

    @property
    def stderr(self) -> Output: ...

    async def write(self, data: bytes) -> None: ...

    async def close_stdin(self) -> None: ...

    async def wait(self) -> int:
        """Return the exit status, or the negative number of the signal that ended the program."""

    async def kill(self) -> None:
        """End the program and all its descendants before returning."""


class Launcher(Protocol):
    """Starts programs. It may define `limitation(need)`, which `Subprocess.limitation` calls.

    Set `confined = True` if programs cannot reach outside a sandbox. Commands then run without approval.
    """

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        """Start a program, or raise `OSError`."""


class Subprocess(Seam[Launcher]):
    """Starts programs, without asking for a permit."""

    requires = ("spawn",)
    guarded = ("provider",)

    @property
    def confined(self) -> bool:
        return getattr(self.adapter(), "confined", False) is True

    def limitation(self, need: Literal["network", "home"]) -> str | None:
        """If programs lack the network or the user's home, return a sentence that says so and gives the fix."""
        method: Callable[[str], str | None] | None = getattr(self.adapter(), "limitation", None)
        return method(need) if method else None

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch | None = None) -> Process:
        return await self.adapter().spawn(session.host, argv, launch or Launch())
