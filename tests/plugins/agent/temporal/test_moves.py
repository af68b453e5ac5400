"""Workers that die, freeze or drain in the middle of a turn."""

import asyncio
import json

from rig.box import eventually, is_alive, of_type
from rig.fleet import NEEDS_FLEET, do, wait_for_file, wait_until
from rig.fleet_faults import run_with_faults
from seamline import Harness
from seamline_plugins.agent.temporal.worker.preflight import MOVE_NOTICE

pytestmark = NEEDS_FLEET

JOB = 'job {"action": "start", "command": "echo $$ > job; echo up; sleep 600", "wait_for": "up"}'
HELD = f"run echo two >> ran; {wait_for_file('go')}"


def start(fleet, *steps, flags=()):
    return fleet.caller(*fleet.short_silence, "--approve", "all", "--patch", "jobs", *flags, do(*steps))


def has_run(box, *words):
    return (box.work / "ran").exists() and (box.work / "ran").read_text().split() == list(words)


def test_through_many_faults_each_task_completes_with_no_command_run_twice_and_no_gap_in_its_log(fleet, box):
    assert run_with_faults(fleet, box, tasks=40, at_once=6, slots=2, flags=fleet.short_silence), (
        "no turn was moved by a kill"
    )


def test_after_a_kill_another_continues_and_runs_nothing_twice(fleet, box):
    fleet.pair()
    caller = start(fleet, JOB, "run echo one >> ran", HELD, "run echo three >> ran", "say ALL")
    assert eventually(lambda: has_run(box, "one", "two"))
    fleet.worker_at().signal("SIGKILL")
    seen = caller.finish()
    assert has_run(box, "one", "two", "three") and not is_alive(int((box.work / "job").read_text()))
    assert seen.index("nterrupted") < seen.index(MOVE_NOTICE)
    events = fleet.events()
    assert len(of_type(events, "turn/start")) == len(of_type(events, "turn/end")) == 1
    assert of_type(events, "assistant/chunk")[-1]["step"] == 5


def test_a_reply_that_was_cut_off_is_asked_for_again_and_counts_as_one_step(fleet, box):
    fleet.pair()
    caller = start(fleet, "run true", f"say half wait:{box.root}/go whole ALL", flags=["--max-steps", "2"])
    assert eventually(lambda: "half" in json.dumps(of_type(fleet.events(), "assistant/chunk")))
    fleet.worker_at().signal("SIGKILL")
    (box.root / "go").touch()
    seen = caller.finish()
    assert seen.startswith("half whole do") and MOVE_NOTICE not in seen


def test_a_frozen_worker_that_wakes_writes_nothing_and_runs_nothing_more(fleet, box):
    fleet.pair()
    caller = start(fleet, HELD, "run echo three >> ran", f"say wait:{box.root}/end PID")
    assert eventually(lambda: has_run(box, "two"))
    (frozen := fleet.worker_at()).signal("SIGSTOP")
    box.write("go", "")  # So that it has a result to log when it wakes, and a next step to take.
    assert eventually(lambda: has_run(box, "two", "three"))
    frozen.signal("SIGCONT")
    assert eventually(lambda: "the turn is left to another" in frozen.stderr())
    (box.root / "end").touch()
    other = fleet.worker_at(2)
    assert int(caller.finish()) == other.process.pid
    assert has_run(box, "two", "three") and len(of_type(fleet.events(), "tool/result")) == 2

    other.signal("SIGKILL")
    assert int(start(fleet, "say PID").finish()) == frozen.process.pid


def test_sigterm_lets_the_step_end_and_then_moves_the_turn(fleet, box):
    first = fleet.worker()
    caller = start(fleet, f"{HELD}; echo whole", "say LAST PID")
    assert eventually(lambda: has_run(box, "two"))
    first.signal("SIGTERM")
    second = fleet.worker()
    assert first.process.poll() is None
    box.write("go", "")
    assert caller.finish().split() == ["whole", str(second.process.pid)]
    assert first.process.wait(20) == 143


def test_a_step_that_outlasts_the_drain_is_interrupted_and_the_turn_continues(fleet, box):
    first = fleet.worker("--set", "worker.drain=0.5")
    caller = start(fleet, HELD, "say LAST")
    assert eventually(lambda: has_run(box, "two"))
    first.signal("SIGTERM")
    assert first.process.wait(20) == 143
    fleet.worker()
    assert "nterrupted" in caller.finish() and has_run(box, "two")


def test_ctrl_c_at_a_worker_does_not_end_its_turns(fleet, box):
    fleet.pair()
    caller = start(fleet, HELD, "say the end")
    assert eventually(lambda: has_run(box, "two"))
    (first := fleet.worker_at()).signal("SIGINT")
    assert first.process.wait(20) == 130 and caller.finish() == "the end \n"


async def test_between_turns_the_model_is_told_once_that_its_jobs_have_gone(fleet):
    first = fleet.worker()
    keywords = fleet.keywords() | {"patch": ["jobs", "fleet"]}
    async with Harness("base", approve="all", **keywords) as harness, harness.session() as session:
        await session.run(do(JOB))
        first.signal("SIGKILL")
        fleet.worker()
        assert MOVE_NOTICE in (await session.run(do("say ALL"))).text
        await session.run("And again.")
    assert json.dumps(of_type(fleet.events(), "user/message")).count(MOVE_NOTICE) == 1


def test_a_turn_that_kills_each_worker_is_given_up(fleet, box):
    caller = fleet.caller("--set", "agent-loop.silence=1", do("die"))
    for _ in range(5):
        assert fleet.worker().process.wait(30) == -9
    survivor = fleet.worker()
    caller.finish(1)
    assert "WORKER_LOST: 5 workers were lost in one step" in caller.stderr() and survivor.process.poll() is None


def test_a_turn_outlasts_a_restart_of_temporal(fleet, box):
    fleet.worker()
    caller = fleet.caller("--approve", "all", do(HELD, "run echo three >> ran"))
    assert eventually(lambda: has_run(box, "two"))
    fleet.temporal.stop()
    fleet.temporal.start()
    box.write("go", "")
    assert caller.finish() == "Done. \n" and has_run(box, "two", "three")


def test_an_answer_that_a_hook_was_judging_is_judged_after_the_move(fleet, box):
    hook = {"type": "command", "command": f"echo judged >> ran; {wait_for_file('go')}"}
    file = box.write("hooks.json", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    row = {"name": "hooks-claude-code", "config": {"file": str(file)}}
    fleet.pair("--patch", box.write("hooked.json", json.dumps({"plugins": [row]})))
    caller = start(fleet, "say the answer")
    assert eventually(lambda: has_run(box, "judged") and of_type(fleet.events(), "assistant/message"))
    fleet.worker_at().signal("SIGKILL")
    assert eventually(lambda: has_run(box, "judged", "judged"))
    box.write("go", "")
    assert caller.finish() == "the answer \n"


async def test_a_worker_that_was_skipped_ends_the_jobs_that_it_had(fleet, box):
    first = fleet.worker()
    keywords = fleet.keywords() | {"patch": ["jobs", "fleet"]}
    async with Harness("base", approve="all", **keywords) as harness, harness.session() as session:
        await session.run(do(JOB))
        fleet.worker()
        first.signal("SIGSTOP")
        turn = asyncio.create_task(session.run(do(HELD)))
        await wait_until(lambda: has_run(box, "two"), 60)
        first.signal("SIGCONT")
        await wait_until(lambda: not is_alive(int((box.work / "job").read_text())))
        box.write("go", "")
        await turn
