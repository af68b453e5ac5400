import json

from rig.real_agent import RealAgent
from seamline.testing import Response, calls


class TestHermes(RealAgent):
    plugin, program, shell_tool, model = "agent-cli-hermes", "hermes", "terminal", "custom:test-model"

    def config_for(self, url, home):
        model = {"provider": "custom", "default": "usual-model", "base_url": url, "api_key": "dummy"}
        config = {
            "model": model | {"context_length": 200_000},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "agent": {"environment_hint": "This machine is a nest."},
        }
        (home / ".hermes").mkdir(exist_ok=True)
        (home / ".hermes/config.yaml").write_text(json.dumps(config))
        return {}

    def script(self, server, *replies):
        """Hermes also requests a list of models, and a title."""
        asked = []

        def answer(request):
            if not (request.content and request.json.get("tools")):
                return "Birds" if request.content else Response("{}", 404)
            asked.append(request)
            return replies[min(len(asked), len(replies)) - 1]

        server.script(answer)
        return asked

    def test_it_lists_its_models(self, box, model_server):
        assert "custom:usual-model" in self.delegate(box, model_server.url, "--models").stdout

    def test_an_error_that_it_gives_as_an_answer_is_a_failure(self, box, model_server):
        self.script(model_server, calls("terminal", command="true"), self.encode_error(400, "No birds today."))
        assert (
            "hermes failed: HTTP 400: No birds today." in self.delegate(box, model_server.url, "Hi.", status=1).stderr
        )

    def test_a_model_that_says_nothing_is_a_failure(self, box, model_server):
        self.script(model_server, "")
        self.delegate(box, model_server.url, "Hi.", status=1)

    def test_a_system_prompt_is_added_to_the_users_own_hint(self, box, model_server):
        asked = self.script(model_server, "Hello.")
        self.delegate(box, model_server.url, "Hi.", "--system", "Speak of cranes.")
        assert "This machine is a nest.\n\nSpeak of cranes." in asked[0].json["messages"][0]["content"]

    def test_rules_judge_each_path_of_a_patch_and_a_dangerous_command(self, box, model_server):
        patch = "*** Begin Patch\n*** Add File: a.txt\n+egret\n*** Add File: new.txt\n+egret\n*** End Patch"
        patches = calls("patch", mode="patch", patch=patch)
        for call, rule, settings, is_written in [
            (patches, "allow.write=[a.*]", {}, False),
            (patches, "allow.write=['*.txt']", {}, True),
            (
                calls("write_file", path="new.txt", content="x"),
                "deny.write=[new.*]",
                {"bypass_permissions": True},
                False,
            ),
            (calls("terminal", command="touch new.txt; rm -rf ./nothing"), "allow.command=[touch, rm]", {}, True),
        ]:
            self.script(model_server, call, "Done.")
            ran = self.delegate(box, model_server.url, "Write it.", "--set", f"approvals.{rule}", **settings)
            assert (box.work / "new.txt").exists() == is_written == ("were refused" not in ran.stderr), ran.stderr
            (box.work / "new.txt").unlink(missing_ok=True)
