import pytest

from rig.box import eventually
from rig.fleet import NEEDS_FLEET, do, wait_for_file

pytestmark = NEEDS_FLEET


@pytest.fixture
def flags(fleet):
    fleet.worker("--approve", "all")
    return [*fleet.flags, "--approve", "all", "--route-concurrency", "steps=1"]


def test_a_worker_ends_the_turn_of_a_batch_that_was_killed(batch, box, fleet, flags):
    batch.write({"id": "a", "task": do(f"run echo x >> ran; {wait_for_file('go')}", "say Heron")}, "b")
    killed = batch.start(*flags)
    assert eventually((box.work / "ran").exists, 40)
    killed.kill()
    killed.wait()

    again = batch.start(*flags)
    assert any("Waiting for sessions" in line for line in again.stderr)
    box.write("go", "")

    assert again.wait(60) == 0 and "Cost: $0.0300" in again.stderr.read()
    assert batch.results["a"]["text"].strip() == "Heron" and (box.work / "ran").read_text() == "x\n"
    assert [event["type"] for event in fleet.events(batch.results["a"]["session"])].count("turn/start") == 1


def test_the_budget_stops_a_turn_on_a_worker(batch, box, flags):
    batch.write({"id": "a", "task": do("run true", "say wait:/never")})
    assert "BUDGET" in box.run(*batch.command, *flags, "--budget", "0.01", status=1).stderr
    assert not batch.results
