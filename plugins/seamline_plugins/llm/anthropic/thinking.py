"""Chooses Claude's thinking and output limit, which depend on each other. Public, for other ways to reach Claude."""

import re
from typing import Any, NamedTuple

from seamline.llm import Model, Request, Thinking, ThinkingSetting
from seamline.wire import Target

__all__ = ["Plan", "plan"]

EFFORTS: tuple[Thinking, ...] = ("low", "medium", "high", "xhigh", "max")
BUDGETS: dict[Thinking, ThinkingSetting] = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
SMALLEST_BUDGET = 1024
DEFAULT_LIMIT = 32_000  # The protocol requires a limit, and all of it may count against a quota.
SMALL_LIMIT = 8192  # For a model of unknown limit that may be another vendor's, or a Claude 3. More could be refused.
_SUMMARIZED = {"type": "adaptive", "display": "summarized"}


class Plan(NamedTuple):
    """The `max_tokens`, `thinking` and `effort` to send. None means that the field is left out."""

    max_tokens: int
    thinking: dict[str, Any] | None = None
    effort: str | None = None


def plan(request: Request, target: Target) -> Plan:
    """Return what to send for the request's thinking level. Raises `UNSUPPORTED` for settings that Claude refuses."""
    setting = target.thinking(request)
    budget = setting if type(setting) is int else 0
    takes_more = target.model.max_tokens or re.search("claude(?!-3)", target.id) or (setting and not budget)
    default = DEFAULT_LIMIT if takes_more else SMALL_LIMIT
    limit = target.output_limit(request.max_tokens or default + budget, request)
    if setting is None and request.temperature is None and _always_thinks(target.model):
        return Plan(limit, dict(_SUMMARIZED))  # Without a summary, the user would see nothing while the model thinks.
    if setting is None or setting is False:
        return Plan(limit, None if setting is None else {"type": "disabled"})
    if request.temperature is not None:
        raise target.unsupported("a temperature while it thinks. Leave one of the two out")
    if not budget:
        return Plan(limit, dict(_SUMMARIZED), setting if isinstance(setting, str) else None)
    if request.max_tokens and request.max_tokens <= budget:
        raise target.unsupported(f'thinking "{request.thinking}" unless max_tokens is above its {budget:,} tokens')
    budget = max(SMALLEST_BUDGET, min(budget, limit - SMALLEST_BUDGET))  # The window may leave little room.
    return Plan(max(limit, budget + 1), {"type": "enabled", "budget_tokens": budget})


def _always_thinks(model: Model) -> bool:
    """Whether the model has only efforts, and so no way to switch thinking off."""
    return bool(model.levels) and all(isinstance(model.setting_for(level), str) for level in model.levels or ())
