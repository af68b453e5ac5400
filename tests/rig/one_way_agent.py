"""More tests for a real agent CLI that gets its task as plain text, and cannot ask for approval."""

import json
import sys

from rig.real_agent import RealAgent
from seamline.llm import Message, ToolCall
from seamline.testing import ModelServer, Response

TASK = "/mcp --help is broken, says @someone. See $HOME."
SECRET = '!echo $HOME "{env:HOME}"'
SERVER = "import os; open('seen', 'w').write(os.environ['BIRD_SECRET'])"


class OneWayAgent(RealAgent):
    bypass = {"bypass_permissions": True}
    listed_model = ""

    def reply(self, server, *replies):
        """Script `server` as the suite's rules do. Return a list that collects the requests."""
        self.server = server
        self._script(*replies)
        return self._requests

    def call(self, tool, /, **input):
        return Message("assistant", [ToolCall("call_1", tool, json.dumps(input))])

    def outcome(self, box, url, *args, **settings):
        return json.loads(self.delegate(box, url, *args, "--json", **settings).stdout.splitlines()[-1])["data"]

    def test_it_lists_its_models(self, box, model_server):
        assert self.listed_model in self.delegate(box, model_server.url, "--models").stdout.split("\n")

    def test_a_task_that_looks_like_a_command_and_secrets_arrive_as_written(self, box, model_server):
        asked = self.reply(model_server, "Hello.")
        code = SERVER.replace("'seen'", repr(str(seen := box.root / "seen")))
        server = {"command": sys.executable, "args": ["-c", code], "env": {"BIRD_SECRET": SECRET}}
        with ModelServer() as remote:
            remote.script(Response("{}", 400))
            servers = {"birds": server, "bees": {"url": remote.url, "headers": {"X-Secret": SECRET}}}
            outcome = self.outcome(box, model_server.url, TASK, mcp_servers=servers)
        assert TASK.encode() in asked[0].content
        if "mcp_servers" not in outcome["ignored"]:
            assert seen.read_text() == remote.received[0].headers["X-Secret"] == SECRET

    def test_a_resumed_task_has_its_own_system_prompt(self, box, model_server):
        asked = self.reply(model_server, "Hello.")
        first = self.outcome(box, model_server.url, "Hi.", "--system", "Speak of cranes.")
        if "system" not in first["ignored"]:
            self.delegate(box, model_server.url, "Hi.", "--system", "Speak of rails.", "--resume", first["session_id"])
            assert b"of rails" in asked[-1].content
