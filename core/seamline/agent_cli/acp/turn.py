"""One turn of an ACP agent. Converts the agent's updates to events, and tracks its answer and cost."""

import math
from collections.abc import Callable
from itertools import product

from seamline._util import Json
from seamline.agent_cli.acp.calls import ToolCalls, as_dict, as_dicts
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import Job, ToolOutput, ToolUse

_COUNTS = "totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens"


class Turn:
    def __init__(self, job: Job, normalise: Callable[[Json], Json]) -> None:
        self.tools = ToolCalls(self._emit_tool, normalise)
        self.is_running = False  # Updates that come before the prompt replay the session's history.
        self.replayed = 0  # The number of such updates.
        self._job = job
        self._text_parts: list[str] = []
        self._cost_before = None if job.options.resume else 0.0  # The agent reports the total for the session.
        self._cost: float | None = None

    @property
    def answer(self) -> str:
        """The final text, even if a background command's output came after it."""
        return self._job.answer or "".join(self._text_parts).strip()

    def handle_update(self, update: Json) -> None:
        match update.get("sessionUpdate"), self.is_running:
            case "usage_update", False if (cost := _cost_in_dollars(update)) is not None:
                self._cost_before = cost
            case "usage_update", True if (cost := _cost_in_dollars(update)) is not None:
                self._cost = cost
            case "user_message_chunk" | "agent_message_chunk" | "tool_call" | "tool_call_update", False:
                self.replayed += 1
            case "agent_message_chunk", True if text := _chunk_text(update):
                self.tools.flush()
                self._text_parts.append(text)
                self._cost = None  # The cost so far leaves this text out.
                self._job.emit(TextDelta(text))
            case "agent_thought_chunk", True if text := _chunk_text(update):
                self._job.emit(ReasoningDelta(text))
            case "tool_call" | "tool_call_update", True:
                self.tools.update(update)

    def end(self, result: Json) -> None:
        self.is_running = False
        self.tools.flush()
        counts, cost = as_dict(result.get("usage")), None
        # Agents report a cost of 0 when they have no price.
        if self._cost and self._cost_before is not None and self._cost > self._cost_before:
            cost = self._cost - self._cost_before
        if counts or cost:
            self._job.emit(_parse_usage(counts, cost))

    def _emit_tool(self, event: ToolUse | ToolOutput) -> None:
        if isinstance(event, ToolUse):
            self._text_parts.clear()
        self._job.emit(event)


def _chunk_text(update: Json) -> str:
    if isinstance(content := update.get("content"), str):
        return content
    return "".join(block["text"] for block in as_dicts(content) if isinstance(block.get("text"), str))


def _cost_in_dollars(update: Json) -> float | None:
    match update.get("cost"):
        case {"amount": int(amount) | float(amount), "currency": "USD"} if math.isfinite(amount):
            return float(amount)
    return None


def _parse_usage(counts: Json, cost: float | None) -> Usage:
    """Convert the counts. The total shows whether cached and thought tokens are counted apart, as agents differ."""
    total, input, output, thoughts, read, written = (
        max(0, count) if isinstance(count := counts.get(name), int) else 0 for name in _COUNTS
    )
    for extra_cached, extra_thoughts in product((read + written, 0), (thoughts, 0)):
        if input + output + extra_cached + extra_thoughts == total:
            return Usage(max(0, input + extra_cached - read - written), output + extra_thoughts, read, written, cost)
    return Usage(input, output + thoughts, read, written, cost)
