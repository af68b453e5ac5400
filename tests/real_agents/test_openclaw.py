import json

from rig.box import eventually
from rig.one_way_agent import OneWayAgent


class TestOpenClaw(OneWayAgent):
    plugin, program, shell_tool = "agent-cli-openclaw", "openclaw", "exec"
    model = listed_model = "lab/test-model"
    asks = streams = False
    timeout = 300

    def config_for(self, url, home):
        about = {"reasoning": True, "compat": {"supportsReasoningEffort": True}}
        models = [{"id": id, "name": id, **about} for id in ("usual-model", "test-model")]
        lab = {"baseUrl": url, "apiKey": "dummy", "api": "openai-completions", "models": models}
        settings = {
            "agents": {"defaults": {"model": "lab/usual-model"}, "entries": {"main": {"cwd": str(home)}}},
            "models": {"providers": {"lab": lab}},
            "tools": {"toolSearch": False},
            "plugins": {"enabled": False},
        }
        (home / ".openclaw").mkdir(exist_ok=True)
        (home / ".openclaw/openclaw.json").write_text(json.dumps(settings))
        return {}

    def test_a_second_task_runs_beside_the_first_but_has_no_session(self, box, model_server):
        waiting = "touch started; for i in $(seq 2500); do test -e done && break; sleep 0.1; done"
        self.reply(
            model_server,
            self.call("exec", command=waiting, yieldMs=120_000),
            self._command_reply("touch done"),
            "Done.",
        )
        self.config_for(model_server.url, box.home)
        before = (settings := box.home / ".openclaw/openclaw.json").read_bytes()
        first = box.start("delegate", "openclaw", "Wait.")
        assert eventually((box.work / "started").exists, self.timeout)
        second = json.loads(box.run("delegate", "openclaw", "Go.", "--json", timeout=200).stdout.splitlines()[-1])[
            "data"
        ]
        assert (second["answer"], second["session_id"], second["model"]) == ("Done.", None, "lab/usual-model")
        assert first.communicate(timeout=self.timeout)[0] == "Done.\n" and settings.read_bytes() == before
        assert sorted(path.name for path in box.work.iterdir()) == ["done", "started"]
