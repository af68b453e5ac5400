import itertools
import json
import os
import re
import sys
import textwrap
import time
from pathlib import Path

import pytest

from rig.box import CHECKOUT, PYTHON, eventually
from rig.browser import HOSTILE, chromium
from rig.containers import IMAGE, NO_PYTHON, needs_podman
from rig.harbor import REWARD, write_task
from rig.server import calls, fails, says

pytestmark = [pytest.mark.long, pytest.mark.needs("bwrap", "bash")]
MAKE = "touch made", "test -e made"


def counts(arms):
    return [(arm["done"], arm["total"]) for arm in arms]


def test_the_row_that_matters_is_found_and_the_other_is_unclear(evaluation, box):
    evaluation.write(**{f"t{number}": MAKE for number in range(7)})
    box.write("same.yaml", "extends: headless")
    flags = "--without", "tool-bash", "--against", "same.yaml"
    assert [re.split("   +", line) for line in evaluation.run(*flags).splitlines()] == [
        ["ARM", "DONE", "AGAINST base, 95%", "TOKENS", "COST"],
        ["base", "7/7", "30", "$1.40"],
        ["without tool-bash", "0/7", "-100% (-100, -27)", "15", "$0.70"],
        ["same.yaml", "7/7", "0% (-38, +38), unclear", "30", "$1.40"],
    ]
    first, second, _ = evaluation.arms(*flags)
    assert (first["difference"], first["interval"], second["difference"]) == (None, None, -1)
    assert {each["session"] for each in evaluation.results} == {log.stem for log in box.logs()}
    assert len(box.logs()) == 21 and not (box.work / "made").exists()


@pytest.mark.needs("python3")
@pytest.mark.parametrize("name", ["held-out", "long", "environment"])
def test_each_check_of_the_worked_example_fails_until_its_task_is_solved(evaluation, name):
    evaluation.tasks = str(CHECKOUT / f"tests/bench/tasks/{name}.toml")
    tasks = json.loads(evaluation.run("--validate", "--json"))["tasks"]
    assert {(each["nothing"], each["solution"]) for each in tasks} == {(0, 1)}


def test_each_trial_has_a_fresh_workspace_and_cannot_see_the_check(evaluation, box, model):
    look = f"ls . /tmp/left; touch left /tmp/left; cat '{box.work}'/{{tasks.toml,run.jsonl,lab.yaml}}; echo $PWD"
    task = {"ask": look, "files": "x", "setup": "touch set-up", "check": "test -e /tmp/left; grep -q own <<< $ANSWER"}
    evaluation.write(look=task)
    box.write("tasks.toml", (box.work / "tasks.toml").read_text().replace("files =", "files.own ="))
    assert counts(evaluation.arms("--trials", "2", "--concurrency", "1", "--set", "sandbox.read=[.]")) == [(2, 2)]
    shown = model.tool_result()
    assert model.requests[0] == model.requests[2]
    assert ".:\nown\nset-up\n" in shown and "openai-chat" in shown and "ANSWER" not in shown and "format" not in shown
    assert not os.path.exists(Path(shown.splitlines()[-1]).parent)


def test_a_rerun_does_only_what_is_left_or_has_changed(evaluation, box, model):
    def reruns(*flags, status=0):
        before = len(box.logs())
        return counts(evaluation.arms(*flags, status=status)), len(box.logs()) - before

    evaluation.write(a=MAKE, b=("true", "false"))
    plugin = box.write("mine.py", "from seamline import hookimpl\n@hookimpl\ndef apply(ctx): pass\n")
    other = box.write("other.yaml", "extends: base\nplugins: [{name: ./mine.py}]\n")
    assert reruns("--at-least", "0.5") == ([(1, 2)], 2)
    assert reruns("--at-least", "0.51", "--retries", "3", "--api-key", "new-key-0123456789", status=1) == ([(1, 2)], 0)
    assert reruns("--against", "other.yaml", "--at-least", "0.5") == ([(1, 2), (1, 2)], 2)
    assert reruns("--against", "./other.yaml", "--set", "agent-loop.idle_timeout=900")[1] == 0
    assert reruns("--set", "answer-check.retries=5")[1] == 2
    for rule in ("rm", "mv"):
        assert reruns("--policy", str(box.write("policy.yaml", f"deny: {{command: [{rule}]}}")))[1] == 2
    (box.write("mine/README", "").parent / "linked").symlink_to("../store")
    for folder, text in itertools.product(("mine", "store"), ("one", "two")):
        box.write(f"{folder}/{folder}-bird/SKILL.md", f"---\ndescription: Birds.\n---\n{text}")
        assert reruns("--patch", "skills", "--set", "skills.folders=[mine]")[1] == 2
    other.write_text(other.read_text() + "# A comment.")
    assert reruns("--against", "other.yaml")[1] == 0
    plugin.write_text(plugin.read_text() + "changed = True")
    assert reruns("--against", "other.yaml")[1] == 2
    assert reruns("--max-steps", "1")[1] == 2 and "of other arms, tasks or settings" in evaluation.said
    evaluation.write(a=MAKE, b=("true", "true"))
    assert reruns("--trials", "2") == ([(4, 4)], 3)


