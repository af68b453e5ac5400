import json

from rig.protocols import Thought, Use, responses
from rig.real_agent import RealAgent
from seamline.testing import events

CONFIG = """
model = "usual-model"
model_provider = "lab"
analytics.enabled = false

[model_providers.lab]
name = "lab"
base_url = "{url}"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


def response(parts, **more):
    """Encode a reply with the fields that Codex needs, but Seamline's own reader does not."""
    sent = list(responses(parts, **more))
    for event in sent:
        event["summary_index"] = 0
        if (item := event.get("item", {})).get("type") == "message":
            item["role"] = "assistant"
            item.pop("phase", None)
        if event["type"] == "response.output_item.added" and "content" in item:
            event["item"] = item | {"content": []}
    usage = sent[-1]["response"]["usage"]
    usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
    return events({"type": "response.created", "response": {"id": "resp_1"}}, *sent)


class TestCodex(RealAgent):
    plugin, program, shell_tool = "agent-cli-codex", "codex", "exec_command"

    def config_for(self, url, home):
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(CONFIG.format(url=url))
        return {"env": {"OPENAI_API_KEY": "dummy"}}

    def shell_input(self, command):
        return {"cmd": command, "yield_time_ms": 30_000}

    def encode(self, reply):
        parts = [getattr(it, "text", None) or Use(it.id, it.name, it.arguments) for it in reply.message.content]
        return response(parts, usage=reply.usage)

    def test_it_lists_its_models(self, box, model_server):
        assert "gpt-" in self.delegate(box, model_server.url, "--models").stdout

    def test_a_command_or_a_patch_needs_a_rule_or_the_bypass(self, box, model_server):
        patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new.txt\n+egret\n*** End Patch\nEOF"
        for command, flags, settings, is_written in [
            ("touch new.txt", ["--set", "approvals.allow.command=[touch]"], {}, True),
            ("touch new.txt", [], {"bypass_permissions": True}, True),
            (patch, [], {}, False),
            (patch, ["--set", "approvals.allow.write=[new.*]"], {}, True),
        ]:
            model_server.script(
                response([Use("call_1", "exec_command", json.dumps({"cmd": command}))]), response(["Done."])
            )
            ran = self.delegate(box, model_server.url, "Write it.", *flags, **settings)
            assert (box.work / "new.txt").exists() == is_written == ("were refused" not in ran.stderr), ran.stderr
            assert (box.home / ".codex/config.toml").read_text() == CONFIG.format(url=model_server.url)
            (box.work / "new.txt").unlink(missing_ok=True)

    def test_its_thinking_is_seen_and_its_thread_is_named(self, box, model_server):
        model_server.script(response([Thought("Pondering."), "Done."]))
        ran = self.delegate(box, model_server.url, "Think.", "--json", "--thread-name", "Of herons")
        assert '"reasoning-delta","index":null,"text":"Pondering."' in ran.stdout
        assert "Of herons" in (box.home / ".codex/session_index.jsonl").read_text()

    def test_its_retries_are_shown_and_a_timeout_gives_their_cause(self, box, model_server):
        model_server.__exit__()
        ran = self.delegate(box, model_server.url, "Hi.", "--timeout", "15", status=1)
        assert "Raise its timeout" not in ran.stderr and "onnect" in ran.stderr.splitlines()[-1]

    def test_a_server_that_does_not_start_is_reported(self, box, model_server):
        model_server.script(response(["Done."]))
        assert "did not start" in self.delegate(box, model_server.url, "Hi.", "--mcp", "birds=false").stderr
