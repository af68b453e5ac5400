from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TextIO

from seamline.kernel.stdin import with_piped_input


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """What the command line asks of a face, and what it offers.

    `await reload(state)` composes the profile again, and starts it. If either fails, it raises and nothing has changed.
    Otherwise the face should return. Its tree then stops, and the new tree's face runs, with `state` as `carried`.
    """

    stdout: TextIO  # The real one. `sys.stdout` leads to stderr, so that a plugin's print cannot spoil the output.
    dump: Callable[[], dict[str, Any]]  # What --dump-config --json prints.
    reload: Callable[[Any], Awaitable[None]]
    carried: Any = None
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
