"""Helpers that start `fake_mcp_server.py` from a profile, and read its log."""

import json
import sys
from pathlib import Path

from rig.agent import patch, plugin

FAKE_SERVER = Path(__file__).with_name("fake_mcp_server.py")
SDK_SERVER = Path(__file__).with_name("sdk_mcp_server.py")


def fake_server(quirks=None, **settings):
    """Return the settings of a fake server with these quirks."""
    return {"command": sys.executable, "args": ["-I", "-S", str(FAKE_SERVER), json.dumps(quirks or {})], **settings}


def prompt_server(*pages, **quirks):
    """Return the settings of a fake server with these pages of prompts. A prompt says its arguments, as JSON."""
    return fake_server({"capabilities": {"prompts": {}}, "prompts": pages, **quirks})


def sdk_server(**settings):
    return {"command": sys.executable, "args": ["-I", str(SDK_SERVER)], **settings}


class Person:
    """A `user` provider. An answer is text, None, or an async function of the session and the question."""

    def __init__(self, *answers):
        self.answers, self.questions = list(answers), []
        provider = plugin(lambda ctx: ctx.user.register(["person"], self), "user")
        self.keywords = {"set": "user.disabled=true", "plugins": [provider]}

    async def ask(self, session, question):
        self.questions.append(question)
        answer = self.answers.pop(0)
        return await answer(session, question) if callable(answer) else answer


def tool(name, schema=None):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object"} if schema is None else schema}


def with_servers(**servers):
    return patch(json.dumps({"plugins": [{"name": "mcp-client", "config": {"servers": servers}}]}), "mcp.yaml")


def server_log():
    return Path("server.log").read_text().splitlines() if Path("server.log").exists() else []


def server_pids():
    return [int(line.removeprefix("pid ")) for line in server_log() if line.startswith("pid ")]
