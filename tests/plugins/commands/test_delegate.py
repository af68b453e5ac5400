import json
import os
import signal

import pytest

from rig.box import CHECKOUT, eventually, is_alive, of_type, parse_lines
from rig.command import command
from rig.server import calls, fails, says
from seamline import SeamlineError
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.testing import ScriptedModel

CLIS = "antigravity claude-code codebuddy codex copilot cursor gemini hermes kimi kiro openclaw opencode pi".split()  # noqa: SIM905


def matrix(box, *args):
    return {entry["name"]: entry for entry in json.loads(box.run("delegate", "--list", "--json", *args).stdout)}


@pytest.fixture(autouse=True)
def _no_agent_is_installed(box):
    (bin := box.root / "bin").mkdir()
    for name in ("sh", "bash", "sleep", "cat"):
        (bin / name).symlink_to(f"/bin/{name}")
    box.env["PATH"] = str(bin)


def test_the_list_says_what_is_installed_and_what_each_honours(box):
    (box.root / "bin/codex").touch(0o755)
    (box.root / "bin/gemini").touch(0o644)
    found = matrix(box)
    assert set(found) == {*CLIS, "spawn", "fork", "acp", "seamline"}
    assert [name for name in CLIS if found[name]["installed"]] == ["codex"] and found["spawn"]["installed"]
    assert "thinking" in found["claude-code"]["options"] and "max_turns" not in found["codex"]["options"]
    assert all({"cwd", "timeout"} <= set(entry["options"]) for entry in found.values())
    assert "npm install" in found["gemini"]["obstacle"] and not box.logs()
    listed = (CHECKOUT / "tests/real_agents/programs.txt").read_text().replace("==", "@").splitlines()[1:]
    met = {name: found[name]["tested_with"] for name in CLIS if found[name]["tested_with"]}
    assert met == {line.split()[0]: line.rpartition("@")[2] for line in listed}


def test_the_tool_offers_only_what_is_installed(box, model):
    (box.root / "bin/claude").touch(0o755)
    model.script(
        calls("subagent", agent="codex", task="go"), calls("subagent", agent="claude-code", task="go"), says(".")
    )
    ran = box.run("--patch", "subagents", "--set", "seamline.disabled=true", *model.flags, "go")
    [tool] = [tool["function"] for tool in model.requests[0]["tools"] if tool["function"]["name"] == "subagent"]
    assert tool["parameters"]["properties"]["agent"]["enum"] == ["claude-code", "fork", "spawn"]
    assert 'There is no agent "codex" here' in ran.stderr and "Refused to use `subagent__claude-code`" in ran.stderr


def test_the_answer_goes_to_stdout_and_the_progress_to_stderr(box, model):
    box.write("inner/notes.txt", "heron")
    model.script(calls("read", path="notes.txt"), says("A heron."))
    flags = "--cwd", "inner", "--system", "Be a birder.", "--thread-name", "Birds"
    ran = box.run("delegate", "spawn", "Which bird?", *model.flags, *flags, input="Piped words.")
    assert (ran.stdout, model.tool_result()) == ("A heron.\n", "heron")
    assert "Be a birder." in str(model.requests[0]) and "Which bird?\\n\\nPiped words." in str(model.requests[0])
    for words in ("without the option thread_name", "spawn: uses adhoc/test-model", "spawn: → read notes.txt"):
        assert words in ran.stderr
    box.run("delegate", "spawn", "And?", *model.flags, "--cwd", "inner", "--resume", ran.stderr.split()[-1])
    assert "A heron." in str(model.requests[-1])
    [line] = [line for line in box.run("sessions", "list").stdout.splitlines() if "spawn: And?" in line]
    assert "spawn: completed" in (shown := box.run("sessions", "show", line.split()[0]).stdout) and "A heron." in shown


def test_a_folder_elsewhere_that_the_user_names_needs_no_approval(box, model):
    (box.root / "elsewhere").mkdir()
    model.script(calls("write", path="made.txt", content="x"), says("done"))
    box.run("delegate", "spawn", "go", *model.flags, "--cwd", "../elsewhere")
    assert (box.root / "elsewhere/made.txt").exists()


