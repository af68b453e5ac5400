"""Runs a batch on three workers, while two workers are killed, one is frozen and the database crashes."""

import json
import signal
from collections import Counter
from itertools import pairwise
from time import sleep, time

from rig.box import eventually, of_type, parse_lines
from rig.fleet import do

STEPS = 4


def run_with_faults(fleet, box, report=lambda text: None, *, tasks=200, at_once=24, slots=10, flags=()):
    """Run and check the batch. For each turn that a kill cut off, return the seconds until another worker took it."""
    lines = []
    for task in range(tasks):
        steps = [f"run echo {task}.{step} >> ran; sleep 0.2" for step in range(STEPS)]
        lines.append(json.dumps({"id": str(task), "task": do(*steps, f"say end of {task}")}))
    box.write("tasks.jsonl", "\n".join(lines))
    out = box.work / "results.jsonl"
    size = "--set", f"worker.concurrency={slots}"
    workers = [each.ready() for each in [fleet.launch(*size) for _ in range(3)]]
    options = "--out", out, "--concurrency", str(at_once), "--approve", "all", *fleet.flags, *flags
    batch = box.start("batch", "tasks.jsonl", *options)
    killed = {}

    def wait_for_share(share):
        assert eventually(lambda: out.exists() and out.read_text().count("\n") >= share * tasks, 200), batch.poll()

    def kill(number):
        killed[workers[number].name] = freeze_in_a_command(fleet, workers[number])
        workers[number].signal("SIGKILL")
        dead, workers[number] = workers[number], fleet.worker(*size)
        assert eventually(lambda: not last_events(fleet, dead), 60)  # Keeps the next fault out of the delays.

    wait_for_share(0.075)
    kill(0)
    wait_for_share(0.225)
    frozen_at = freeze_in_a_command(fleet, workers[1])
    assert eventually(lambda: not has_a_command(fleet, workers[1]), 60)
    report(f"Other workers had taken all the frozen worker's commands after {time() - frozen_at:.1f} s.")
    workers[1].signal("SIGCONT")
    wait_for_share(0.55)
    fleet.server.stop(signal.SIGQUIT)  # With no checkpoint, as in a crash.
    fleet.server.start()
    wait_for_share(0.7)
    kill(2)
    errors = batch.communicate(timeout=300)[1]
    assert batch.returncode == 0, errors

    results = parse_lines(out.read_text())
    assert sorted((int(each["id"]), each["text"]) for each in results) == [(n, f"end of {n} ") for n in range(tasks)]
    ran = Counter((box.work / "ran").read_text().split())
    assert set(ran.values()) == {1} and len(fleet.ids()) == tasks
    assert "the turn is left to another" in workers[1].stderr()

    delays, interrupted = [], 0
    for result in results:
        events = fleet.events(result["session"])
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert [each["outcome"] for each in of_type(events, "turn/end")] == ["completed"]
        outcomes = of_type(events, "tool/result")
        assert len(outcomes) == STEPS
        for step, outcome in enumerate(outcomes):
            assert "nterrupted" in str(outcome) if outcome["is_error"] else f"{result['id']}.{step}" in ran
            interrupted += outcome["is_error"]
        for previous, following in pairwise(event for event in events if event["type"] == "worker/start"):
            if (kill_time := killed.get(previous["data"]["worker"])) and following["time"] / 1000 > kill_time:
                delays.append(following["time"] / 1000 - kill_time)
    report(
        f"{tasks} tasks complete. {len(ran)} commands ran, each once. {interrupted} calls were marked as interrupted."
    )
    return delays


def last_events(fleet, worker):
    """Return the type of the latest logged event in each turn that the worker is running."""
    lent = "SELECT string_agg(lines, '' ORDER BY last) FROM seamline.sessions JOIN seamline.batches ON session = id"
    logs = [parse_lines(lines) for (lines,) in fleet.sql(f"{lent} WHERE borrower IS NOT NULL GROUP BY id")]
    taken = [(starts[-1]["worker"], log[-1]["type"]) for log in logs if (starts := of_type(log, "worker/start"))]
    return [latest for name, latest in taken if name == worker.name and latest != "turn/end"]


def has_a_command(fleet, worker):
    return "tool/call" in last_events(fleet, worker)


def freeze_in_a_command(fleet, worker):
    """Stop the worker while it runs a command, and return the time of the stop."""
    for _ in range(200):
        worker.signal("SIGSTOP")
        frozen_at = time()
        if has_a_command(fleet, worker):
            return frozen_at
        worker.signal("SIGCONT")
        sleep(0.1)
    raise AssertionError("the worker got no work")
