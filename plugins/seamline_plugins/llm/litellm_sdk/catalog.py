"""Reads windows, limits and prices from the table that comes with LiteLLM, without importing the library."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, cached_property, reduce
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from seamline._util import Json, logger
from seamline.llm import Model, Thinking
from seamline.text import from_json

_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_long": "cache_creation_input_token_cost_above_1hr",
}


class VendorModels(Mapping[str, Model]):
    """The table's models of one vendor, overridden by a route's `models`. The table is read on first use."""

    def __init__(self, vendor: str, configured: Mapping[str, Model]) -> None:
        self._vendor = vendor
        self._configured = configured

    def __getitem__(self, id: str) -> Model:
        return self._models[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    @cached_property
    def _models(self) -> dict[str, Model]:
        models = dict(self._configured)
        for id, model in _read_table().get(self._vendor.removesuffix("_chat"), {}).items():
            patterns = [each for name, each in self._configured.items() if "*" in name and fnmatchcase(id, name)]
            with suppress(ValueError, TypeError, LookupError):  # A model with an odd entry is only an unknown model.
                models[id] = reduce(Model.under, [*patterns, models.get(id, Model())], _to_model(model))
        return models


def library_folder() -> Path:
    spec = find_spec("litellm")
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _read_table() -> dict[str, dict[str, Json]]:
    """Return the entries of the chat models, by vendor and id."""
    file = library_folder() / "model_prices_and_context_window_backup.json"
    try:
        table = from_json(file.read_bytes())
    except (OSError, ValueError):
        logger.warning("%s cannot be read, so LiteLLM's models have no limits or prices. Install it again.", file)
        return {}
    vendors: dict[str, dict[str, Json]] = {}
    for name, entry in table.items():
        if entry.get("mode") in ("chat", "responses") and (vendor := entry.get("litellm_provider")):
            vendor = vendor.removesuffix("_chat")
            vendors.setdefault(vendor, {})[re.sub(rf"^{re.escape(vendor)}(_chat)?/", "", name)] = entry
    return vendors


def _to_model(entry: Json) -> Model:
    flags = {"image": "supports_vision", "audio": "supports_audio_input"}
    fields = {
        "inputs": ["text", *(kind for kind, flag in flags.items() if entry.get(flag))],
        "context_window": entry.get("max_input_tokens") or None,
        "max_tokens": entry.get("max_output_tokens") or None,
        "thinking": _levels(entry),
        "cost": _cost(entry),
    }
    return Model.model_validate({name: value for name, value in fields.items() if value is not None})


def _levels(entry: Json) -> list[Thinking] | None:
    if not entry.get("supports_reasoning"):
        return []
    efforts = entry.get("reasoning_effort_levels") or ()
    return [level for level in get_args(Thinking) if ("none" if level == "off" else level) in efforts] or None


def _cost(entry: Json) -> Json | None:
    """The table gives the prices for long prompts as a list of ranges, or as fields with a suffix."""
    first, *ranges = entry.get("tiered_pricing") or [entry]
    if not {"input", "output"} <= (rates := _rates(first)).keys():
        return None
    tiers = [rates | _rates(each) | {"above": int(each["range"][0])} for each in ranges]
    for name in entry:
        if found := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", name):
            tiers.append(rates | _rates(entry, found[1]) | {"above": int(found[2]) * 1000})
    return rates | {"tiers": tiers}


def _rates(entry: Json, suffix: str = "") -> Json:
    prices = {name: entry.get(field + suffix) for name, field in _RATES.items()}
    return {name: round(price * 1e6, 9) for name, price in prices.items() if price is not None}