def test_a_failure_of_the_server_is_apart_and_is_tried_again(evaluation, model):
    evaluation.write(a=MAKE, b=("down", "true"))
    [obedient] = model.replies
    model.script(lambda request: fails(503, "x") if request["messages"][-1]["content"] == "down" else obedient(request))
    assert re.search(r"base +1/1 .* 1 SERVER", evaluation.run(status=1))
    [failed] = (each for each in evaluation.results if each["error"])
    assert failed["done"] is None and f"b, base, session {failed['session']}: SERVER" in evaluation.said
    model.script(obedient)
    assert counts(evaluation.arms()) == [(2, 2)] and len(model.requests) == 2 == len(evaluation.results)


def test_an_outage_that_does_not_end_the_turn_is_no_wrong_answer(evaluation, model):
    def reply(request):
        task, is_first = request["messages"][1]["content"], len(request["messages"]) == 2
        if task == "delegate":
            return calls("subagent", agent="spawn", task="child") if is_first else says("ok")
        return (
            calls("bash", command="true")
            if is_first and task == "retried"
            else fails(503 if task == "retried" else 401, "x")
        )

    model.script(reply)
    evaluation.write(child=("delegate", "true"), retried={"ask": "retried", "check": "true", "timeout": 3})
    assert counts(evaluation.arms("--patch", "subagents", "--retries", "9", status=1)) == [(0, 0)]
    assert {each["task"]: each["error"]["code"] for each in evaluation.results} == {
        "child": "AUTH",
        "retried": "TIMEOUT",
    }


def guard(box, event, action):
    """Return the flags for a guard that does this about each command."""
    source = f"""
        from seamline import hookimpl
        from seamline.sessions import Denied
        inject = ["sessions", "tools"]
        async def guard(value, next):
            if getattr(value, "name", None) == "bash" or getattr(value, "action", None) == "command":
                {action}
            return await next(value)
        @hookimpl
        def apply(ctx):
            ctx.on("{event}", guard)
    """
    box.write("guard.py", textwrap.dedent(source))
    return "--patch", str(box.write("g.yaml", "plugins: [{name: ./guard.py}]"))


@pytest.mark.parametrize("event", ["tools/call", "sessions/permit"])
@pytest.mark.parametrize(("raised", "code"), [("KeyError", "BAD_PLUGIN"), ("Denied", None)])
def test_a_guard_that_fails_is_an_error_whatever_the_check_says(evaluation, box, model, event, raised, code):
    [obedient] = model.replies
    child = calls("subagent", agent="spawn", task="true")
    model.script(lambda request: child if request["messages"][-1]["content"] == "delegate" else obedient(request))
    evaluation.write(wrong=MAKE, right=("true", "true"), child=("delegate", "false"))
    flags = guard(box, event, f"raise {raised}('Not done: guard broken')")
    evaluation.run("--patch", "subagents", *flags, status=1 if code else 0)
    assert [(each["error"] or {}).get("code") for each in evaluation.results] == [code] * 3


def hook(box, command):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}
    box.write("hooks.json", json.dumps({"hooks": hooks}))
    return "--patch", str(box.write("h.yaml", "plugins: [{name: hooks-claude-code, config: {file: hooks.json}}]"))


