"""A route named `lab` for each model plugin, which points at the scripted server."""

import json
from typing import NamedTuple

from rig.agent import patch


class Vendor(NamedTuple):
    plugin: str
    protocol: str
    id: str = "m"
    settings: dict = {}

    def keywords(self, model, **route):
        """Return the keyword arguments for `Harness`."""
        route = {"base_url": model.url, "api_key": "k"} | self.settings | route
        rows = [{"name": self.plugin, "config": {"routes": {"lab": route}}}]
        return {"patch": patch(json.dumps({"plugins": rows})), "model": f"lab/{self.id}", "retries": 0}


VENDORS = {
    "chat": Vendor("openai-chat", "openai-chat"),
    "responses": Vendor("openai-responses", "openai-responses"),
    "anthropic": Vendor("anthropic", "anthropic"),
    "google": Vendor("google", "google"),
    "vertex-gemini": Vendor("vertex", "google", "gemini-x", {"project": "p"}),
    "vertex-claude": Vendor("vertex", "anthropic", "claude-x@1", {"project": "p"}),
    "bedrock": Vendor("bedrock", "bedrock", "us.anthropic.claude-x:0", {"region": "us-east-1"}),
}
