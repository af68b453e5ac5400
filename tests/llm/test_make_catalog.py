"""The script that writes the catalog, on a small table in LiteLLM's form."""

import runpy
import sys
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from rig.box import CHECKOUT
from seamline.llm import Cost, Model

SOON = date.today() + timedelta(20)
GONE = {"deprecation_date": "2020-01-01"}


@pytest.fixture
def build(monkeypatch):
    """Return a function that makes a route's file from the entries of one provider."""
    monkeypatch.setitem(sys.modules, "genai_prices.data", SimpleNamespace(providers=[]))
    monkeypatch.syspath_prepend(CHECKOUT / "docs/generate")
    script = runpy.run_path(CHECKOUT / "docs/generate/make_catalog.py")

    def build(route, entries):
        usual = {"litellm_provider": script["ROUTES"][route][0][0], "mode": "chat", "supports_function_calling": True}
        usual |= {"input_cost_per_token": 1e-6, "output_cost_per_token": 5e-6}
        usual |= {"max_input_tokens": 900, "max_output_tokens": 90, "supports_reasoning": True}
        return script["build"]({id: usual | entry for id, entry in entries.items()})[route]

    return build


def test_it_describes_a_model(build):
    model = Model.model_validate(build("anthropic", {"claude-tern": {}})["models"]["claude-tern"])
    assert (model.setting_for("low"), model.cost) == (2048, Cost(input=1, output=5))


def test_an_alias_takes_the_levels_and_the_coming_price_of_its_model(build):
    rise = [{"effective_at": f"{SOON}T08:00:00Z", "input_cost_per_token": 2e-6}]
    entries = {
        "gemini-flash-latest": {},
        "gemini-7-flash": {},
        "gemini-8-flash": {"supports_minimal_reasoning_effort": False, "scheduled_pricing": rise},
        "gemini-9-flash": {"input_cost_per_token": 9e-6},
    }
    alias = Model.model_validate(build("google", entries)["models"]["gemini-flash-latest"])
    assert alias.levels == ["low", "medium", "high"]
    assert alias.cost == Cost(input=1, output=5, changes=[{"since": SOON, "input": 2, "output": 5}])


@pytest.mark.parametrize(
    ("route", "listed", "unlisted"),
    [
        ("openai", {"gpt-7": {"deprecation_date": str(SOON)}, "gpt-5-mini": {}}, {"gpt-6": GONE, "gpt-5": {}}),
        ("google", {"gemini-6-pro": {}}, {"gemini-7-pro-preview": GONE}),
        ("google", {}, {"gemini-7-pro": GONE, "gemini-7-pro-preview": {}}),
        ("deepseek", {"deepseek-flash": {"source": "prices"}}, {"deepseek-r1": {}}),
        ("xai", {"grok-9": {}}, {"grok-9-multi-agent": {"mode": "responses"}}),
        ("bedrock", {"us.meta.llama9": {}, "zai.glm-9": {}}, {"meta.llama9": {}, "anthropic.claude-tern-9": {}}),
        ("bedrock", {"us.amazon.nova-pro-v1:0": {}, "amazon.nova-pro-v1:0": {}}, {}),
    ],
)
def test_what_is_retired_or_cannot_be_called_is_unlisted(build, route, listed, unlisted):
    file = build(route, listed | unlisted)
    assert ({id for id in file["models"] if "*" not in id}, {*file["unlisted"]}) == ({*listed}, {*unlisted})
