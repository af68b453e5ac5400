from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from seamline._util.errors import SeamlineError
from seamline.llm import Image, Text, ToolResult, Usage
from seamline.sessions import Session
from seamline.text import to_json

MAX_RESULT_CHARACTERS = 200_000


@dataclass(frozen=True)
class Call:
    """A call as its tool and the middleware see it."""

    id: str
    name: str
    input: dict[str, Any]
    session: Session

    def result(self, value: object, *, is_error: bool = False, usage: Usage | None = None) -> ToolResult:
        """For text, `Text` and `Image` blocks, or anything else as JSON. Any `usage` counts in the turn."""
        blocks: Sequence[Any] = value if isinstance(value, list | tuple) and value else [value]
        if not all(isinstance(block, Text | Image) for block in blocks):
            blocks = [] if value is None else [Text(value if isinstance(value, str) else to_json(value).decode())]
        return ToolResult(self.id, tuple(map(_clipped, blocks)), is_error, usage)


class Tool(Protocol):
    """What `@ctx.tools.tool` makes of a function. Write one yourself when the schema comes from elsewhere.

    It may have `concurrent = True`, if neighbouring calls of it can run side by side though they change things.
    """

    description: str
    parameters: dict[str, Any]
    read_only: bool  # If so, it may run beside others, and the log is not synced first.

    async def run(self, call: Call) -> object:
        """Return what `Call.result` takes. On cancellation, a note added to the `CancelledError` is logged."""


class ToolError(SeamlineError):
    """A failure for the model to read. Say what to try instead."""

    def __init__(self, message: str) -> None:
        super().__init__("TOOL", message)


def _clipped(block: Text | Image) -> Text | Image:
    if isinstance(block, Text) and len(block.text) > MAX_RESULT_CHARACTERS:
        note = f"\n[Cut short. The whole result had {len(block.text):,} characters.]"
        return Text(block.text[: MAX_RESULT_CHARACTERS - len(note)] + note)
    return block
