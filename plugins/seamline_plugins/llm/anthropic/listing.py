from typing import Any

from seamline.llm import Model, Thinking, ThinkingSetting
from seamline_plugins.llm.anthropic.thinking import BUDGETS, EFFORTS


def listed_models(listing: Any) -> dict[str, Model]:
    return {entry["id"]: _model(entry) for entry in listing["data"]}


def _model(entry: Any) -> Model:
    can = entry.get("capabilities")
    return Model(
        name=entry.get("display_name"),
        context_window=entry.get("max_input_tokens") or None,
        max_tokens=entry.get("max_tokens") or None,
        inputs=(["text", "image"] if _has(can, "image_input") else ["text"]) if can else None,
        thinking=_levels(can) if can and can.get("thinking") else None,
    )


def _levels(can: Any) -> dict[Thinking, ThinkingSetting]:
    kinds = can["thinking"].get("types") or {}
    levels: dict[Thinking, ThinkingSetting] = {"off": False} if _has(kinds, "disabled") else {}
    if _has(kinds, "adaptive"):
        return levels | {effort: effort for effort in EFFORTS if _has(can.get("effort") or {}, effort)}
    return levels | (BUDGETS if _has(kinds, "enabled") else {})


def _has(capabilities: Any, name: str) -> bool:
    return bool((capabilities.get(name) or {}).get("supported"))
