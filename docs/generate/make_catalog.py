"""Writes the shipped model catalog. Run it with `make catalog`.

The models, with their limits, inputs and thinking levels, come from LiteLLM's model table. Prices come from
genai-prices, or from LiteLLM if genai-prices has none. Both sources are under the MIT licence.
"""

import json
import re
from datetime import date
from importlib import metadata

from genai_prices.data import providers

from catalog_facts import EXTRA_ENTRIES, FILE_KEYS, PATTERNS, corrected
from catalog_prices import find_cost
from seamline.llm import Model
from seamline.llm.catalog import FORMAT, SHIPPED
from seamline.llm.families import parse_name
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
    "qwen-cn": (["qwen_ai_platform"], "qwen_ai_platform/", None),
    "kimi": (["moonshot"], "moonshot/", "moonshotai"),
    "groq": (["groq"], "groq/", "groq"),
    "mistral": (["mistral"], "mistral/", "mistral"),
    "xai": (["xai"], "xai/", "x-ai"),
    "together": (["together_ai"], "together_ai/", "together"),
    "fireworks": (["fireworks_ai"], "fireworks_ai/", None),
    "zai": (["zai"], "zai/", "zai"),
    "zhipu": (["bigmodel"], "bigmodel/", None),  # genai-prices has only Zhipu's cheapest tier.
    "qianfan": ([], "", None),
}
ID_FORMS = {"groq": ".*", "together": ".+/.+", "fireworks": "accounts/.+"}  # Elsewhere, an id has no slash.
NOT_FOR_AGENTS = re.compile(r"^ft:|@default|tts|realtime|search|computer-use|robotics|live|image|guard|-exp|gemma-2")
# The few models of Bedrock that have a profile, and that some regions also serve by the bare id.
ON_DEMAND = re.compile(r"amazon\.nova-(micro|lite|pro)-|deepseek\.")
TODAY = date.today()


def main():
    litellm = metadata.distribution("litellm")  # Not imported, since that would fetch from the network.
    table = json.loads(litellm.locate_file("litellm/model_prices_and_context_window_backup.json").read_bytes())
    sources = [f"{name} {metadata.version(name)}" for name in ("genai-prices", "litellm")]
    for route, parts in build(table).items():
        head = json.dumps({"format": FORMAT, "date": str(TODAY), "sources": sources} | FILE_KEYS.get(route, {}))
        body = ", ".join(f'"{part}": {format_models(models)}' for part, models in parts.items())
        (SHIPPED / f"{route}.json").write_text(f"{head[:-1]}, {body}}}\n")
        print(f"{route}: {len(parts['models'])} entries, and {len(parts['unlisted'])} unlisted")


def format_models(models):
    return "{" + ",".join(f"\n{json.dumps(id)}: {json.dumps(model)}" for id, model in models.items()) + "\n}"


def build(table):
    """Return the listed and the unlisted entries of each route."""
    found = {route: find_entries(route, table) for route in ROUTES}
    # Zhipu and Alibaba serve the same models in two regions, at different prices.
    limits = {id: without_prices(entry) for id, entry in found["zai"].items() if find_priced_model("zhipuai", id)}
    found["zhipu"] = found["zhipu"] | {id: entry | found["zhipu"].get(id, {}) for id, entry in limits.items()}
    for id, entry in found["qwen-cn"].items():
        entry.setdefault("deprecation_date", found["qwen"].get(id, {}).get("deprecation_date"))
    # Responses accepts no audio, so the models that are made for audio are listed under openai-chat.
    found["openai-chat"] = {id: found["openai"].pop(id) for id in list(found["openai"]) if "audio" in id}
    files = {route: {"models": dict(PATTERNS.get(route, {})), "unlisted": {}} for route in found | PATTERNS}
    for route, entries in found.items():
        for id in sorted(entries):
            target = alias_target(id, entries)
            model = describe(route.removesuffix("-chat"), target, entries[target])
            if target != id:
                model.pop("name", None)
            is_listed = is_callable(route, id, entries) and not is_retired(id, entries)
            files[route]["models" if is_listed else "unlisted"][id] = model
    return files


def find_entries(route, table):
    litellm_providers, prefix, _ = ROUTES[route]
    found = dict(EXTRA_ENTRIES.get(route, {}))
    for key, entry in table.items():
        id = key.removeprefix(prefix)
        if (
            entry.get("litellm_provider") in litellm_providers
            and entry.get("mode") in ("chat", "responses")
            and entry.get("supports_function_calling")
            and not NOT_FOR_AGENTS.search(id)
            and re.fullmatch(ID_FORMS.get(route, "[^/]+"), id)
        ):
            # An Azure entry omits flags that OpenAI's entry for the same model has.
            flags = {name: value for name, value in table.get(id, {}).items() if name.startswith("supports_")}
            found[id] = corrected(route, id, (flags if route == "azure" else found.get(id, {})) | entry)
    return found


