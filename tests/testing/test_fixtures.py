import os

import pytest

from seamline.testing import Response, ScriptedModel, calls


@pytest.fixture
def _with_a_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "costs-money")


@pytest.mark.usefixtures("_with_a_key")
async def test_the_harness_has_a_home_of_its_own_and_no_key(harness, workspace, box):
    model = ScriptedModel(calls("write", path="a.txt", content="x"), "Done.")
    async with harness(model) as agent:
        assert (await agent.run("go")).text == "Done."
    assert (workspace / "a.txt").read_text() == "x" and "OPENAI_API_KEY" not in os.environ and not box.logs()


async def test_the_model_server_takes_text_calls_responses_and_functions(harness, model_server):
    busy = Response('{"error": "busy"}', 429, {"retry-after": "0"})
    model_server.script(busy, ["Looking.", calls("glob", pattern="*")], lambda got: got.json["messages"][-1]["content"])
    async with harness(base_url=model_server.url, model="m") as agent:
        assert (await agent.run("go")).text == "No matches."
    assert [request.path for request in model_server.received] == ["/v1/chat/completions"] * 3
