"""Chooses Claude's thinking and output limit, which depend on each other. Public, for other ways to reach Claude."""

from typing import Any, NamedTuple

from seamline.llm import Request, Thinking, ThinkingSetting
from seamline.wire import Target

__all__ = ["Plan", "plan"]

EFFORTS: tuple[Thinking, ...] = ("low", "medium", "high", "xhigh", "max")
BUDGETS: dict[Thinking, ThinkingSetting] = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
SMALLEST_BUDGET = 1024
DEFAULT_LIMIT = 32_000  # The protocol requires a limit, and all of it may count against a quota.
UNKNOWN_MODELS_LIMIT = 8192


class Plan(NamedTuple):
    """The `max_tokens`, `thinking` and `effort` to send. None means that the field is left out."""

    max_tokens: int
    thinking: dict[str, Any] | None = None
    effort: str | None = None


def plan(request: Request, target: Target) -> Plan:
    """Return what to send for the request's thinking level. Raises `UNSUPPORTED` for settings that Claude refuses."""
    setting = target.thinking(request)
    budget = setting if type(setting) is int else 0
    default = DEFAULT_LIMIT if target.model.max_tokens else UNKNOWN_MODELS_LIMIT
    limit = target.output_limit(request.max_tokens or default + budget, request)
    if setting is None or setting is False:
        return Plan(limit, None if setting is None else {"type": "disabled"})
    if request.temperature is not None:
        raise target.unsupported("a temperature while it thinks. Leave one of the two out")
    if not budget:
        return Plan(limit, {"type": "adaptive", "display": "summarized"}, setting if isinstance(setting, str) else None)
    if request.max_tokens and request.max_tokens <= budget:
        raise target.unsupported(f'thinking "{request.thinking}" unless max_tokens is above its {budget:,} tokens')
    budget = max(SMALLEST_BUDGET, min(budget, limit - SMALLEST_BUDGET))  # The window may leave little room.
    return Plan(max(limit, budget + 1), {"type": "enabled", "budget_tokens": budget})
