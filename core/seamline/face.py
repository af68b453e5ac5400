from dataclasses import dataclass
from typing import Any, TextIO

from seamline.stdin import with_piped_input


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """What the command line asks of a face."""

    stdout: TextIO  # The real one. `sys.stdout` leads to stderr, so that a plugin's print cannot spoil the output.
    task: str | None = None
    wait_for_stdin: bool = False
    json: bool = False
    resume: str | None = None
    resume_latest: bool = False
    fork: str | None = None
    schema: dict[str, Any] | None = None  # For the answer.

    async def read_task(self) -> str:
        """The task, and whatever is piped in. With neither, this is a usage error."""
        return await with_piped_input(self.task, self.wait_for_stdin)
