from rig.one_way_agent import OneWayAgent


class TestCopilot(OneWayAgent):
    plugin, program = "agent-cli-copilot", "copilot"
    model = model_on_the_wire = listed_model = "gpt-5.4"

    def config_for(self, url, home):
        env = {"COPILOT_PROVIDER_BASE_URL": url, "COPILOT_PROVIDER_API_KEY": "dummy", "COPILOT_MODEL": "gpt-5.5"}
        return {"env": env | {"COPILOT_OFFLINE": "true"}}

    def shell_input(self, command):
        return {"command": command, "description": "A command"}

    def test_only_the_bypass_or_a_flag_of_its_own_allows_a_command(self, box, model_server):
        box.env["COPILOT_ALLOW_ALL"] = "true"
        for flags, is_done in [([], False), (["--arg=--allow-tool=shell(touch)"], True)]:
            self.reply(model_server, self._command_reply("touch new.txt"), "Done.")
            ran = self.delegate(box, model_server.url, "Write it.", *flags)
            assert (box.work / "new.txt").exists() == is_done == ("copilot.bypass_permissions" not in ran.stderr)

    def test_the_instructions_of_the_user_stay(self, box, model_server):
        box.env["COPILOT_CUSTOM_INSTRUCTIONS_DIRS"] = str(box.write("rules/a.instructions.md", "Mind the ibis.").parent)
        asked = self.reply(model_server, "Done.")
        self.delegate(box, model_server.url, "Hi.", "--system", "Speak of cranes.")
        assert b"the ibis" in asked[0].content and b"of cranes" in asked[0].content

    def test_a_resumed_session_can_have_the_bypass_but_no_new_name(self, box, model_server):
        self.reply(model_server, "Hello.")
        first = self.outcome(box, model_server.url, "Hi.", "--thread-name", "Birds")
        flags = "--resume", "Birds", "--thread-name", "Bees"
        again = self.outcome(box, model_server.url, "Hi.", *flags, bypass_permissions=True)
        assert (again["session_id"], again["usage"]) == (first["session_id"], first["usage"])
        assert (again["model"], list(again["ignored"])) == ("gpt-5.5", ["thread_name"])
