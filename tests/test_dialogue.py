import pytest

from rig.agent import plugin
from seamline import Harness
from seamline.dialogue import INJECT, usable_models


@pytest.fixture
async def ctx():
    """That of a face."""
    given = []
    async with Harness("chat", plugins=[plugin(given.append, *INJECT)]):
        yield given[0]


async def test_models_are_usable_while_their_routes_key_can_be_read(ctx, box, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "any")
    routes = {name.partition("/")[0] for name in usable_models(ctx)}
    assert "openai" in routes and not routes & {"anthropic", "azure"}
    box.write("../home/.seamline/auth.json", "{").chmod(0o600)
    assert "openai/gpt-5.4" not in usable_models(ctx)
