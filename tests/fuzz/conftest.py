import json
import os
from unittest import mock

import pytest

from rig.box import Box
from rig.protocols import EVENTS
from rig.server import Model, fails
from rig.web import WebServer


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server whose model is the mock. Its other routes, such as `my-google`, lead to a fake that answers 429."""
    box = Box(tmp_path_factory.mktemp("served"))
    with Model() as model:
        model.script(fails(429, "Slow down."))
        rows = [{"id": protocol, "disabled": True} for protocol in EVENTS if protocol != "bedrock"]
        for protocol in EVENTS:
            route = {"base_url": model.url, "api_key": "k"} | ({"region": "us-east-1"} if protocol == "bedrock" else {})
            rows.append({"id": f"my-{protocol}", "name": protocol, "config": {"routes": {f"my-{protocol}": route}}})
        patch = box.write("routes.json", json.dumps({"plugins": rows}))
        with mock.patch.dict(os.environ, box.env, clear=True):  # The `box` fixture has not cleaned it yet.
            served = WebServer(box, "--patch", "mock", "--patch", patch, "--retries", "0")
        with served:
            yield served
