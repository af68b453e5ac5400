"""The caller's `thinking` and `effort`, as one of the model's levels."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import get_args

from seamline.llm import Llm, LlmError, Request, Thinking
from seamline_plugins.http.messages.body import Ask
from seamline_plugins.http.messages.notes import Notes

_LEVELS: tuple[Thinking, ...] = get_args(Thinking)
_BY_BUDGET: dict[Thinking, int] = {"high": 16384, "medium": 8192, "low": 2048}


def wants_thinking(ask: Ask) -> bool:
    return bool(ask.thinking and ask.thinking.type != "disabled")


def with_thinking(request: Request, ask: Ask, llm: Llm, notes: Notes) -> Request:
    if not (wanted := _wanted(ask)):
        return request
    if wanted == "off" and _effort(ask):
        notes.ignore("output_config.effort")
    if wanted == "off" and llm.model(request.route, request.model).levels == []:
        return request  # It never thinks.
    if not (level := _nearest(wanted, llm.capabilities(request.route, request.model).thinking)):
        return without_thinking(request, ask, notes)
    if level != wanted:
        notes.changed["thinking"] = level
    is_implied = level != "off" and request.temperature == 1  # Claude thinks at 1, and routes to it take none.
    return replace(request, thinking=level, temperature=None if is_implied else request.temperature)


def without_thinking(request: Request, ask: Ask, notes: Notes) -> Request:
    notes.changed.pop("thinking", None)
    notes.ignore(*["thinking"] * bool(ask.thinking), *["output_config.effort"] * bool(_effort(ask)))
    return replace(request, thinking=None)


def is_about_thinking(error: LlmError) -> bool:
    """Of a model that the catalog does not know, only its server can say that it does not think."""
    return error.code in ("BAD_REQUEST", "UNSUPPORTED") and bool(re.search("(?i)think|reasoning|effort", error.message))


def _wanted(ask: Ask) -> Thinking | None:
    if not ask.thinking:
        return _effort(ask)
    if not wants_thinking(ask):
        return "off"
    if (budget := ask.thinking.budget_tokens) is None:
        return _effort(ask) or "high"  # Anthropic's default.
    return _effort(ask) or next((level for level, least in _BY_BUDGET.items() if budget >= least), "minimal")


def _effort(ask: Ask) -> Thinking | None:
    """A system message may change it in mid-conversation."""
    configs = [ask.output_config, *(message.output_config for message in ask.messages if message.role == "system")]
    return next((config.effort for config in reversed(configs) if config and config.effort), None)


def _nearest(wanted: Thinking, levels: Collection[Thinking]) -> Thinking | None:
    """Nothing stands in for "off", nor it for another. Of two that are as near, the lower wins."""
    fitting = [level for level in _LEVELS if level in levels and (level == "off") == (wanted == "off")]
    return min(fitting, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(wanted)), default=None)
