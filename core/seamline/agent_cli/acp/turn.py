"""One prompt of an ACP agent: its updates as events, its answer, and what it spent."""

import math
from collections.abc import Callable
from itertools import product

from seamline._util import Json
from seamline.agent_cli.acp.calls import ToolCalls, mapping, mappings
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import Job, ToolOutput, ToolUse

_COUNTS = "totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens"


class Turn:
    def __init__(self, job: Job, amend: Callable[[Json], Json]) -> None:
        self.tools = ToolCalls(self._emit_tool, amend)
        self.is_live = False  # Until then, what comes is history.
        self.replayed = 0
        self._job = job
        self._said: list[str] = []
        self._cost_before = None if job.options.resume else 0.0  # The agent's figures are those of the session.
        self._cost: float | None = None

    @property
    def answer(self) -> str:
        """A command in the background may end after the last words."""
        return self._job.answer or "".join(self._said).strip()

    def hear(self, update: Json) -> None:
        match update.get("sessionUpdate"), self.is_live:
            case "usage_update", False if (cost := _dollars(update)) is not None:
                self._cost_before = cost
            case "usage_update", True if (cost := _dollars(update)) is not None:
                self._cost = cost
            case "user_message_chunk" | "agent_message_chunk" | "tool_call" | "tool_call_update", False:
                self.replayed += 1
            case "agent_message_chunk", True if text := _text(update):
                self.tools.flush()
                self._said.append(text)
                self._cost = None  # It is out of date, unless another figure follows.
                self._job.emit(TextDelta(text))
            case "agent_thought_chunk", True if text := _text(update):
                self._job.emit(ReasoningDelta(text))
            case "tool_call" | "tool_call_update", True:
                self.tools.update(update)

    def end(self, result: Json) -> None:
        self.is_live = False
        self.tools.flush()
        counts, cost = mapping(result.get("usage")), self._own_cost()
        if counts or cost:
            self._job.emit(_usage(counts, cost))

    def _own_cost(self) -> float | None:
        """Agents that know no price report a cost of 0."""
        if self._cost and self._cost_before is not None and self._cost > self._cost_before:
            return self._cost - self._cost_before
        return None

    def _emit_tool(self, event: ToolUse | ToolOutput) -> None:
        if isinstance(event, ToolUse):
            self._said.clear()
        self._job.emit(event)


def _text(update: Json) -> str:
    if isinstance(content := update.get("content"), str):
        return content
    return "".join(block["text"] for block in mappings(content) if isinstance(block.get("text"), str))


def _dollars(update: Json) -> float | None:
    match update.get("cost"):
        case {"amount": int(amount) | float(amount), "currency": "USD"} if math.isfinite(amount):
            return float(amount)
    return None


def _usage(counts: Json, cost: float | None) -> Usage:
    """Agents differ on whether input has the cached tokens in it, and output the thoughts. The total tells."""
    total, input, output, thoughts, read, written = (
        max(0, count) if isinstance(count := counts.get(name), int) else 0 for name in _COUNTS
    )
    for cached_apart, thoughts_apart in product((read + written, 0), (thoughts, 0)):
        if input + output + cached_apart + thoughts_apart == total:
            return Usage(max(0, input + cached_apart - read - written), output + thoughts_apart, read, written, cost)
    return Usage(input, output + thoughts, read, written, cost)
