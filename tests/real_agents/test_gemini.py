import json

from rig.one_way_agent import OneWayAgent
from rig.protocols import google
from seamline.testing import events

SETTINGS = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}


class TestGemini(OneWayAgent):
    plugin, program, protocol, shell_tool = "agent-cli-gemini", "gemini", "google", "run_shell_command"
    model = model_on_the_wire = listed_model = "gemini-3-flash-preview"

    def config_for(self, url, home):
        (home / ".gemini").mkdir(exist_ok=True)
        (home / ".gemini/settings.json").write_text(json.dumps(SETTINGS | {"model": {"name": "gemini-2.5-pro"}}))
        env = {"GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1"), "GEMINI_API_KEY": "dummy"}
        return {"env": env | {"GEMINI_CLI_NO_RELAUNCH": "true"}, "extra_args": ["--skip-trust"]}

    def test_it_does_not_start_in_a_folder_that_it_does_not_trust(self, box, model_server):
        self.reply(model_server, "Hello.")
        ran = self.delegate(box, model_server.url, "Explain this repo.", extra_args=[], status=1)
        assert "DENIED" in ran.stderr and "--skip-trust" in ran.stderr and not model_server.received
        self.delegate(box, model_server.url, "Explain this repo.", extra_args=[], bypass_permissions=True)

    def test_the_user_learns_of_the_tools_that_it_lacked(self, box, model_server):
        self.reply(model_server, "I have no shell.")
        assert "gemini.bypass_permissions" in self.delegate(box, model_server.url, "Write it.").stderr
        self.reply(model_server, self._command_reply("touch new.txt"), "Done.")
        ran = self.delegate(box, model_server.url, "Write it.", "--arg=--allowed-tools=run_shell_command")
        assert (box.work / "new.txt").exists() and "bypass_permissions" not in ran.stderr

    def test_a_skill_needs_a_tool_that_needs_approval(self, box, model_server):
        box.write("../home/.seamline/skills/storks/SKILL.md", "---\nname: storks\ndescription: Care\n---\nFeed them.")
        asked = self.reply(model_server, self.call("activate_skill", name="storks"), "Done.")
        assert (
            "--allowed-tools"
            in self.delegate(box, model_server.url, "Hi.", "--skill", "storks", "--strict", status=None).stderr
        )
        self.delegate(box, model_server.url, "Hi.", "--skill", "storks", "--arg=--allowed-tools=activate_skill")
        assert b"Feed them." in asked[-1].content

    def test_thoughts_count_as_output(self, box, model_server):
        *parts, last = google(["Hello."])
        last["usageMetadata"] |= {"thoughtsTokenCount": 7, "totalTokenCount": 22}
        model_server.script(events(*parts, last))
        assert self.outcome(box, model_server.url, "Hi.")["usage"]["output"] == 12
