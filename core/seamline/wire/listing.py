"""Reads the `/models` listing of OpenAI, with the fields that other servers add to it."""

from contextlib import suppress
from typing import Any

from seamline.llm import Cost, Model

_WINDOWS = ("context_length", "context_window", "max_context_length", "max_model_len", "max_input_tokens", "n_ctx")
_RATES = {"input": "prompt", "output": "completion", "cache_read": "input_cache_read"}
_RATES |= {"cache_write": "input_cache_write"}
_NOT_FOR_CHAT = ("audio", "embedding", "image", "moderation", "rerank", "transcribe", "video")  # Together's types.


def listed_models(listing: Any) -> dict[str, Model]:
    entries = listing if isinstance(listing, list) else listing["data"]
    return {str(entry["id"]): _parse_model(entry) for entry in entries if entry.get("type") not in _NOT_FOR_CHAT}


def _parse_model(entry: dict[str, Any]) -> Model:
    """Parse one entry. The fields come from OpenRouter, Groq, Mistral, Together, vLLM and llama.cpp."""
    flat = (entry.get("meta") or {}) | (entry.get("top_provider") or {}) | entry
    inputs = (entry.get("architecture") or {}).get("input_modalities")
    return Model(
        name=entry.get("name") or entry.get("display_name"),
        inputs=[kind for kind in inputs if kind in ("text", "image", "audio")] if inputs else None,
        context_window=next((flat[key] for key in _WINDOWS if flat.get(key)), None),
        max_tokens=flat.get("max_completion_tokens") or flat.get("max_output_tokens") or None,
        cost=_parse_cost(entry.get("pricing") or {}),
    )


def _parse_cost(pricing: dict[str, Any]) -> Cost | None:
    with suppress(ValueError, TypeError, KeyError):  # A router with a varying price reports -1.
        # Together's prices are for a million tokens, and are 0 for a model that is rented by the hour.
        if "hourly" in pricing and pricing.get("input"):
            return Cost(input=pricing["input"], output=pricing["output"], cache_read=pricing.get("cached_input"))
        rates = {ours: round(float(pricing[key]) * 1e6, 6) for ours, key in _RATES.items() if key in pricing}
        return Cost.model_validate(rates)
    return None
