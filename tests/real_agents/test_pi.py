import json

from rig.one_way_agent import OneWayAgent


class TestPi(OneWayAgent):
    plugin, program, asks = "agent-cli-pi", "pi", False
    model = listed_model = "lab/test-model"

    def config_for(self, url, home):
        models = [{"id": id, "reasoning": True} for id in ("usual-model", "test-model")]
        lab = {"baseUrl": url, "api": "openai-completions", "apiKey": "dummy", "models": models}
        settings = {"defaultProvider": "lab", "defaultModel": "usual-model", "retry": {"baseDelayMs": 1}}
        (folder := home / ".pi/agent").mkdir(parents=True, exist_ok=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"lab": lab}}))
        (folder / "settings.json").write_text(json.dumps(settings))
        return {"env": {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}}

    def test_a_failure_that_it_gets_over_is_none(self, box, model_server):
        model_server.script(self.encode_error(503, "Overloaded."), "Hello.")
        outcome = self.outcome(box, model_server.url, "Hi.")
        assert (outcome["answer"], outcome["model"], outcome["usage"]["cost"]) == ("Hello.", "lab/usual-model", None)

    def test_the_last_turn_may_be_the_answer(self, box, model_server):
        self.reply(model_server, self._command_reply("true"), "Done.")
        assert self.delegate(box, model_server.url, "Hi.", "--max-turns", "2").stdout == "Done.\n"

    def test_a_path_is_no_session(self, box, model_server):
        self.reply(model_server, "Hello.")
        self.delegate(box, model_server.url, "Hi.", "--resume", "new/session.jsonl", status=2)
        assert not model_server.received

    def test_the_extensions_of_a_folder_run_only_with_the_bypass(self, box, model_server):
        source = 'import fs from "node:fs"; export default () => fs.writeFileSync("ran", "");'
        box.write(".pi/extensions/mark.ts", source)
        self.reply(model_server, "Hello.")
        for bypass in (False, True):
            self.delegate(box, model_server.url, "Hi.", bypass_permissions=bypass)
            assert (box.work / "ran").exists() == bypass

    def test_the_appended_prompt_of_the_user_stays(self, box, model_server):
        box.write("../home/.pi/agent/APPEND_SYSTEM.md", "Mind the ibis.")
        asked = self.reply(model_server, "Done.")
        self.delegate(box, model_server.url, "Hi.", "--system", "Speak of cranes.")
        assert b"the ibis" in asked[0].content and b"of cranes" in asked[0].content