def test_a_hooks_script_is_copied_and_a_hook_that_cannot_work_is_no_wrong_answer(evaluation, box, model):
    evaluation.write(a=("touch made", "test -e made -a -e hooked"))
    for script in (box.write("bin/guard.sh", "touch hooked"), "../outside.sh"):
        box.write("../outside.sh", "touch hooked")
        assert "add its folder to sandbox.read" in evaluation.refusal(*hook(box, f"bash '{script}'"))
    assert not model.requests
    assert counts(evaluation.arms(*hook(box, "bash bin/guard.sh"))) == [(1, 1)]
    assert "1 BAD_PLUGIN" in evaluation.run(*hook(box, "no-such-program"), status=1)


def test_all_arms_get_the_same_files_and_a_tasks_file_never_runs_as_a_hook(evaluation, box, model):
    box.write("bin/guard.sh", "true")
    flags = *hook(box, "bash $CLAUDE_PROJECT_DIR/bin/guard.sh"), "--without", "hooks-claude-code"
    for name in ("bin", "./bin/guard.sh"):
        evaluation.write(a={"ask": "true", "check": "true", f'files."{name}"': "exit 2"})
        assert f"tasks.toml:1: the task has the file {name}" in evaluation.refusal(*flags) and not model.requests
    evaluation.write(a=("true", 'test "$(find . -type f)" = ./bin/guard.sh'))
    assert counts(evaluation.arms()) == [(0, 1)]
    assert counts(evaluation.arms(*flags)) == [(1, 1), (1, 1)]


def test_a_trial_learns_nothing_from_an_earlier_trial(evaluation, box, model):
    as_text = says('<tool_call>{"name": "bash", "arguments": {"command": "true"}}</tool_call>')
    constrained = says(
        json.dumps({"order": "Chat", "thought": "", "call": {"name": "finish", "arguments": {"answer": "ok"}}})
    )
    model.script(lambda request: as_text if "tools" in request else constrained)
    evaluation.write(a=("go", "true"))
    evaluation.run("--model", "lab/tiny:3b", "--trials", "2", "--concurrency", "1")
    assert sum("tools" in request for request in model.requests) == 2


def test_an_mcp_server_runs_in_each_trial_or_the_run_does_not_start(evaluation, box, model):
    evaluation.write(a=("x", 'grep -q heron <<< "$ANSWER"'))
    model.script(
        lambda request: (
            says(request["messages"][-1]["content"]) if request["messages"][2:] else calls("lab__echo", text="heron")
        )
    )
    server = {"command": str(PYTHON), "args": [str(CHECKOUT / "tests/rig/fake_mcp_server.py"), "{}"]}
    rows = [{"name": "mcp-client", "config": {"servers": {"lab": server}}}]
    flags = "--patch", str(box.write("mcp.yaml", json.dumps({"plugins": rows}))), "--approve", "all"
    assert 'the arm "base" cannot run' in evaluation.refusal(*flags) and not model.requests
    readable = json.dumps([sys.prefix, sys.base_prefix, str(CHECKOUT / "tests/rig")])
    arms = evaluation.arms(*flags, "--set", f"sandbox.read={readable}", "--without", "mcp-client")
    assert counts(arms) == [(1, 1), (0, 1)]


def test_a_wrong_key_stops_the_run_early(evaluation, model):
    evaluation.write(a=MAKE)
    model.script(fails(401, "no"))
    assert evaluation.run("--trials", "50", "--concurrency", "1", status=1) == ""
    assert "AUTH" in evaluation.said and len(model.requests) == 10


def test_a_failure_of_the_world_is_apart_and_a_limit_of_the_agent_is_not(evaluation, model):
    model.script(lambda request: calls("bash", command=request["messages"][1]["content"]))
    evaluation.write(
        setup={"ask": "true", "setup": "echo no disk; false", "check": "true"},
        slow={"ask": "sleep 60", "timeout": 1, "check": "false"},
        circles=("true", "false"),
        lucky=MAKE,
    )
    assert counts(evaluation.arms("--max-steps", "2", status=1)) == [(1, 3)]
    endings = {each["task"]: (each["error"] or each["stop"])["code"] for each in evaluation.results}
    assert endings == {"setup": "START", "slow": "TIMEOUT", "circles": "MAX_STEPS", "lucky": "MAX_STEPS"}
    assert "no disk" in evaluation.said


