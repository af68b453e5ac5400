"""Parses Anthropic's listing of models."""

from typing import Any

from seamline.llm import Model, Thinking, ThinkingSetting
from seamline_plugins.llm.anthropic.thinking import BUDGETS, EFFORTS


def listed_models(listing: Any) -> dict[str, Model]:
    return {entry["id"]: _parse_model(entry) for entry in listing["data"]}


def _parse_model(entry: Any) -> Model:
    capabilities = entry.get("capabilities")
    return Model(
        name=entry.get("display_name"),
        context_window=entry.get("max_input_tokens") or None,
        max_tokens=entry.get("max_tokens") or None,
        inputs=(["text", "image"] if _supports(capabilities, "image_input") else ["text"]) if capabilities else None,
        thinking=_levels(capabilities) if capabilities and capabilities.get("thinking") else None,
    )


def _levels(capabilities: Any) -> dict[Thinking, ThinkingSetting]:
    kinds = capabilities["thinking"].get("types") or {}
    levels: dict[Thinking, ThinkingSetting] = {"off": False} if _supports(kinds, "disabled") else {}
    if _supports(kinds, "adaptive"):
        return levels | {effort: effort for effort in EFFORTS if _supports(capabilities.get("effort") or {}, effort)}
    return levels | (BUDGETS if _supports(kinds, "enabled") else {})


def _supports(capabilities: Any, name: str) -> bool:
    return bool((capabilities.get(name) or {}).get("supported"))
