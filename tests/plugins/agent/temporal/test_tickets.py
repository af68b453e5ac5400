"""A turn that waits for a worker, follows another turn, or is cancelled."""

import asyncio
import json

from rig.box import eventually, is_alive, of_type
from rig.fleet import NEEDS_FLEET, do, wait_until
from seamline import Harness

pytestmark = NEEDS_FLEET

ALL = "--approve", "all"


def waiting(fleet, *arguments):
    caller = fleet.caller(*arguments)
    assert eventually(lambda: "Waiting for a worker. None is running." in caller.stderr(), 60), caller.stderr()
    return caller


def test_a_turn_that_is_cancelled_before_any_worker_has_it_is_never_run_and_never_sent(fleet, box):
    caller = waiting(fleet, *ALL, do("run touch secret"))
    caller.signal("SIGTERM")
    caller.finish(143)
    fleet.worker()
    assert box.run(*fleet.flags, "--continue", do("say again ALL")).stdout.startswith("again ")
    assert [each["outcome"] for each in of_type(fleet.events(), "turn/end")] == ["aborted", "completed"]
    assert "secret" not in str(of_type(fleet.events(), "assistant/message")) and not (box.work / "secret").exists()


def test_the_turn_of_a_caller_that_died_is_void_after_a_resume_and_no_wait_counts_as_a_turns_time(fleet, box):
    caller = waiting(fleet, *ALL, do("run touch ran"))
    caller.signal("SIGKILL")
    caller.finish(-9)
    resumed = waiting(fleet, "--continue", "--set", "limits.seconds=2", do("run true", "say again"))  # For over 2 s.
    fleet.worker()
    assert resumed.finish() == "again \n" and not (box.work / "ran").exists()


async def test_a_session_is_one_workflow_and_keeps_its_worker_and_its_jobs_until_it_is_closed(fleet, box):
    fleet.pair()
    keywords = fleet.keywords() | {"patch": ["jobs", "fleet"]}
    async with Harness("base", approve="all", **keywords) as harness, harness.session() as session:
        await session.run(
            do('job {"action": "start", "command": "echo $$ > pid; echo up; sleep 600", "wait_for": "up"}')
        )
        for _ in range(4):
            assert "is running" in (await session.run(do('job {"action": "list"}', "say LAST"))).text
    await wait_until(lambda: not is_alive(int((box.work / "pid").read_text())))

    def runs():
        return json.loads(fleet.cli("workflow", "list", "--query", f"WorkflowId='{session.id}'", "--output", "json"))

    await wait_until(lambda: [each["status"] for each in runs()] == ["WORKFLOW_EXECUTION_STATUS_COMPLETED"])
    assert fleet.cli("workflow", "show", "--workflow-id", session.id).count("ActivityTaskScheduled") == 5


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
    caller = fleet.caller(*ALL, do("run echo $$ > p; mv p pid; sleep 600"))
    assert eventually((box.work / "pid").exists)
    fleet.server.stop()
    try:
        caller.signal("SIGTERM")
        assert eventually(lambda: not is_alive(int((box.work / "pid").read_text()))), worker.stderr()
    finally:
        fleet.server.start()
