"""Claude's thinking and its output limit, which depend on each other. Public, for other ways to reach Claude."""

from typing import Any, NamedTuple

from seamline.llm import Request, Thinking, ThinkingSetting
from seamline.wire import Target

__all__ = ["Plan", "plan"]

EFFORTS: tuple[Thinking, ...] = ("low", "medium", "high", "xhigh", "max")
BUDGETS: dict[Thinking, ThinkingSetting] = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
SMALLEST_BUDGET = 1024
USUAL_LIMIT = 32_000  # The protocol demands a limit, and quotas may be charged for all of it.
UNKNOWN_MODELS_LIMIT = 8192


class Plan(NamedTuple):
    max_tokens: int
    thinking: dict[str, Any] | None = None
    effort: str | None = None


def plan(request: Request, target: Target) -> Plan:
    setting = target.thinking(request)
    budget = setting if type(setting) is int else 0
    usual = USUAL_LIMIT if target.model.max_tokens else UNKNOWN_MODELS_LIMIT
    limit = target.output_limit(request.max_tokens or usual + budget, request)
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