def test_json_is_the_log_and_ends_with_the_outcome_after_a_failure_too(box, model):
    model.script(fails(401, "Bad key."))
    ran = box.run("delegate", "spawn", "go", "--json", *model.flags, status=1)
    events = parse_lines(ran.stdout)
    assert events[-1]["type"] == "subagent/end" and events[-1]["data"]["error"]["code"] == "AUTH"
    assert ran.stdout in [log.read_text() for log in box.logs()] and ran.stderr.startswith("AUTH: ")
    assert of_type(events, "subagent/start")[0]["task"] == "go"


@pytest.mark.long
def test_the_users_own_settings_override_the_overlay(box, model):
    (box.home / ".seamline").mkdir()
    (box.home / ".seamline/config.yaml").write_text("plugins: [{id: codex, config: {command: sh}}]")
    box.write("mine.yaml", "extends: [headless, subagents]\nplugins: [{id: gemini, name: agent-cli-codex}]")
    found = matrix(box, "--profile", "mine.yaml", "--set", "pi.disabled=true")
    assert found["codex"]["installed"] and "pi" not in found and found["gemini"]["options"] == found["codex"]["options"]
    assert matrix(box)["codex"]["installed"]


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["claude", "go"], "USAGE", 'Did you mean "claude-code"?'),
        (["spawn"], "USAGE", "give an agent and one task"),
        (["codex", "go", "--set", "codex.disabled=true"], "USAGE", "Its row is disabled"),
        (["codex", "go", "--max-cost", "1"], "USAGE", "for agents in this process"),
        (["spawn", "fix", "it"], "USAGE", "one task in quotes"),
        (["spawn", "go", "--timeout", "0"], "USAGE", "--timeout: Input should be greater than 0"),
        (["spawn", "go", "--mcp", "files"], "USAGE", "write --mcp NAME=URL"),
        (["spawn", "go", "--cwd", "nowhere"], "USAGE", "there is no folder"),
        (["codex", "go", "--base-url", "http://127.0.0.1:1", "--model", "m"], "USAGE", "for agents in this process"),
        (["codex", "go"], "UNAVAILABLE", "there is no program"),
        (["spawn", "go", "--strict", "--thread-name", "x"], "UNSUPPORTED", "spawn cannot honour thread_name"),
        (["spawn", "--models"], "UNSUPPORTED", "cannot list its models"),
    ],
)
@pytest.mark.long
def test_a_usage_error_is_explained(box, monkeypatch, args, code, said):
    monkeypatch.setenv("PATH", box.env["PATH"])
    with pytest.raises(SeamlineError) as refused:
        command("delegate", *args)
    assert refused.value.code == code and said in refused.value.message


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.long
def test_a_signal_leaves_no_agent_running(box, number):
    box.write("../bin/claude", "#!/bin/sh\necho $$ > pid; exec sleep 60\n").chmod(0o755)
    process, file = box.start("delegate", "claude-code", "go"), box.work / "pid"
    assert eventually(lambda: file.exists() and file.read_text())
    os.kill(process.pid, number)
    assert process.wait(20) in (130, -9) and eventually(lambda: not is_alive(int(file.read_text())))


def test_the_overlay_never_takes_the_place_of_a_row_of_the_users(box):
    box.write("mine.yaml", "extends: headless\nplugins: [{id: codex, name: limits}]")
    dump = json.loads(box.run("delegate", "--profile", "mine.yaml", "--dump-config", "--json").stdout)
    assert "codex" in dump["seams"]["agent"]["middleware"] and "agent-cli-codex is left out" in str(dump["warnings"])


@pytest.mark.needs("bwrap")
@pytest.mark.long
async def test_agents_are_found_at_the_first_turn_if_the_run_starts_where_no_world_opens(box, monkeypatch):
    monkeypatch.chdir(box.home)
    flags, model = Flags("base", ["sandbox", "subagents"], "sandbox.network=true", "mock/m"), ScriptedModel("Hi.")
    tree = compose(flags, [model])
    async with tree.started(), tree.service("sessions").open(cwd=str(box.work)) as session:
        await tree.service("agent").run(session, "go")
    assert "- spawn:" in str(model.requests[0].tools)
