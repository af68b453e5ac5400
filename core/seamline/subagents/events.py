"""The events and the outcome of a subagent's task. Text, reasoning and usage events come from `seamline.llm`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from seamline._util import event_types
from seamline._util.errors import SeamlineError
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.sessions import Event
from seamline.text import one_line

MAX_OUTPUT_CHARACTERS = 4000


@dataclass(frozen=True)
class Started:
    """The agent's session id or model is known. This event may come again with more information."""

    session_id: str | None = None  # The value to pass as `resume`.
    model: str | None = None  # As the agent reports it.

    def as_json(self) -> dict[str, Any]:
        return {"type": "started", **vars(self)}


@dataclass(frozen=True)
class ToolUse:
    """The agent called a tool. `name` is the agent's own name for the tool."""

    id: str
    name: str
    input: dict[str, Any] = field(default_factory=dict)

    @property
    def gist(self) -> str:
        """A one-line summary: the tool's name and its first text argument."""
        first = next((value for value in self.input.values() if isinstance(value, str)), "")
        return f"{self.name} {one_line(first, 120)}"

    def as_json(self) -> dict[str, Any]:
        return {"type": "tool-use", **vars(self)}


@dataclass(frozen=True)
class ToolOutput:
    """The result of the `ToolUse` with the same id. The log keeps only the start of a long text."""

    id: str
    text: str
    is_error: bool = False

    def as_json(self) -> dict[str, Any]:
        return {"type": "tool-output", **vars(self), "text": self.text[:MAX_OUTPUT_CHARACTERS]}


Progress = Started | TextDelta | ReasoningDelta | ToolUse | ToolOutput | Usage
Status = Literal["completed", "failed", "timeout", "cancelled"]


@dataclass(frozen=True)
class Outcome:
    """How a task ended. The status "cancelled" appears only in the log."""

    status: Status
    answer: str  # The text after the last tool call. After a failure, the text so far.
    session_id: str | None
    usage: Usage
    _: KW_ONLY
    error: SeamlineError | None = None
    model: str | None = None
    ignored: Mapping[str, str] = field(default_factory=dict)  # The reason for each option that was left out.
    refused: Sequence[str] = ()  # Actions that were not allowed, so the work may be incomplete.

    @property
    def caveat(self) -> str | None:
        """A sentence that lists the refused actions, or None if nothing was refused."""
        if not self.refused:
            return None
        return f"These were refused, so the work may be incomplete: {'; '.join(self.refused[:20])}"

    def as_json(self) -> dict[str, Any]:
        error = self.error and {"code": self.error.code, "message": self.error.message}
        return vars(self) | {"usage": self.usage.figures(), "error": error}


def progress_line(event: Event) -> str | None:
    """Return a line that is safe to print for a `subagent/...` event, or None if the event is not worth showing."""
    match event.type, event.data:
        case event_types.SUBAGENT_EVENT, {"event": {"type": "started", "model": str(model)}}:
            text = f"uses {model}"
        case event_types.SUBAGENT_EVENT, {"event": {"type": "tool-use", "name": name, "input": input}}:
            text = f"→ {ToolUse('', name, input).gist}"
        case event_types.SUBAGENT_EVENT, {"event": {"type": "tool-output", "is_error": True, "text": output}}:
            text = f"✗ {output or 'The call failed, or was refused.'}"
        case event_types.SUBAGENT_END, {"status": status, "usage": figures, "session_id": session}:
            usage = Usage.from_figures(figures)
            tokens = f", {usage.total - usage.output:,} tokens in, {usage.output:,} out" if usage.total else ""
            cost = f", ${usage.cost:.4f}" if usage.cost else ""
            text = f"{status}{tokens}{cost}" + (f", session {session}" if session else "")
        case _:
            return None
    return "  " + one_line(f"{event.data['agent']}: {text}", 300)
