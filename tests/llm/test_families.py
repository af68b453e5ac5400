"""A model that is newer than the catalog inherits from its nearest older relative."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dump_config, llm_of, run
from rig.protocols import reply
from rig.vendors import VENDORS
from seamline.llm import Request
from seamline.llm.catalog import shipped_routes
from seamline.llm.families import nearest_relative

KNOWN = """
    claude-3-5-sonnet-20241022 claude-sonnet-4-5 claude-opus-4-5 claude-opus-5 claude-opus-5-6 claude-haiku-4-5
    gpt-35-turbo gpt-4.1
    gpt-4o gpt-4o-2024-05-13 gpt-4o-2024-11-20 gpt-5.4-mini gpt-5.6 gpt-6.3-astra gpt-oss-120b o3 o4-mini
    gemini-flash-latest gemini-3.8-flash gemini-3.5-flash-lite gemini-3.1-pro-preview gemma-4-31b-it
    grok-4.20 grok-4.7 qwen3.8-max qwen-plus deepseek.v3.2 us.amazon.nova-2-lite-v1:0 eu.amazon.nova-2-lite-v1:0
    accounts/fireworks/models/glm-5p3
"""
ARN = "arn:aws:bedrock:us-east-1:123456789012"


@pytest.mark.parametrize(
    ("id", "relative"),
    [
        ("claude-opus-5-10", "claude-opus-5-6"),
        ("claude-opus-5-2", "claude-opus-5"),
        ("claude-haiku-6", "claude-haiku-4-5"),
        ("claude-opus-5.6-fast", "claude-opus-5-6"),
        ("claude-opus-latest", "claude-opus-5-6"),
        ("claude-ballad-6", "claude-opus-5-6"),
        ("claude-sonnet-4@20250514", None),
        ("claude-opus-4-1", None),
        ("claude-instant-4", None),
        ("claude-x", None),
        ("gpt-7", "gpt-6.3-astra"),
        ("gpt-7-mini", "gpt-5.4-mini"),
        ("gpt-5.6-prod", "gpt-5.6"),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-05-13"),
        ("gpt-oss-20b", None),
        ("gpt-41", "gpt-4.1"),
        ("gpt56-prod", "gpt-5.6"),
        ("my-gpt-7", None),
        ("o5-mini", "o4-mini"),
        ("gemini-4-flash-lite-preview-06-2027", "gemini-3.5-flash-lite"),
        ("gemini-5-pro", "gemini-3.1-pro-preview"),
        ("gemini-2.0-flash", None),
        ("gemma-5-31b-it", "gemma-4-31b-it"),
        ("grok-5", "grok-4.7"),
        ("qwen-plus-2027-01-01", "qwen-plus"),
        ("qwen4:8b", None),
        ("us.deepseek.v4", "deepseek.v3.2"),
        ("eu.amazon.nova-3-lite-v1:0", "eu.amazon.nova-2-lite-v1:0"),
        ("accounts/fireworks/models/glm-5p4", "accounts/fireworks/models/glm-5p3"),
        (f"{ARN}:application-inference-profile/o9", None),
    ],
)
def test_the_nearest_relative(id, relative):
    assert nearest_relative(id, KNOWN.split()) == relative


models = st.tuples(st.sampled_from(["opus", "sonnet", "haiku"]), st.integers(1, 12), st.integers(1, 12))
FORMS = [
    "claude-{}-{}-{}",
    "claude-{}-{}-{}-20270301",
    "claude-{}-{}-{}@20270301",
    "anthropic/claude-{}-{}.{}",
    "us-gov.anthropic.claude-{}-{}-{}-v1",
    "global.anthropic.claude-{}-{}-{}-20270301-v2:0",
    "Claude-{}-{}.{}-2027-03-01",
]


@given(st.lists(models, min_size=1, unique=True), models, st.sampled_from(FORMS), st.sampled_from(FORMS))
def test_in_every_form_the_relative_is_the_latest_of_the_family_that_is_not_later(known, new, form, known_form):
    ids = {known_form.format(*each): each for each in known}
    found = nearest_relative(form.format(*new), ids)
    assert found == nearest_relative(form.format(*new), reversed(ids))
    assert found is None or ids[found][1:] <= new[1:]
    family = [each for each in known if each[0] == new[0]]
    older = max((each for each in family if each <= new), default=None)
    if older and (older == max(family) or older[1] == new[1]):
        assert ids[found] == older


@given(st.text() | st.text("claude-opus.gpt0123456789/:@vbp"))
def test_any_text_has_a_known_relative_or_none(id):
    assert nearest_relative(id, KNOWN.split()) in (None, *KNOWN.split())


@given(st.sampled_from(KNOWN.split()), st.sampled_from(["-7b", ":8b", "-0.5B-instruct", "-8x7b", "-8k"]))
def test_a_model_of_another_size_is_no_relative(id, size):
    assert nearest_relative(id + size, KNOWN.split()) is None


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/claude-opus-19",
        "vertex/claude-opus-19@20300101",
        "vertex/gemini-19-flash",
        "bedrock/eu.anthropic.claude-opus-19-20300101-v1:0",
        f"bedrock/{ARN}:inference-profile/us.anthropic.claude-opus-19",
        "openai/gpt-19-astra",
        "openai-chat/gpt-19-astra",
        "azure/gpt-19-astra",
        "google/gemini-19-flash",
        "xai/grok-19",
        "zai/glm-19",
        "together/zai-org/GLM-19",
    ],
)
def test_a_newer_model_has_its_relatives_facts_but_no_price(name):
    llm = llm_of(patch=["vertex", "bedrock"])
    model = llm.model(*name.split("/", 1))
    relative = llm.model(*model.inherited["max_tokens"].split("/", 1))
    for field in ("context_window", "max_tokens", "thinking"):
        assert getattr(model, field) == getattr(relative, field) is not None
    assert model.compat.items() >= relative.compat.items()
    assert relative.cost and not relative.inherited and (model.cost, model.name) == (None, None)


@pytest.mark.parametrize("name", ["zai/glm-4.6v", "deepseek/deepseek-v19-pro", "mistral/mistral-large-3001"])
def test_a_newer_model_may_see_and_think_though_its_relative_cannot(name):
    llm = llm_of()
    offered = llm.capabilities(*name.split("/"))
    assert llm.model(*name.split("/")).inherited and offered.images and "high" in offered.thinking


def test_no_shipped_model_inherits_and_an_arn_is_the_model_that_it_names():
    llm = llm_of(patch=["vertex", "bedrock"])
    assert not any(llm.model(route, id).inherited for route in shipped_routes() for id in llm.models(route))
    id = "us.anthropic.claude-opus-5"
    assert llm.model("bedrock", f"{ARN}:inference-profile/{id}") == llm.model("bedrock", id)


def test_a_gateway_gets_the_makers_limits_and_keeps_its_own_dialect():
    model = llm_of().model("openrouter", "anthropic/claude-opus-19.1")
    assert model.inherited.keys() == {"context_window", "max_tokens"}
    assert (model.thinking, model.compat, model.cost) == (None, {"cache": "marks"}, None)


@pytest.mark.parametrize("route", ["ollama", "vllm", "llama-cpp", "lmstudio", "litellm", "adhoc", "qwen"])
def test_a_local_model_with_a_lookalike_name_has_no_window(route):
    local = [f"openai-chat.routes.{name}.base_url=http://localhost:1/v1" for name in ("adhoc", "qwen")]
    llm = llm_of(set=[*local, "openai-chat.routes.ollama.models={qwen18-max: {context_window: 9}}"])
    for id in ("qwen19-max", "claude-opus-19", "anthropic/claude-opus-19", "gpt-19"):
        assert llm.model(route, id).context_window is None


def test_what_is_known_wins_over_what_is_inherited():
    llm = llm_of(set="anthropic.routes.anthropic.models={claude-opus-19: {max_tokens: 5, cost: {input: 1, output: 2}}}")
    model = llm.model("anthropic", "claude-opus-19")
    assert (model.max_tokens, model.cost.output) == (5, 2)
    assert "context_window" in model.inherited and "max_tokens" not in model.inherited


async def test_a_newer_claude_is_asked_for_a_full_reply_at_an_unknown_cost(model):
    model.script(reply("anthropic", "ok"))
    keywords = VENDORS["anthropic"]._replace(id="claude-opus-19").keywords(model, catalog="anthropic")
    result = await run(thinking="xhigh", **keywords)
    assert (model.requests[0]["max_tokens"], model.requests[0]["output_config"]) == (32_000, {"effort": "xhigh"})
    assert result.usage.total and result.usage.cost is None
    assert llm_of().estimate_usage(Request(route="anthropic", model="claude-opus-19")).cost is None


def test_the_dump_and_the_list_say_what_is_inherited(box):
    name = "anthropic/claude-opus-19"
    assert "inherits" not in dump_config()
    assert f"{name} is not in the shipped catalog, so it inherits context_window" in dump_config(model=name)
    row, note = box.run("models", name).stdout.splitlines()[1:]
    assert [cell[0] for cell in row.split()[1:6]] == list("~~??~") and "from anthropic/claude-opus-" in note
    assert json.loads(box.run("models", name, "--json").stdout)["inherited"]["thinking"] in note
