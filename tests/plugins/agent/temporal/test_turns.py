"""Turns on a worker, as the caller sees them."""

import asyncio
import json
import re
from datetime import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from rig.agent import failure
from rig.box import eventually, is_alive, of_type
from rig.fleet import NEEDS_FLEET, do, results, shared_fleet, wait_for_file, wait_until
from rig.web import prompt_guard
from seamline import Harness
from seamline.agent import TurnFailed

pytestmark = NEEDS_FLEET

ALL = "--approve", "all"


@pytest.fixture(scope="module")
def one_worker(postgres, temporal, tmp_path_factory):
    """Its approval mode and its limit are there to be overruled."""
    with shared_fleet(postgres, temporal, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.worker(*ALL, "--max-steps", "50", "--set", "approvals.deny.command=[rm]")
        yield fleet


@pytest.fixture
def fleet(one_worker, box):
    one_worker.serve(box)
    yield one_worker
    one_worker.sql("DELETE FROM seamline.sessions")
    one_worker.check_workers()


def test_a_task_runs_on_a_worker_in_the_callers_folder(fleet, box):
    [worker] = fleet.workers
    events = box.events(*fleet.flags, *ALL, do("run echo made > here.txt", "say TOOLS PID"))
    assert (box.work / "here.txt").read_text() == "made\n" and not box.logs()
    assert events == fleet.events() and events[-1]["type"] == "turn/end"
    answer = box.run(*fleet.flags, "--continue", do("say ALL")).stdout
    assert f"bash edit glob grep read write {worker.process.pid}" in answer
    [logged_at] = re.findall(f"(?m)^(.*) {fleet.ids()[0]}: turn 1 completed$", worker.stderr())
    assert datetime.fromisoformat(logged_at).tzinfo


async def test_the_callers_limits_and_choices_hold_on_the_worker(fleet):
    globs = do(*[f'glob {{"pattern": "{number}"}}' for number in range(5)])
    assert (await failure(globs, max_steps=2, **fleet.keywords())).code == "MAX_STEPS"
    assert (await failure(globs, max_cost=0.025, **fleet.keywords())).result.usage.cost == pytest.approx(0.03)
    async with Harness("base", thinking="high", **fleet.keywords()) as harness:
        assert (await harness.run(do("say THINKING"))).text == "high "
        assert (await harness.run(do('say {"a": 1}'), output={"type": "object"})).output == {"a": 1}
        assert "nobody has approved it" in (await harness.run(do("run true", "say LAST"))).text


def test_settings_from_the_callers_config_file_survive_the_overlay(fleet, box):
    (box.home / ".seamline").mkdir()
    settings = "plugins: [{id: agent-loop, config: {model: steps/mine, thinking: low}}]"
    (box.home / ".seamline/config.yaml").write_text(settings)
    assert box.run("--patch", "fleet", *fleet.setting_flags, do("say THINKING")).stdout == "low \n"
    assert of_type(fleet.events(), "turn/start")[0]["model"] == "steps/mine"


def test_a_deny_rule_of_either_side_beats_approve_all(fleet, box):
    task = do("run rm x", "run touch y", "run echo fine")
    shown = results(box.events(*fleet.flags, *ALL, "--set", "approvals.deny.command=[touch]", task))
    assert ["denies it" in text for text in shown] == [True, True, False]


def test_a_home_in_a_rule_is_the_callers(fleet, box):
    (private := box.home / "private").write_text("hidden")
    task = do("read " + json.dumps({"path": str(private)}), "say LAST")
    assert "denies it" in box.run(*fleet.flags, *ALL, "--set", "approvals.deny.read=[~/private]", task).stdout


def test_a_caller_with_no_policy_does_not_get_the_workers(fleet, box):
    box.run(*fleet.flags, "--set", "approvals.disabled=true", do("run touch ran"))
    assert not (box.work / "ran").exists()


def test_a_tool_that_the_caller_has_switched_off_is_not_there_for_a_subagent_either(fleet, box):
    task = do("subagent " + json.dumps({"agent": "spawn", "task": do("say TOOLS")}), "say TOOLS / LAST")
    off = "--patch", "subagents", "--set", "tool-bash.disabled=true"
    own, childs = box.run(*fleet.flags, *off, task).stdout.split("/")
    assert "read" in own and "read" in childs and "bash" not in own + childs


def test_the_callers_bounds_on_subagents_hold(fleet, box):
    write = do('write {"path": "made", "content": "x"}')
    task = "--patch", "subagents", do("subagent " + json.dumps({"agent": "spawn", "task": write}))
    for setting in "spawn.read_only=true", "tool-subagent.agents=[fork]", "spawn.tools=[read]":
        box.run(*fleet.flags, "--set", setting, *task)
        assert not (box.work / "made").exists()
    box.run(*fleet.flags, *task)
    assert (box.work / "made").exists()


def test_a_worker_that_would_be_less_careful_than_the_caller_refuses(fleet, box):
    for flags, said in [
        (prompt_guard(box), "lacks middleware that the caller's profile has: ./prompt_guard.py"),
        (["--patch", "sandbox"], 'works in the world "local", not "sandbox"'),
    ]:
        assert said in box.run(*fleet.flags, *flags, *ALL, do("run touch ran"), status=2).stderr
    assert not (box.work / "ran").exists()


def test_a_signal_to_the_caller_stops_the_command_on_the_worker(fleet, box):
    caller = fleet.caller(*ALL, do("run echo so far; echo $$ > p; mv p pid; sleep 600"))
    assert eventually((box.work / "pid").exists)
    caller.signal("SIGTERM")
    caller.finish(143)
    assert eventually(lambda: not is_alive(int((box.work / "pid").read_text())))
    assert of_type(fleet.events(), "turn/end")[0]["outcome"] == "aborted" and "so far" in results(fleet.events())[0]


def test_a_turn_outlives_its_caller_and_then_nobody_is_there_to_ask(fleet, box):
    allowed = "--set", "approvals.allow.command=[bash wait.sh]"
    box.write("wait.sh", wait_for_file("go"))
    caller = fleet.caller(*allowed, do("run bash wait.sh", "run touch ran"))
    fleet.wait_for("tool/call")
    caller.signal("SIGKILL")
    caller.finish(-9)
    assert "a worker is taking a turn" in box.run(*fleet.flags, "--continue", "more", status=1).stderr
    box.write("go", "")
    assert fleet.wait_for("turn/end")["data"]["outcome"] == "completed"
    assert "nobody has approved it" in results(fleet.events())[1]


async def test_a_workflow_that_is_terminated_fails_the_turn_and_stops_the_command(fleet, box):
    turn = asyncio.create_task(failure(do("run echo $$ > p; mv p pid; sleep 600"), approve="all", **fleet.keywords()))
    await wait_until((box.work / "pid").exists)
    await asyncio.to_thread(fleet.cli, "workflow", "terminate", "--workflow-id", fleet.ids()[0])
    assert (await turn).code == "WORKER_LOST"
    await wait_until(lambda: not is_alive(int((box.work / "pid").read_text())))
    assert len(of_type(fleet.events(), "turn/end")) == 1


async def test_the_callers_validator_judges_the_answer_before_the_turn_ends(fleet):
    refused = []

    def refuse(answer):
        refused.append(answer)
        raise ValueError("it is too low")

    class Answer(BaseModel):
        n: Annotated[int, AfterValidator(refuse)]

    async with Harness(**fleet.keywords()) as harness:
        with pytest.raises(TurnFailed, match="BAD_OUTPUT"):
            await harness.run(do('say {"n": 1}'), output=Answer)
    assert refused == [1] and [end["outcome"] for end in of_type(fleet.events(), "turn/end")] == ["failed"]
