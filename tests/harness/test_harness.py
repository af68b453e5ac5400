import asyncio
import itertools
import json
from contextlib import asynccontextmanager

import pytest

from rig.agent import log_of, logged, plugin, run, scripted
from seamline import Harness, SeamlineError
from seamline.agent import TurnFailed
from seamline.sessions import Session
from seamline.testing import Fails, calls


async def test_a_stream_gives_the_events_of_the_log():
    harness, _ = scripted(calls("glob", pattern="*"), "done")
    async with harness:
        events = [event async for event in harness.stream("go")]
    assert b"".join(event.as_line() for event in events) == log_of(events[0].data["id"]).read_bytes()


async def test_a_session_continues_and_usage_is_that_of_the_turn():
    harness, model = scripted("one", "two")
    async with harness:
        first = await harness.run("a")
        second = await harness.run("b", resume=first.session_id)
    assert [message.text for message in model.requests[1].messages] == ["a", "one", "b"]
    assert (second.text, second.usage.output, second.session_id) == ("two", 1, first.session_id)


async def test_a_failure_has_its_code_and_the_session_to_resume():
    harness, _ = scripted(Fails(error="QUOTA"))
    async with harness:
        with pytest.raises(TurnFailed) as failed:
            await harness.run("go")
    last = json.loads(log_of(failed.value.result.session_id).read_text().splitlines()[-1])
    assert failed.value.code == last["data"]["error"]["code"] == "QUOTA"


async def test_the_workspace_is_cwd(box):
    box.write("project/a.txt", "alpha")
    harness, _ = scripted(calls("read", path="a.txt"), lambda request: request.messages[-1].text, cwd="project")
    async with harness:
        assert (await harness.run("go")).text == "alpha"


async def test_misuse_says_what_to_do():
    with pytest.raises(SeamlineError, match="async with"):
        await Harness().run("go")
    with pytest.raises(SeamlineError, match="not a folder"):
        Harness(cwd="absent")
    with pytest.raises(SeamlineError, match="extends: base"):
        Harness("vendors")


async def test_an_open_session_keeps_its_resources_and_takes_one_turn_at_a_time():
    def count(session: Session):
        return next(session.memo("count", itertools.count))

    counter = plugin(lambda ctx: ctx.tools.tool(count), "tools")
    harness, _ = scripted(*[calls("count"), lambda request: request.messages[-1].text] * 2, plugins=[counter])
    async with harness:
        async with harness.session() as chat:
            first, busy = await asyncio.gather(chat.run("a"), chat.run("b"), return_exceptions=True)
            assert (first.text, busy.code, (await chat.run("c")).text) == ("0", "SESSION_BUSY", "1")
        with pytest.raises(SeamlineError, match="closed"):
            await chat.run("d")


async def test_leaving_the_harness_aborts_a_running_turn(box):
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.Future()

    harness, _ = scripted(calls("wait"), plugins=[plugin(lambda ctx: ctx.tools.tool(wait), "tools")])
    async with harness:
        turn = asyncio.create_task(harness.run("go"))
        await started.wait()
    assert logged(box.logs()[0].stem, "turn/end")[0]["outcome"] == "aborted"
    with pytest.raises(asyncio.CancelledError):
        await turn


async def test_a_plugin_that_will_not_stop_is_cancelled_and_the_rest_stop(monkeypatch, caplog):
    monkeypatch.setattr("seamline._util.closing.SECONDS_TO_STOP", 0.05)
    stopped = []

    @asynccontextmanager
    async def life(seconds):
        yield
        await asyncio.sleep(seconds)
        stopped.append(seconds)

    def apply(ctx):
        ctx.lifespan(life(0))
        ctx.lifespan(life(600))
        ctx.agent.add_prompt(lambda session: session.resource("mine", lambda: life(600)))

    assert (await run(patch="mock", plugins=[plugin(apply, "agent")])).outcome == "completed"
    assert stopped == [0] and caplog.text.count("was cancelled") == 2
