"""Turns on workers, as a caller knows them."""

import asyncio
import base64
import json
import re
from datetime import datetime

import pytest

from rig.agent import failure
from rig.box import alive, eventually, of_type
from rig.fleet import NEEDS_FLEET, do, soon, until_there
from rig.server import says
from rig.web import gatekeeper
from seamline import Harness

pytestmark = NEEDS_FLEET

ALL = "--approve", "all"


def results(events):
    return ["".join(block["text"] for block in each["content"]) for each in of_type(events, "tool/result")]


def test_a_task_runs_on_a_worker_in_the_callers_folder(fleet, box):
    worker = fleet.worker()
    events = box.events(*fleet.flags, *ALL, do("run echo made > here.txt", "say TOOLS PID"))
    assert (box.work / "here.txt").read_text() == "made\n" and not box.logs()
    assert events == fleet.events() and events[-1]["type"] == "turn/end"
    answer = box.run(*fleet.flags, "--continue", do("say ALL")).stdout
    assert f"bash edit glob grep read write {worker.process.pid}" in answer
    logged_at, line = worker.said().splitlines()[1].split(" ", 1)
    assert line == f"{fleet.ids()[0]}: turn 1, from step 1" and datetime.fromisoformat(logged_at).tzinfo


async def test_the_callers_limits_and_choices_hold_on_the_worker(fleet):
    fleet.worker(*ALL, "--max-steps", "50")
    globs = do(*[f'glob {{"pattern": "{number}"}}' for number in range(5)])
    assert (await failure(globs, max_steps=2, **fleet.keywords())).code == "MAX_STEPS"
    assert (await failure(globs, max_cost=0.025, **fleet.keywords())).result.usage.cost == pytest.approx(0.03)
    async with Harness("base", thinking="high", **fleet.keywords()) as harness:
        assert (await harness.run(do("say THINKING"))).text == "high "
        assert (await harness.run(do('say {"a": 1}'), output={"type": "object"})).output == {"a": 1}
        assert "nobody has approved it" in (await harness.run(do("run true", "say LAST"))).text


def test_settings_from_the_callers_config_file_survive_the_overlay(fleet, box):
    fleet.worker()
    (box.home / ".seamline").mkdir()
    settings = "plugins: [{id: agent-loop, config: {model: actor/mine, thinking: low}}]"
    (box.home / ".seamline/config.yaml").write_text(settings)
    assert box.run("--patch", "fleet", *fleet.where_flags, do("say THINKING")).stdout == "low \n"
    assert of_type(fleet.events(), "turn/start")[0]["model"] == "actor/mine"


def test_a_deny_rule_of_either_side_beats_approve_all(fleet, box):
    fleet.worker("--set", "approvals.deny.command=[rm]")
    task = do("run rm x", "run touch y", "run echo fine")
    shown = results(box.events(*fleet.flags, *ALL, "--set", "approvals.deny.command=[touch]", task))
    assert ["denies it" in text for text in shown] == [True, True, False]


def test_a_tool_that_the_caller_has_switched_off_is_not_there_for_a_subagent_either(fleet, box):
    fleet.worker()
    task = do("subagent " + json.dumps({"agent": "spawn", "task": do("say TOOLS")}), "say TOOLS / LAST")
    off = "--patch", "subagents", "--set", "tool-bash.disabled=true"
    own, childs = box.run(*fleet.flags, *off, task).stdout.split("/")
    assert "read" in own and "read" in childs and "bash" not in own + childs


def test_a_worker_that_would_be_less_careful_than_the_caller_refuses(fleet, box):
    fleet.worker()
    for flags, said in [
        (gatekeeper(box), "lacks middleware that the caller's profile has: ./gatekeeper.py"),
        (["--patch", "sandbox"], 'works in the world "local", not "sandbox"'),
    ]:
        assert said in box.run(*fleet.flags, *flags, *ALL, do("run touch ran"), status=2).stderr
    assert not (box.work / "ran").exists()


def test_a_prompt_that_a_workers_guard_refuses_never_reaches_the_model(fleet, box):
    fleet.worker(*gatekeeper(box))
    assert "DENIED: that is a secret" in box.run(*fleet.flags, "my secret", status=1).stderr
    assert "secret" not in box.run(*fleet.flags, "--continue", do("say ALL")).stdout


def test_the_key_stays_with_the_worker_and_temporal_gets_only_ids(fleet, box, model):
    model.script(says("the reply"))
    route = f"openai-chat.routes.lab={{base_url: '{model.url}', api_key_env: LAB_KEY}}"
    fleet.worker("--set", route, env={"LAB_KEY": "sk-of-the-worker"})
    assert box.run(*fleet.flags, "--model", "lab/m", "the prompt").stdout == "the reply\n"
    assert model.headers[0]["authorization"] == "Bearer sk-of-the-worker"
    assert "sk-of-the-worker" not in str(fleet.sql("SELECT s::text FROM seamline.sessions s") + fleet.events())

    [id] = fleet.ids()
    history = fleet.cli("workflow", "show", "--workflow-id", id, "--output", "json", "--no-json-shorthand-payloads")
    payloads = [json.loads(base64.b64decode(data)) for data in re.findall(r'"data":\s*"([^"]+)"', history)]
    tickets = [each for each in payloads if isinstance(each, dict)]
    assert tickets == [{"session": id, "epoch": 1, "work": "turn", "seq": 2, "silence": 4, "worker": None}] * 2
    assert not any(isinstance(each, str | list) for each in payloads)


