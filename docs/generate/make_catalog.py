"""Writes the shipped model catalog. Run it with `make catalog`.

The models, with their limits, inputs and thinking levels, come from LiteLLM's model table. Prices come from
genai-prices, or from LiteLLM if genai-prices has none. Both sources are under the MIT licence.
"""

import json
import re
from datetime import UTC, date, datetime, time, timedelta
from importlib import metadata

from genai_prices.data import providers

from seamline.llm import Model
from seamline.llm.catalog import FORMAT, SHIPPED
from seamline_plugins.llm.anthropic.thinking import BUDGETS, EFFORTS

# Each route's providers in LiteLLM, the prefix of their ids there, and its provider in genai-prices.
ROUTES = {
    "openai": (["openai"], "", "openai"),
    "azure": (["azure"], "azure/", "azure"),
    "anthropic": (["anthropic"], "", "anthropic"),
    "google": (["gemini"], "gemini/", "google"),
    "vertex": (["vertex_ai-language-models", "vertex_ai-anthropic_models"], "vertex_ai/", None),
    "bedrock": (["bedrock_converse"], "", None),  # genai-prices lacks the regional prices of Vertex and Bedrock.
    "deepseek": (["deepseek"], "deepseek/", "deepseek"),
    "qwen": (["dashscope"], "dashscope/", None),
    "kimi": (["moonshot"], "moonshot/", "moonshotai"),
    "groq": (["groq"], "groq/", "groq"),
    "mistral": (["mistral"], "mistral/", "mistral"),
}
# OpenRouter lists hundreds of models with prices, so a refresh is better than a copy. It passes on cache marks.
PATTERNS = {"openrouter": {"anthropic/*": {"compat": {"cache": "marks"}}}}
NOT_FOR_AGENTS = re.compile(r"^ft:|@default|tts|realtime|search|computer-use|robotics|live|image|guard|-exp|gemma-2")
RATES = {
    "input": ("input_mtok", "input_cost_per_token"),
    "output": ("output_mtok", "output_cost_per_token"),
    "cache_read": ("cache_read_mtok", "cache_read_input_token_cost"),
    "cache_write": ("cache_write_mtok", "cache_creation_input_token_cost"),
    "cache_write_long": ("cache_write_1h_mtok", "cache_creation_input_token_cost_above_1hr"),
}
TODAY = date.today()


def main():
    litellm = metadata.distribution("litellm")  # Not imported, since that would fetch from the network.
    table = json.loads(litellm.locate_file("litellm/model_prices_and_context_window_backup.json").read_bytes())
    sources = [f"{name} {metadata.version(name)}" for name in ("genai-prices", "litellm")]
    found = {route: dict(sorted(find_entries(route, table).items())) for route in ROUTES}
    # Responses accepts no audio, so audio models are listed under openai-chat.
    audio_models = [id for id in found["openai"] if "audio" in id]
    found["openai-chat"] = {id: found["openai"].pop(id) for id in audio_models}
    for route, route_entries in (found | {route: {} for route in PATTERNS}).items():
        parts = {"models": dict(PATTERNS.get(route, {})), "retired": {}}
        for id, entry in route_entries.items():
            part = "retired" if entry.get("deprecation_date", "9999") <= str(TODAY) else "models"
            parts[part][id] = describe(route.removesuffix("-chat"), id, entry)
        head = json.dumps({"format": FORMAT, "date": str(TODAY), "sources": sources})
        body = ", ".join(f'"{part}": {format_models(models)}' for part, models in parts.items())
        (SHIPPED / f"{route}.json").write_text(f"{head[:-1]}, {body}}}\n")
        print(f"{route}: {len(parts['models'])} models, and {len(parts['retired'])} retired")


def format_models(models):
    return "{" + ",".join(f"\n{json.dumps(id)}: {json.dumps(model)}" for id, model in models.items()) + "\n}"


def find_entries(route, table):
    litellm_providers, prefix, _ = ROUTES[route]
    found = {}
    for key, entry in table.items():
        id = key.removeprefix(prefix)
        if (
            entry.get("litellm_provider") in litellm_providers
            and entry.get("mode") in ("chat", "responses")
            and entry.get("supports_function_calling")
            and not NOT_FOR_AGENTS.search(id)
            and (route == "groq" or "/" not in id)
        ):
            # An Azure entry omits flags that OpenAI's entry for the same model has.
            flags = {name: value for name, value in table.get(id, {}).items() if name.startswith("supports_")}
            found[id] = (flags if route == "azure" else found.get(id, {})) | entry
    return found


