import json
import os
from unittest import mock

import pytest

from rig.box import Box
from rig.messages import Api
from rig.server import Model, says

ROUTES = {
    "openai-chat": {
        "models": {
            "plain": {"thinking": [], "max_tokens": 1000, "inputs": ["text"]},
            "deep": {"thinking": ["low", "high"]},
            "fixed": {"compat": {"lacks": ["temperature"]}},
            "echoing": {"compat": {"reasoning_field": "reasoning_content"}},
        }
    },
    "openai-responses": {},
    "anthropic": {"models": {"deep": {"thinking": ["low", "high"]}, "budgeted": {"thinking": {"high": 16384}}}},
    "google": {},
    "bedrock": {"region": "us-east-1"},
}


@pytest.fixture(scope="session")
def model():
    with Model() as server:
        yield server


@pytest.fixture(autouse=True)
def _fresh_script(model):
    model.script(says("Hello"))
    model.hung_up.clear()


@pytest.fixture(scope="session")
def api(model, tmp_path_factory):
    """One server for all these tests. Each protocol has a route, such as `my-google`."""
    box = Box(tmp_path_factory.mktemp("messages"))
    box.write("AGENTS.md", "Speak only of herons.")
    route = {"base_url": model.url, "api_key": "the-routes-key"}
    rows = [{"name": name, "config": {"routes": {f"my-{name}": route | more}}} for name, more in ROUTES.items()]
    rows.append({"id": "messages-api", "config": {"ping_after": 0.05}})
    rows.append({"id": "agent-loop", "config": {"temperature": 0.3, "thinking": "low", "stop": ["END"]}})
    patch = box.write("routes.json", json.dumps({"plugins": rows}))
    with mock.patch.dict(os.environ, box.env, clear=True):  # No test's own clean environment is there yet.
        served = Api(box, "--patch", patch, "--api-key", "the-typed-key", *model.flags)
    with served:
        yield served
    assert not box.logs()
