import json

import pytest

from rig.protocols import USAGE, Thought, Use, anthropic, reply
from rig.real_agent import RealAgent
from rig.server import Model, calls, fails, says
from rig.web import TOKEN, WebServer
from seamline.testing import Response


def messages(parts, usage=USAGE):
    """Encode a reply with the names of events, and with the fields that Anthropic's own SDK needs."""
    start, *rest = anthropic(parts, "tool_use" if isinstance(parts[-1], Use) else "end_turn", usage)
    start["message"] |= {"id": f"msg_{id(start)}", "role": "assistant", "model": "claude-sonnet-4-6", "content": []}
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in (start, *rest))
    return Response(body, headers={"content-type": "text/event-stream"})


class TestClaudeCode(RealAgent):
    plugin, program, shell_tool = "agent-cli-claude-code", "claude", "Bash"
    model = model_on_the_wire = "claude-sonnet-4-6"

    def config_for(self, url, home):
        env = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "dummy"}
        return {"env": env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}}

    def encode(self, reply):
        blocks = reply.message.content
        return messages([getattr(it, "text", None) or Use(it.id, it.name, it.arguments) for it in blocks], reply.usage)

    def test_it_lists_its_models(self, box, model_server):
        assert "sonnet" in self.delegate(box, model_server.url, "--models").stdout

    def test_an_edit_needs_a_rule_or_the_bypass(self, box, model_server):
        write = Use("toolu_1", "Write", json.dumps({"file_path": str(box.work / "new.txt"), "content": "egret"}))
        for flags, settings, is_written in [
            ([], {}, False),
            (["--set", "approvals.allow.write=[new.*]"], {}, True),
            ([], {"bypass_permissions": True}, True),
            (["--set", "approvals.deny.write=[new.*]"], {"bypass_permissions": True}, False),
        ]:
            model_server.script(messages([write]), messages(["Done."]))
            ran = self.delegate(box, model_server.url, "Write it.", *flags, **settings)
            assert (box.work / "new.txt").exists() == is_written == ("were refused" not in ran.stderr)
            (box.work / "new.txt").unlink(missing_ok=True)

    def test_a_resumed_task_costs_only_its_own_turn(self, box, model_server):
        model_server.script(messages(["Hello."]))
        first = json.loads(
            self.delegate(box, model_server.url, "Hi.", "--json", model=self.model).stdout.splitlines()[-1]
        )["data"]
        again = self.delegate(box, model_server.url, "Hi.", "--json", "--resume", first["session_id"], model=self.model)
        assert json.loads(again.stdout.splitlines()[-1])["data"]["usage"] == first["usage"] and first["usage"]["cost"]

    def test_a_task_stays_text_and_its_thinking_is_seen(self, box, model_server):
        box.write(".env", "marzipan")
        for task in ("/cost", "Look at @.env"):
            model_server.script(messages([Thought("Pondering."), "Done."]))
            ran = self.delegate(box, model_server.url, task, "--json")
            assert task.encode() in (sent := model_server.received[-1].content) and b"marzipan" not in sent
            assert '"reasoning-delta","index":null,"text":"Pondering."' in ran.stdout

    def test_a_server_that_does_not_start_is_reported(self, box, model_server):
        model_server.script(messages(["Done."]))
        for command, said in (("false", "did not start"), ("no-such-program", "there is no program")):
            assert said in self.delegate(box, model_server.url, "Hi.", "--mcp", f"birds={command}").stderr

    @pytest.fixture
    def served(self, box):
        """An `openai-chat` model behind the Messages API, and a function that has Claude Code do a task with it."""
        with Model() as upstream, WebServer(box, *upstream.flags) as server:

            def task(*args, status=0, **variables):
                env = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": TOKEN, **variables}
                env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
                command = [*map("=".join, env.items()), "claude", "--output-format", "json", "--print", *args]
                return json.loads(box.run(*command, program="env", status=status, timeout=self.timeout).stdout)

            yield upstream, task

    @pytest.mark.parametrize("name", [None, "claude-sonnet-4-6", "adhoc/other-model"])
    def test_the_messages_api_serves_it_a_task_with_a_tool_call(self, box, served, name):
        upstream, task = served
        notes = box.write("notes.txt", "The code word is marzipan.")
        read = Use("call_1", "Read", json.dumps({"file_path": str(notes)}))
        thought = Thought("Pondering.", "U0VDUkVU")
        upstream.script(reply("openai-chat", thought, read), reply("openai-chat", thought, "It is marzipan."))
        done = task("Find the code word.", *["--model", name] * bool(name))
        assert (done["result"], done["is_error"], done["usage"]["input_tokens"]) == ("It is marzipan.", False, 20)
        assert "The code word is marzipan." in upstream.tool_result()
        sent = upstream.requests[-1]
        assert sent["model"] == ("other-model" if name == "adhoc/other-model" else "test-model")
        assert [each["role"] for each in sent["messages"]] == ["system", "user", "assistant", "tool"]
        assert sent["messages"][2]["reasoning_details"][0]["data"] == thought.signature

    def test_the_messages_api_lets_it_load_a_deferred_tool(self, served):
        upstream, task = served
        upstream.script(calls("ToolSearch", query="select:WebFetch"), says("Loaded."))
        assert task("Load it.", ENABLE_TOOL_SEARCH="true")["result"] == "Loaded."
        offered = [[tool["function"]["name"] for tool in sent["tools"]] for sent in upstream.requests]
        assert ["WebFetch" in names for names in offered] == [False, True]

    def test_it_compacts_when_the_messages_api_reports_an_overflow(self, box, served):
        upstream, task = served
        reads = [calls("Read", file_path=str(box.write(f"{name}.txt", name))) for name in ("egret", "heron", "ibis")]
        upstream.script(*reads, fails(400, "maximum context length"), says("<summary>Birds.</summary>"), says("Done."))
        assert task("Read them.")["result"] == "Done."
        assert "Birds." in json.dumps(upstream.requests[-1]["messages"])

    def test_it_is_told_that_the_messages_api_has_a_wrong_key(self, served):
        upstream, task = served
        upstream.script(fails(401, "Incorrect API key provided."))
        assert "your token is right" in task("Hi.", status=1)["result"]
        assert len(upstream.requests) == 1
