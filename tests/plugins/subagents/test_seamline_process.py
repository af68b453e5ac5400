"""Another Seamline process as a subagent, with only its model faked."""

import json
import os

import pytest

from rig.agent import patch
from rig.subagents import seam
from seamline import testing
from seamline.subagents import Options
from seamline.testing import Response, calls

pytestmark = [pytest.mark.long, pytest.mark.needs("bash")]


def settings(url, home):
    priced = {"default": {"context_window": 100_000, "cost": {"input": 1000, "output": 2000}}}
    route = {"base_url": url, "api_key_env": "OPENAI_API_KEY", "api_key": "unset", "models": priced}
    rows = [
        {"id": "openai-chat", "config": {"routes": {"lab": route}}},
        {"id": "agent-loop", "config": {"model": "lab/default", "retries": 0}},
    ]
    (home / "child.json").write_text(json.dumps({"plugins": rows}))
    return {"patches": [str(home / "child.json")]}


class TestSeamline(testing.SubagentsSuite):
    plugin, model = "subagent-seamline", "lab/test-model"

    def config_for(self, url, home):
        return settings(url, home)


@pytest.fixture
def parent(box, model_server, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)  # With no virtual environment on it.

    def opened(rules=(), **more):
        rows = [
            {"id": "seamline", "name": "subagent-seamline", "config": settings(model_server.url, box.home) | more},
            {"id": "approvals", "config": dict(rules)},
        ]
        return seam(patch=["skills", patch(json.dumps({"plugins": rows}), "../parent.yaml")])

    return opened


async def test_it_gets_the_model_keys_and_its_commands_meet_our_rules_and_see_none(parent, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-the-birds")
    model_server.script(calls("bash", command="env"), calls("bash", command="touch new"), "Done.")
    async with parent({"allow": {"command": ["env"]}}) as (subagents, session, _):
        outcome = await subagents.run(session, "seamline", "Look.", is_approved=True)
    assert (outcome.answer, outcome.model, outcome.refused) == ("Done.", "lab/default", ["command touch new"])
    last = model_server.received[-1]
    assert last.headers["authorization"] == "Bearer the-key-of-the-birds"
    assert b"SEAMLINE_SUBAGENT_DEPTH=1" in last.content and b"of-the-birds" not in last.content


async def test_with_the_bypass_it_asks_nothing_and_a_resumed_task_costs_only_its_own_turn(parent, model_server, box):
    async with parent(bypass_permissions=True, credentials=[]) as (subagents, session, _):
        outcomes = []
        for options in (lambda: Options(), lambda: Options(resume=outcomes[0].session_id)):
            model_server.script(calls("bash", command="echo . >> dots"), "Done.")
            outcomes.append(await subagents.run(session, "seamline", "Dot.", options(), is_approved=True))
    assert [each.usage.cost for each in outcomes] == pytest.approx([0.04, 0.04])
    assert (box.work / "dots").read_text() == ".\n.\n"


async def test_its_error_codes_are_kept_and_its_models_are_listed(parent, model_server):
    model_server.script(Response('{"error": {"message": "No birds today."}}', 500))
    async with parent() as (subagents, session, _):
        error = (await subagents.run(session, "seamline", "Hi.", is_approved=True)).error
        assert error.code == "SERVER" and "No birds today." in error.message
        assert "lab/default" in await subagents.list_models(session, "seamline")
        lost = await subagents.run(session, "seamline", "Hi.", Options(resume="nothing"), is_approved=True)
        assert lost.error.code == "NO_SESSION"


async def test_our_deny_rules_bind_it_even_with_the_bypass(parent, model_server, box):
    model_server.script(calls("write", path="uv.lock", content="x"), calls("bash", command="touch new"), "Done.")
    rules = {"deny": {"write": ["*.lock"], "command": ["touch"]}}
    async with parent(rules, bypass_permissions=True) as (subagents, session, _):
        assert (await subagents.run(session, "seamline", "Try.", is_approved=True)).answer == "Done."
    assert not list(box.work.iterdir())
