import json

from rig.one_way_agent import OneWayAgent

SKILL = "---\nname: {0}\ndescription: The care of {0}\n---\n" + "Feed them. " * 10_000


class TestOpenCode(OneWayAgent):
    plugin, program = "agent-cli-opencode", "opencode"
    model = listed_model = "lab/test-model"

    def config_for(self, url, home):
        variants = {"variants": {level: {"reasoningEffort": level} for level in ("low", "high")}}
        lab = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "dummy"}}
        lab["models"] = {"usual-model": variants, "test-model": {"cost": {"input": 1, "output": 2}}}
        env = {"OPENCODE_CONFIG_CONTENT": json.dumps({"model": "lab/usual-model", "provider": {"lab": lab}})}
        return {"env": env | {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}}

    def shell_input(self, command):
        return {"command": command, "description": "A command"}

    def test_it_continues_after_a_refusal_and_a_variable_allows_more(self, box, model_server):
        for is_done in (False, True):
            box.env["OPENCODE_PERMISSION"] = json.dumps({"bash": {"touch *": "allow"}} if is_done else {})
            self.reply(model_server, self._command_reply("touch new.txt"), "Done.")
            ran = self.delegate(box, model_server.url, "Write it.")
            assert (box.work / "new.txt").exists() == is_done == ("opencode.bypass_permissions" not in ran.stderr)
            assert ran.stdout == "Done.\n"

    def test_the_skills_and_instructions_of_the_user_stay(self, box, model_server):
        theirs = {"skills": {"paths": [str(box.write("../mine/ibises/SKILL.md", SKILL.format("ibises")).parents[1])]}}
        theirs["instructions"] = [str(box.write("../rules.md", "Mind the rails."))]
        box.write("../home/.config/opencode/opencode.json", json.dumps(theirs))
        box.write("../home/.seamline/skills/storks/SKILL.md", SKILL.format("storks"))
        asked = self.reply(model_server, "Done.")
        self.delegate(box, model_server.url, "Hi.", "--skill", "storks", "--system", "Speak of cranes.")
        assert all(mark in asked[0].content for mark in (b"of ibises", b"of storks", b"the rails", b"of cranes"))

    def test_a_cost_is_given_only_for_a_model_with_a_price(self, box, model_server):
        self.reply(model_server, "Hello.")
        assert self.outcome(box, model_server.url, "Hi.")["usage"]["cost"] is None
        assert self.outcome(box, model_server.url, "Hi.", "--model", self.model)["usage"]["cost"] == 0.0001

    def test_a_session_of_another_folder_is_a_failure(self, box, model_server):
        self.reply(model_server, "Hello.")
        first = self.outcome(box, model_server.url, "Hi.", "--cwd", box.write("inner/a", "").parent)
        ran = self.delegate(box, model_server.url, "Hi.", "--resume", first["session_id"], "--timeout", "60", status=1)
        assert "Check resume and cwd" in ran.stderr
