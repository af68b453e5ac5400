import pytest

from rig.agent import play, scripted
from rig.box import is_alive
from seamline.testing import calls

pytestmark = pytest.mark.needs("bash")


def job(action, **input):
    return calls("job", action=action, **input)


async def result_texts(*replies):
    return [result.text for result in await play(*replies, patch="jobs", approve="all")]


async def test_a_job_is_listed_tailed_waited_for_and_stopped(box):
    assert await result_texts(
        job(
            "start",
            command="printf lis; sleep 0.05; echo tening; sleep 300 & echo $! > pid; wait",
            wait_for="listening",
        ),
        job("start", command="until [ -e go ]; do sleep 0.01; done; echo built; exit 3"),
        job("wait", id=2, wait_for="built", timeout=0.05),
        calls("write", path="go", content=""),
        job("wait", id=2),
        job("wait", id=1, wait_for="listening"),
        job("stop", id=1),
        calls("bash", command="kill -0 $(cat pid) 2> /dev/null || echo gone"),
    ) == [
        "listening\n[Job 1 is running.]",
        "[Job 2 is running.]",
        "[Job 2 is running. It has not printed 'built'.]",
        "Wrote go.",
        "built\n[Job 2 has ended. Exit status 3.]",
        "[Job 1 is running.]",
        "[Job 1 has ended. Ended by signal 15.]",
        "gone",
    ]


async def test_jobs_end_with_the_run_and_their_ids_are_not_used_again(box):
    first = job("start", command="echo $$ > pid; echo up; exec sleep 300", wait_for="up")
    later = job("tail", id=1), job("start", command="seq 100000"), job("wait"), job("list"), "done"
    harness, model = scripted(first, "done", *later, patch="jobs", approve="all")
    async with harness:
        session = (await harness.run("go")).session_id
        assert not is_alive(int((box.work / "pid").read_text()))
        await harness.run("again", resume=session)
    _, old, _, flood, listing = (result.text for result in model.results)
    assert "ended with it" in old and "bytes are left out" in flood
    assert listing == "Job 2, `seq 100000`, has ended. Exit status 0."


async def test_a_job_needs_approval(box):
    [result] = await play(job("start", command="touch made"), patch="jobs")
    assert result.is_error and "nobody has approved" in result.text


async def test_a_job_is_awaited_by_the_text_that_the_model_would_see():
    command = r"printf '1%%\r\033[1mLocal\033[0m: up\033[3'; until [ -e go ]; do sleep 0.01; done; printf '2mbye'"
    start, go = job("start", command=command, wait_for="Local: up"), calls("write", path="go", content="")
    shown = await result_texts(start, go, job("wait"))
    assert shown[::2] == ["Local: up\n[Job 1 is running.]", "bye\n[Job 1 has ended. Exit status 0.]"]
