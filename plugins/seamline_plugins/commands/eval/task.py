"""What every kind of task has, and the world in which a task is set up and checked."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from seamline import SeamlineError
from seamline.sessions import Session
from seamline.shell import UNATTENDED
from seamline.subprocess import Launch, Subprocess
from seamline.text import one_line

MAX_OUTPUT_BYTES = 100_000  # Linux limits a variable, such as $ANSWER, to 128 KiB.
SETUP_SECONDS = 600


class Output(NamedTuple):
    status: int | None  # None after a timeout.
    text: str  # The end of stdout and stderr.


class Grade(NamedTuple):
    reward: float
    report: str  # What the check printed, and how it ended.

    @property
    def is_done(self) -> bool:
        return self.reward >= 1


class TrialWorld:
    """Runs a task's own scripts in the world of one session. They need no permit, since the user has named them."""

    def __init__(self, subprocess: Subprocess, session: Session) -> None:
        self._subprocess, self._session = subprocess, session

    async def run(self, argv: Sequence[str], seconds: float, env: Mapping[str, str] = {}, stdin: bytes = b"") -> Output:
        launch = Launch(env={**UNATTENDED, **env}, stdin=bool(stdin), merge_stderr=True)
        try:
            process, output, status = await self._subprocess.spawn(self._session, argv, launch), b"", None
        except FileNotFoundError:
            raise SeamlineError("UNREACHABLE", f"the trial's world has no {argv[0]}, or no workspace.") from None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    if stdin:
                        with suppress(BrokenPipeError, ConnectionResetError):  # The output says why.
                            await process.write(stdin)
                        await process.close_stdin()
                    while data := await process.stdout.read(1 << 16):
                        output = (output + data)[-MAX_OUTPUT_BYTES:]
                    status = await process.wait()
        finally:
            if status is None:
                await process.kill()
        return Output(status, output.decode(errors="replace"))

    async def require(self, purpose: str, argv: Sequence[str], stdin: bytes = b"") -> None:
        """Run a script that must succeed. Its failure is the world's fault, and not the agent's."""
        status, text = await self.run(argv, SETUP_SECONDS, stdin=stdin)
        if status != 0:
            cause = "it timed out" if status is None else one_line(text[-300:], 300) or f"exit status {status}"
            raise SeamlineError("START", f"cannot {purpose}: {cause}")


@dataclass(frozen=True, kw_only=True)
class EvalTask:
    name: str
    origin: str  # `file:line`
    ask: str
    fingerprint: str
    has_solution: bool
    timeout: float | None = None  # For the agent, in seconds.
    container: Mapping[str, Any] = field(default_factory=dict)  # Settings of the `container` row, if it needs one.
    build: Path | None = None  # The folder with the Dockerfile of its image.
    network: bool | list[str] | None = None  # None leaves the network to the profile.

    @property
    def file_names(self) -> Collection[str]:
        """The files that `write_files` makes."""
        return ()

    @property
    def private_paths(self) -> Sequence[Path]:
        """Where the check and the solution are, if not in the file that defines the task."""
        return ()

    def write_files(self, workspace: Path) -> None:
        """Fill the workspace, before the world starts."""

    async def set_up(self, world: TrialWorld) -> None:
        raise NotImplementedError

    async def solve(self, world: TrialWorld) -> str:
        """Run the task's own solution, and return its output as the answer."""
        raise NotImplementedError

    async def check(self, world: TrialWorld, answer: str) -> Grade:
        raise NotImplementedError
