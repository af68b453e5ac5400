from dataclasses import dataclass
from typing import Any, TextIO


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