def without_prices(entry):
    return {name: value for name, value in entry.items() if not re.search("cost|pricing", name)}


def is_retired(id, entries):
    """Whether the model's date has passed. A model with no date went no later than the model that replaced it."""

    def has_gone(entry):
        return (entry.get("deprecation_date") or "9999") <= str(TODAY)

    name = parse_name(id)
    if entries[id].get("deprecation_date") or not name.version or "latest" in id:
        return has_gone(entries[id])
    gone = [parse_name(other) for other, entry in entries.items() if has_gone(entry) and "preview" not in other]
    versions = [other.version for other in gone if other.family == name.family]
    return any(version > name.version or (version == name.version and "preview" in id) for version in versions)


def is_callable(route, id, entries):
    entry = entries[id]
    if route == "bedrock":  # A model that has an inference profile is served only through the profile.
        has_profile = any(f"{place}.{id}" in entries for place in ("us", "global"))
        return not (id.startswith("anthropic.") or (has_profile and not ON_DEMAND.match(id)))
    if route == "deepseek":  # The table also has names of open weights, which are not on DeepSeek's page of prices.
        return "source" in entry
    return route in ("openai", "azure") or entry.get("mode") != "responses"


def alias_target(id, entries):
    """Return the newest model of the alias's family that has the alias's prices and limits, or else `id`.

    The sources keep a model's own entry current, but not that of an alias such as `gemini-flash-latest`.
    """

    def figures(entry):
        keys = "input_cost_per_token", "output_cost_per_token", "max_input_tokens", "max_output_tokens"
        return [entry.get(key) for key in keys]

    if not id.endswith("-latest") or (alias := parse_name(id)).version or None in figures(entries[id]):
        return id
    names = {other: parse_name(other) for other in entries if figures(entries[other]) == figures(entries[id])}
    versions = {other: name.version for other, name in names.items() if name.family == alias.family and name.version}
    return max(sorted(versions), key=versions.get, default=id)


def describe(route, id, entry):
    priced = find_priced_model(ROUTES[route][2], id)
    inputs = {"text": True, "image": entry.get("supports_vision"), "audio": entry.get("supports_audio_input")}
    thinking = thinking_levels(route, id, entry) if entry.get("supports_reasoning") else []
    takes_more_images = route == "anthropic" and entry.get("max_input_tokens", 0) > 200_000
    model = {
        "name": priced and priced.name,
        "inputs": [kind for kind, taken in inputs.items() if taken or kind in entry.get("supported_modalities", ())],
        "image_limits": PATTERNS[route]["*"]["image_limits"] | {"count": 600} if takes_more_images else None,
        "context_window": entry.get("max_input_tokens"),
        "max_tokens": entry.get("max_output_tokens"),
        "thinking": thinking,
        "cost": find_cost(priced, entry, TODAY),
        "compat": compat_flags(route, id, entry, thinking),
    }
    known = {name: value for name, value in model.items() if value is not None}
    return Model.model_validate(known).model_dump(mode="json", exclude_defaults=True)


def compat_flags(route, id, entry, thinking):
    lacks = []
    if entry.get("supports_sampling_params") is False:
        lacks += ["temperature", "top_p"]
    has_schema = entry.get("supports_response_schema", route not in ("zai", "zhipu"))
    if entry.get("supports_native_structured_output", has_schema) is False:
        lacks.append("schema")
    if route == "bedrock" and not entry.get("supports_prompt_caching"):
        lacks.append("cache")
    flags = {"lacks": lacks} if lacks else {}
    if id.startswith("gemini-2"):
        flags["json_with_tools"] = False
    if route in ("together", "fireworks") and entry.get("supports_reasoning"):
        flags["reasoning_field"] = "reasoning_content"
    if route == "together" and isinstance(thinking, dict):  # Together's switch is not in the field of its efforts.
        flags["thinking"] = "reasoning"
    return flags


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
    return {"off": False, "high": True} if route == "together" else None


def find_priced_model(provider_id, id):
    """Return the model if genai-prices names it exactly. Its patterns could give a new model an old model's price."""
    undated = re.sub(r"-(20\d\d-?\d\d-?\d\d|latest)$", "", id)
    provider = next((each for each in providers if each.id == provider_id), None)
    found = provider and provider.find_model(id.lower())
    return found if found and found.id.lower() in (id.lower(), undated.lower()) else None


if __name__ == "__main__":
    main()