def test_what_a_worker_lacks_is_blamed_on_it(fleet, box, model):
    worker = fleet.worker(*model.flags)
    flags = "--patch", "fleet", *fleet.where_flags
    said = box.run(*flags, "--model", "openai/gpt-5.4", "go", status=1).stderr
    assert f'AUTH: on the worker {worker.name}, the route "openai" has no key. Give the key to the workers' in said
    assert box.run(*flags, *model.flags, "go").stdout == "done\n"
    other = "--base-url", f"{model.url}/other", "--model", "m"
    assert "was not started with this --base-url" in box.run(*flags, *other, "go", status=2).stderr


async def test_a_session_is_one_workflow_and_keeps_its_worker_and_its_jobs_until_it_is_closed(fleet, box):
    fleet.pair()
    keywords = fleet.keywords() | {"patch": ["jobs", "fleet"]}
    async with Harness("base", approve="all", **keywords) as harness, harness.session() as session:
        await session.run(
            do('job {"action": "start", "command": "echo $$ > pid; echo up; sleep 600", "wait_for": "up"}')
        )
        for _ in range(4):
            assert "is running" in (await session.run(do('job {"action": "list"}', "say LAST"))).text
    await soon(lambda: not alive(int((box.work / "pid").read_text())))

    def runs():
        return json.loads(fleet.cli("workflow", "list", "--query", f"WorkflowId='{session.id}'", "--output", "json"))

    await soon(lambda: [each["status"] for each in runs()] == ["WORKFLOW_EXECUTION_STATUS_COMPLETED"])
    assert fleet.cli("workflow", "show", "--workflow-id", session.id).count("ActivityTaskScheduled") == 5


def test_a_signal_to_the_caller_stops_the_command_on_the_worker(fleet, box):
    fleet.worker()
    caller = box.start(*fleet.flags, *ALL, do("run echo so far; echo $$ > p; mv p pid; sleep 600"))
    assert eventually((box.work / "pid").exists)
    caller.terminate()
    assert caller.wait(20) == 143
    assert eventually(lambda: not alive(int((box.work / "pid").read_text())))
    assert of_type(fleet.events(), "turn/end")[0]["outcome"] == "aborted" and "so far" in results(fleet.events())[0]


def test_with_no_worker_the_caller_says_so_and_a_cancelled_turn_is_never_run(fleet, box):
    caller = box.start(*fleet.flags, *ALL, do("run touch ran"))
    assert "Waiting for a worker. None is running." in caller.stderr.readline()
    caller.terminate()
    assert caller.wait(20) == 143
    fleet.worker()
    assert box.run(*fleet.flags, "--continue", do("say again")).stdout == "again \n"
    assert [each["outcome"] for each in of_type(fleet.events(), "turn/end")] == ["aborted", "completed"]
    assert not (box.work / "ran").exists()


def test_a_turn_outlives_its_caller_and_then_nobody_is_there_to_ask(fleet, box):
    fleet.worker()
    allowed = "--set", "approvals.allow.command=[bash wait.sh]"
    box.write("wait.sh", until_there("go"))
    caller = box.start(*fleet.flags, *allowed, do("run bash wait.sh", "run touch ran"))
    fleet.wait_for("tool/call")
    caller.kill()
    caller.wait()
    assert "a worker is taking a turn" in box.run(*fleet.flags, "--continue", "more", status=1).stderr
    box.write("go", "")
    assert fleet.wait_for("turn/end")["data"]["outcome"] == "completed"
    assert "nobody has approved it" in results(fleet.events())[1]


async def test_a_workflow_that_is_terminated_fails_the_turn_and_stops_the_command(fleet, box):
    fleet.worker()
    turn = asyncio.create_task(failure(do("run echo $$ > p; mv p pid; sleep 600"), approve="all", **fleet.keywords()))
    await soon((box.work / "pid").exists)
    await asyncio.to_thread(fleet.cli, "workflow", "terminate", "--workflow-id", fleet.ids()[0])
    assert (await turn).code == "WORKER_LOST"
    await soon(lambda: not alive(int((box.work / "pid").read_text())))
    assert len(of_type(fleet.events(), "turn/end")) == 1


def test_a_worker_with_another_database_is_found_out(fleet, box):
    fleet.worker(env={"SEAMLINE_POSTGRES_URL": fleet.server.url()})
    assert "Give the workers the same database" in box.run(*fleet.flags, "go", status=1).stderr


def test_a_turn_that_was_queued_by_a_caller_that_died_is_void_once_the_session_is_resumed(fleet, box):
    caller = box.start(*fleet.flags, *ALL, do("run touch ran"))
    assert "Waiting for a worker" in caller.stderr.readline()
    caller.kill()
    caller.wait()
    resumed = box.start(*fleet.flags, "--continue", do("say again"))
    fleet.wait_for("turn/start", 2)
    fleet.worker()
    assert resumed.communicate(timeout=60)[0] == "again \n" and not (box.work / "ran").exists()