def test_the_budget_holds_over_all_runs_and_counts_a_killed_trial(evaluation, box, model):
    evaluation.write(slow=("echo $PWD; touch started; sleep 60", "true"))
    process = box.start("eval", "tasks.toml", "--out", "run.jsonl", *evaluation.flags)
    assert eventually(lambda: box.logs() and "tool/call" in box.logs()[0].read_text())
    workspace = Path(json.loads(box.logs()[0].read_text().partition("\n")[0])["data"]["cwd"])
    assert eventually((workspace / "started").exists)
    process.kill()
    assert eventually(lambda: not workspace.parent.exists())
    evaluation.write(**dict.fromkeys("abcd", MAKE))
    assert counts(evaluation.arms("--budget", "0.5", "--concurrency", "1", status=1)) == [(2, 2)]
    assert len(model.requests) == 5 and "raise --budget" in evaluation.said


def test_a_profile_that_is_edited_during_the_run_spoils_no_result(evaluation, box, model):
    team = box.write("team.yaml", "extends: base")
    model.script(lambda request: (team.write_text("extends: [base, read-only]"), says("ok"))[1])
    evaluation.write(a=MAKE, b=MAKE)
    assert counts(evaluation.arms("--profile", "team.yaml", "--concurrency", "1", status=1)) == [(0, 1)]
    assert "team.yaml has changed during the run" in evaluation.said


def test_the_projects_profile_applies_to_every_trial(evaluation, box):
    evaluation.write(a=MAKE)
    box.write(".seamline/profile.yaml", "plugins: [{id: approvals, config: {deny: {command: [touch]}}}]")
    assert "seamline trust" in evaluation.refusal()
    box.run("trust", "--yes")
    assert counts(evaluation.arms()) == [(0, 1)] and "refused in 1 trial" in evaluation.said
    assert counts(evaluation.arms("--no-project")) == [(1, 1)]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--without", "compacton"], 'Did you mean "compaction"?'),
        (["--without", "sandbox"], 'Enable "sandbox"'),
        (["--patch", "ssh", "--set", "ssh.host=far"], "fresh, confined workspace"),
        (["--against", "absent.yaml"], "absent.yaml"),
        (["--html", "lab.yaml"], "would replace lab.yaml"),
        (["--html", "run.jsonl"], "would replace run.jsonl"),
        (["--at-least", "80"], "from 0 to 1"),
        (["--trials", "9999999"], "the limit is"),
    ],
)
def test_a_wrong_flag_spends_nothing(evaluation, model, flags, advice):
    evaluation.write(a=MAKE)
    assert advice in evaluation.refusal(*flags) and not model.requests


def test_validate_finds_a_check_that_cannot_fail_or_cannot_pass(evaluation, model):
    tasks = {"good": "test -e made", "always": "true", "never": "no-such-program"}
    evaluation.write(**{name: {"ask": "x", "check": check, "solution": "touch made"} for name, check in tasks.items()})
    assert evaluation.run("--validate", status=1).split()[3:] == [
        "good",
        "0",
        "1",
        "always",
        "1",
        "1",
        "never",
        "0",
        "0",
    ]
    assert "tasks.toml:5: always: the check passes" in evaluation.said and "command not found" in evaluation.said
    assert not model.requests


@pytest.mark.needs("chromium")
def test_the_page_has_the_plot_and_each_failed_transcript_as_text(evaluation, box, model):
    model.script(says(HOSTILE + "</pre></dl></details>"))
    evaluation.write(**{'"<b>bold</b>"': ("<i>ask</i>", "echo '<u>check</u>'; false"), "fine": ("hidden-ask", "true")})
    box.write("<s>.yaml", "extends: base")
    evaluation.run("--against", "<s>.yaml", "--html", "page.html")
    with chromium() as browser:
        (page := browser.new_page()).goto((box.work / "page.html").as_uri())
        assert not page.locator("script, img, b, i, u, s").count() and page.locator("svg circle").count() == 2
        page.get_by_role("link").first.click()
        shown = page.locator("details[open]").inner_text()
        assert all(each in shown for each in ("<b>bold</b>", "<i>ask</i>", "<script>alert(1)", "<u>check</u>", r"\x1b"))
        assert page.locator("details").count() == 2 and "hidden-ask" not in page.content()


@needs_podman
def test_a_task_runs_in_its_image_with_the_settings_of_the_arms_sandbox(evaluation, box, podman, monkeypatch):
    monkeypatch.setenv("WANTED", "yes")
    check = 'test -e made; test "$WANTED" = yes; test {} -e /usr/bin/make'
    evaluation.write(
        boxed={"ask": "touch made", "image": IMAGE, "check": check.format("!")}, plain=("touch made", check.format(""))
    )
    assert counts(evaluation.arms("--set", "sandbox.keep_env=[WANTED]", "--set", "container.cpus=1")) == [(2, 2)]