def describe(route, id, entry):
    priced = find_priced_model(ROUTES[route][2], id)
    inputs = {"text": True, "image": entry.get("supports_vision"), "audio": entry.get("supports_audio_input")}
    lacks = []
    if entry.get("supports_sampling_params") is False:
        lacks += ["temperature", "top_p"]
    if entry.get("supports_native_structured_output", entry.get("supports_response_schema")) is False:
        lacks.append("schema")
    if route == "bedrock" and not entry.get("supports_prompt_caching"):
        lacks.append("cache")
    compat = ({"lacks": lacks} if lacks else {}) | ({"json_with_tools": False} if id.startswith("gemini-2") else {})
    model = {
        "name": priced and priced.name,
        "inputs": [kind for kind, taken in inputs.items() if taken or kind in entry.get("supported_modalities", ())],
        "context_window": entry.get("max_input_tokens"),
        "max_tokens": entry.get("max_output_tokens"),
        "thinking": thinking_levels(route, id, entry) if entry.get("supports_reasoning") else [],
        "cost": (priced and genai_prices_cost(priced)) or litellm_cost(entry),
        "compat": compat or None,
    }
    if model["cost"] and (search := search_price(priced, entry)) is not None:
        model["cost"]["search"] = search
    known = {name: value for name, value in model.items() if value is not None}
    return Model.model_validate(known).model_dump(exclude_defaults=True)


def thinking_levels(route, id, entry):
    """Return the model's levels, or None if the table says only that the model reasons."""

    def has(level, default=False):
        return entry.get(f"supports_{'none' if level == 'off' else level}_reasoning_effort", default)

    if "reasoning_effort_levels" in entry:
        return ["off" if level == "none" else level for level in entry["reasoning_effort_levels"]]
    if "claude" in id:
        off = {} if entry.get("thinking_always_on") else {"off": False}
        if not entry.get("supports_adaptive_thinking"):
            return off | BUDGETS
        return [*off, *(level for level in EFFORTS if has(level, level in ("low", "medium", "high")))]
    if id.startswith("gemini-2.5"):  # These models take a budget, and Pro cannot turn thinking off.
        return ({} if "-pro" in id else {"off": False}) | BUDGETS
    if id.startswith("gemini"):
        usual = {"minimal": "flash" in id, "low": True, "medium": True, "high": True, "xhigh": False}
        return [level for level, default in usual.items() if has(level, default)]
    if route in ("openai", "azure") or "gpt" in id:
        levels = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
        return [level for level in levels if has(level, level in ("low", "medium", "high"))]
    return None


def find_priced_model(provider_id, id):
    """Return the model if genai-prices names it exactly. Its patterns could give a new model an old model's price."""
    undated = re.sub(r"-(20\d\d-?\d\d-?\d\d|latest)$", "", id)
    provider = next((each for each in providers if each.id == provider_id), None)
    found = provider and provider.find_model(id)
    return found if found and found.id in (id, undated) else None


def genai_prices_cost(model):
    """Return the model's cost. If the price depends on the hour, use the highest price of the coming week."""
    start = datetime.combine(TODAY, time(), UTC)
    hours = range(7 * 24 if is_hourly(model) else 1)
    costs = []
    for prices in (model.get_prices(start + timedelta(hours=hour)) for hour in hours):
        rates = {ours: getattr(prices, theirs, None) for ours, (theirs, _) in RATES.items()}
        steps = {
            ours: {0: getattr(rate, "base", rate)} | {tier.start: tier.price for tier in getattr(rate, "tiers", ())}
            for ours, rate in rates.items()
            if rate is not None
        }
        costs.append(cost_of(steps))
    return max(filter(None, costs), key=lambda cost: cost["input"], default=None)


def search_price(priced, entry):
    if priced and (thousand := getattr(priced.get_prices(datetime.now(UTC)), "web_searches_kcount", None)):
        return float(thousand / 1000)
    return entry.get("search_context_cost_per_query", {}).get("search_context_size_medium")


def is_hourly(model):
    conditions = model.prices if isinstance(model.prices, list) else []
    return any(hasattr(each.constraint, "start_time") for each in conditions)


def litellm_cost(entry):
    steps = {}
    for ours, (_, theirs) in RATES.items():
        for tier in entry.get("tiered_pricing") or [entry]:
            if theirs in tier:
                steps.setdefault(ours, {})[int(tier.get("range", [0])[0])] = tier[theirs] * 1e6
        for key, price in entry.items():
            if above := re.fullmatch(rf"{theirs}_above_(\d+)k_tokens", key):
                steps.setdefault(ours, {})[int(above[1]) * 1000] = price * 1e6
    return cost_of(steps)


def cost_of(steps):
    """Build a cost with tiers. `steps` maps each rate to its prices, by the prompt size above which each applies."""

    def rates(above):
        reached = {name: [start for start in prices if start <= above] for name, prices in steps.items()}
        return {name: round(float(steps[name][max(starts)]), 6) for name, starts in reached.items() if starts}

    if not {"input", "output"} <= rates(0).keys():
        return None
    starts = sorted({start for prices in steps.values() for start in prices} - {0})
    return rates(0) | {"tiers": [{"above": start} | rates(start) for start in starts]}


if __name__ == "__main__":
    main()