def test_the_caller_is_told_of_tools_that_the_worker_lacks(fleet, box):
    fleet.worker("--set", "tool-bash.disabled=true")
    assert "The worker lacks these tools, so add them to its profile: bash." in box.run(*fleet.flags, "go").stderr


def test_a_prompt_that_was_cancelled_before_any_guard_saw_it_is_never_sent(fleet, box):
    caller = box.start(*fleet.flags, "my secret")
    assert "Waiting for a worker" in caller.stderr.readline()
    caller.terminate()
    caller.wait(20)
    fleet.worker(*gatekeeper(box))
    assert "secret" not in box.run(*fleet.flags, "--continue", do("say ALL")).stdout


def test_a_home_in_a_rule_is_the_callers(fleet, box):
    fleet.worker()
    (private := box.home / "private").write_text("hidden")
    task = do("read " + json.dumps({"path": str(private)}), "say LAST")
    assert "denies it" in box.run(*fleet.flags, *ALL, "--set", "approvals.deny.read=[~/private]", task).stdout


def test_a_caller_with_no_policy_does_not_get_the_workers(fleet, box):
    fleet.worker(*ALL)
    box.run(*fleet.flags, "--set", "approvals.disabled=true", do("run touch ran"))
    assert not (box.work / "ran").exists()


def test_the_callers_bounds_on_subagents_hold(fleet, box):
    fleet.worker()
    write = do('write {"path": "made", "content": "x"}')
    task = "--patch", "subagents", do("subagent " + json.dumps({"agent": "spawn", "task": write}))
    for setting in "spawn.read_only=true", "tool-subagent.agents=[fork]", "spawn.tools=[read]":
        box.run(*fleet.flags, "--set", setting, *task)
        assert not (box.work / "made").exists()
    box.run(*fleet.flags, *task)
    assert (box.work / "made").exists()


def test_the_wait_for_a_worker_is_not_counted_in_a_turns_seconds(fleet, box):
    caller = box.start(*fleet.flags, "--set", "limits.seconds=2", do("run true"))
    assert "Waiting for a worker" in caller.stderr.readline()  # Which it says after those 2 s.
    fleet.worker()
    assert caller.communicate(timeout=60)[0] == "Done. \n"


async def test_a_turn_that_is_cancelled_at_once_leaves_the_jobs_alone(fleet):
    worker = fleet.worker()
    keywords = fleet.keywords() | {"patch": ["jobs", "fleet"]}
    async with Harness("base", approve="all", **keywords) as harness, harness.session() as session:
        await session.run(do('job {"action": "start", "command": "sleep 600"}'))
        worker.signal("SIGSTOP")
        turn = asyncio.create_task(session.run("Never mind."))
        await asyncio.to_thread(fleet.wait_for, "turn/start", 2)
        await asyncio.sleep(0.2)
        turn.cancel()
        await asyncio.wait([turn])
        worker.signal("SIGCONT")
        await asyncio.sleep(0.5)
        assert "is running" in (await session.run(do('job {"action": "list"}', "say LAST"))).text


def test_a_cancellation_reaches_the_worker_while_the_database_is_away(fleet, box):
    worker = fleet.worker()
    caller = box.start(*fleet.flags, *ALL, do("run echo $$ > p; mv p pid; sleep 600"))
    assert eventually((box.work / "pid").exists)
    fleet.server.stop()
    try:
        caller.terminate()
        assert eventually(lambda: not alive(int((box.work / "pid").read_text()))), worker.said()
    finally:
        fleet.server.start()


@pytest.mark.needs("bwrap")
def test_a_worker_whose_sandbox_is_not_the_callers_refuses(fleet, box):
    fleet.worker("--patch", "sandbox", "--set", "sandbox.network=true")
    said = box.run(*fleet.flags, "--patch", "sandbox", do("run touch ran"), status=2).stderr
    assert "the caller and the worker differ in sandbox.network" in said and not (box.work / "ran").exists()
    box.run(*fleet.flags, "--patch", "sandbox", "--set", "sandbox.network=true", do("run touch ran"))
    assert (box.work / "ran").exists()


def test_a_prompt_that_a_workers_middleware_rewrites_is_known_only_as_rewritten(fleet, box):
    redact = """
        from dataclasses import replace
        from seamline import hookimpl
        from seamline.llm import Text

        inject = ["agent"]

        @hookimpl
        def apply(ctx):
            ctx.on("agent/turn", lambda turn, next: next(replace(turn, content=[Text("do\\nsay ALL")])))
            ctx.agent.add_prompt(lambda session: f"Asked: {session.history.asked[0].text}")
    """
    box.write("redact.py", redact)
    fleet.worker("--patch", box.write("redact.yaml", "plugins: [{name: ./redact.py}]"))
    assert box.run(*fleet.flags, "my secret").stdout == "do\nsay ALL \n"
    assert of_type(fleet.events(), "request/header")[0]["system"].endswith("Asked: do\nsay ALL")