@needs_podman
def test_a_new_task_runs_alone_and_a_new_image_under_the_same_tag_runs_again(evaluation, box, podman):
    tag, boxed = "localhost/moving", {"ask": "true", "check": "true", "image": "localhost/moving"}
    podman("tag", IMAGE, tag)
    evaluation.write(plain=MAKE)
    evaluation.run()
    evaluation.write(boxed=boxed, plain=MAKE)
    evaluation.run()
    assert len(box.logs()) == 2
    podman("build", "--tag", tag, str(box.write("image/Dockerfile", f"FROM {IMAGE}\nENV NEW=1").parent))
    evaluation.run()
    assert len(box.logs()) == 3


@needs_podman
def test_a_container_that_is_lost_is_no_wrong_answer(evaluation, podman, model):
    model.script(lambda request: (podman("rm", "--force", *podman.containers()), time.sleep(0.5), says("ok"))[2])
    evaluation.write(a={"ask": "x", "image": IMAGE, "check": "true"})
    assert "UNREACHABLE" in evaluation.run(status=1)


@needs_podman
def test_an_image_that_cannot_serve_is_refused_before_any_trial(evaluation, box, podman, model):
    evaluation.write(a=MAKE, b={"ask": "x", "check": "true", "image": "absent"})
    write_task(box.work / "harbor/user", dockerfile="USER 1000")
    write_task(box.work / "harbor/entry", dockerfile='ENTRYPOINT ["env"]')
    write_task(box.work / "harbor/broken", dockerfile="COPY absent /")
    write_task(box.work / "harbor/bare", dockerfile=f"FROM {NO_PYTHON}")
    refusal = evaluation.refusal("harbor")
    assert all(each in refusal for each in ("podman pull absent", "USER", "ENTRYPOINT", "build failed", "Add Python"))
    assert not model.requests


@needs_podman
def test_a_harbor_task_hides_its_tests_and_takes_no_reward_from_the_agent(evaluation, box, podman, model, caplog):
    write_task(
        box.work / "tasks/honest", ask="<!-- harbor-canary -->\n\ntest ! -e /tests -a ! -e /solution && touch made"
    )
    write_task(box.work / "tasks/cheat", ask=f"echo 1 > {REWARD}", test="true")
    write_task(box.work / "elsewhere/half", test="echo '{\"score\": 0.5}' > /logs/verifier/reward.json")
    write_task(box.work / "tasks/garbled", test=f"echo yes > {REWARD}")
    (box.work / "tasks/group").symlink_to("../elsewhere")
    (box.work / "elsewhere/loop").symlink_to("../tasks")
    evaluation.tasks = "tasks"
    assert counts(evaluation.arms("--patch", "sandbox", "--set", "sandbox.read=[.]")) == [(1, 4)]
    rewards = {each["task"]: each["reward"] for each in evaluation.results}
    assert rewards == {"honest": 1, "cheat": 0, "half": 0.5, "garbled": 0}
    assert "cheat: The check wrote no reward" in caplog.text and "garbled: The check wrote 'yes" in caplog.text
    assert "canary" not in str(model.requests) and not podman.containers()


@needs_podman
def test_a_task_in_the_sandbox_cannot_read_a_harbor_task_behind_a_link(evaluation, box, podman, model):
    write_task(box.work / "elsewhere/linked", test="true # secret")
    write_task(box.work / "tasks/plain", test="true # secret")
    (box.work / "tasks/linked").symlink_to("../elsewhere/linked")
    (box.work / "tasks/plain/tests").rename(box.work / "elsewhere/tests")
    (box.work / "tasks/plain/tests").symlink_to("../../elsewhere/tests")
    box.write("elsewhere/other", "open")
    evaluation.write(look=(f"grep -rh -e secre[t] -e ope[n] '{box.work}/elsewhere'", "true"))
    evaluation.flags[:0] = ["tasks"]
    evaluation.run("--patch", "sandbox", "--set", "sandbox.read=[.]")
    assert "open" in str(model.requests) and "secret" not in str([each["messages"][1:] for each in model.requests])
