import pytest

from rig.agent import plugin
from seamline import Harness, SeamlineError
from seamline.dialogue import INJECT, Dialogue, usable_models
from seamline.llm import Model


@pytest.fixture
async def ctx():
    """A face's context. Only the route `anthropic` lists the model `heron`."""
    given = []

    def face(ctx):
        ctx.llm.add_models({"anthropic/heron": Model()})
        given.append(ctx)

    async with Harness("chat", plugins=[plugin(face, *INJECT)]):
        yield given[0]


async def test_models_are_usable_while_their_routes_key_can_be_read(ctx, box, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "any")
    routes = {name.partition("/")[0] for name in usable_models(ctx)}
    assert "openai" in routes and not routes & {"anthropic", "azure"}
    box.write("../home/.seamline/auth.json", "{").chmod(0o600)
    assert "openai/gpt-5.4" not in usable_models(ctx)


async def test_a_name_that_only_an_unusable_route_lists_is_refused_with_the_workaround(ctx, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "any")
    async with ctx.sessions.open(stored=False) as session:
        dialogue = Dialogue(ctx, session)
        with pytest.raises(SeamlineError, match=r'(?s)anthropic/heron cannot be used.*No other route lists "heron"'):
            dialogue.choose_model("heron")
        dialogue.choose_model("openai/heron")
    assert dialogue.model == "openai/heron"


async def test_the_status_has_the_window_that_was_learnt_for_the_sessions_model(ctx):
    async with ctx.sessions.open(stored=False) as session:
        dialogue = Dialogue(ctx, session)
        session.append("model/window", {"format": 1, "model": "ollama/small", "tokens": 4096, "source": "server"})
        dialogue.choose_model("ollama/small")
        assert dialogue.status().window == 4096
        dialogue.choose_model("ollama/other")
        assert dialogue.status().window is None
