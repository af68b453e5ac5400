import json
import subprocess

import pytest

from rig.real_agent import RealAgent
from rig.skills import add_skill
from seamline.testing import calls

CONFIG = """
default_model = "usual"
default_permission_mode = "{mode}"

[providers.lab]
type = "openai"
base_url = "{url}"
api_key = "dummy"
"""
MODEL = """
[models.{alias}]
provider = "lab"
model = "{alias}-model"
max_context_size = 200000
capabilities = ["thinking", "tool_use"]
support_efforts = ["low", "medium", "high"]
"""


class Kimi(RealAgent):
    program, shell_tool, model = "kimi", "Bash", "test"
    mode = "manual"

    def config_for(self, url, home):
        (home / ".kimi-code").mkdir(exist_ok=True)
        models = MODEL.format(alias="usual") + MODEL.format(alias="test")
        (home / ".kimi-code/config.toml").write_text(CONFIG.format(url=url, mode=self.mode) + models)
        return {"env": {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"}}


class TestKimi(Kimi):
    plugin = "agent-cli-kimi"
    mode = "auto"  # Kimi must ask even in this mode.

    def test_it_lists_its_models(self, box, model_server):
        assert self.delegate(box, model_server.url, "--models").stdout.split() == ["usual", "test"]

    def test_a_model_that_it_does_not_have_fails_the_task(self, box, model_server):
        ran = self.delegate(box, model_server.url, "Hi.", "--model", "dodo", status=1)
        assert '"dodo" is not configured' in ran.stderr and not model_server.received

    @pytest.mark.parametrize(("status", "code"), [(400, "SUBAGENT"), (402, "QUOTA")])
    def test_a_turn_that_ends_normally_after_an_error_has_failed(self, box, model_server, status, code):
        model_server.script(self.encode_error(status, "No birds today."))
        ran = self.delegate(box, model_server.url, "Hi.", status=1)
        assert code in ran.stderr and "No birds today." in ran.stderr

    def test_rules_judge_the_whole_of_a_long_command_and_the_path_of_a_write(self, box, model_server):
        long = calls("Bash", command=f"touch new.txt && touch {'a' * 60} && rm -f nothing")
        outside = calls("Write", path=str(box.root / "new.txt"), content="egret")
        for call, rule, settings, is_written in [
            (long, "allow.command=[touch]", {}, False),
            (long, "allow.command=[touch, rm]", {}, True),
            (long, "deny.command=[ls]", {"bypass_permissions": True}, True),
            (long, "deny.command=[rm]", {"bypass_permissions": True}, False),
            (outside, "allow.write=[other.txt]", {}, False),
            (outside, f"allow.write=[{box.root}/new.txt]", {}, True),
        ]:
            model_server.script(call, "Done.")
            ran = self.delegate(box, model_server.url, "Write it.", "--set", f"approvals.{rule}", **settings)
            written = [path.unlink() for path in box.root.rglob("new.txt")]
            assert bool(written) == is_written == ("were refused" not in ran.stderr), (rule, ran.stderr)

    def test_a_command_of_its_own_subagent_is_judged_as_one_only_if_it_is_shown_whole(self, box, model_server):
        commands = calls("Bash", command="touch short"), calls("Bash", command=f"touch long {'a' * 60}; rm -f nothing")
        model_server.script(calls("Agent", prompt="Go.", description="Files"), *commands, "It is done. " * 30, "Done.")
        ran = self.delegate(box, model_server.url, "Go.", "--set", "approvals.allow.command=[touch]")
        assert [path.name for path in box.work.iterdir()] == ["short"] and "tool kimi__Bash" in ran.stderr

    def test_a_task_that_begins_with_a_slash_reaches_the_model(self, box, model_server):
        model_server.script("So it is.")
        assert self.delegate(box, model_server.url, "/tmp is full").stdout == "So it is.\n"

    @pytest.mark.needs("git")
    def test_below_the_top_of_a_repository_the_task_names_the_skills(self, box, model_server):
        subprocess.run(["git", "init", "-q"], check=True)
        box.write("inner/notes.txt", "")
        add_skill(box.home / ".seamline/skills/storks")
        self.delegate(box, model_server.url, "Hi.", "--skill", "storks", "--cwd", "inner", "--strict")
        assert "inner/.agent_context/skills/storks/SKILL.md" in json.dumps(model_server.received[-1].json)


class TestAnyAcpAgent(Kimi):
    plugin, reports_usage = "subagent-acp", False

    def config_for(self, url, home):
        its_own = {"command": ["kimi", "acp"], "lacks": ["system", "thread_name"]}
        return super().config_for(url, home) | its_own
