"""Plugins that exit, or never answer."""

import asyncio
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from rig.agent import adapter, failure, logged, middleware, play, plugin, run, scripted
from rig.box import of_type, parse_lines
from seamline import SeamlineError
from seamline._kernel import tree
from seamline.agent import TurnFailed
from seamline.llm import Finish, TextDelta
from seamline.testing import calls
from seamline.user import Question


class Odd(BaseException):
    pass


ESCAPES = pytest.mark.parametrize("escape", [SystemExit, asyncio.CancelledError, Odd])


def raising(escape, place):
    async def around(value, next=None):
        raise escape

    async def stream(request, next=None):
        yield TextDelta("half")
        raise escape

    if place == "adapter":
        return adapter(stream)
    if place == "prompt":
        return plugin(lambda ctx: ctx.agent.add_prompt(around), "agent")
    return middleware(place, stream if place == "llm/stream" else around)


@ESCAPES
@pytest.mark.parametrize("place", ["adapter", "prompt", "llm/stream", "agent/step"])
async def test_an_exit_fails_the_turn_and_the_log_says_so(escape, place):
    harness, _ = scripted("done", plugins=[raising(escape, place)])
    async with harness:
        with pytest.raises(TurnFailed, match=f"INTERNAL: {escape.__name__}") as failed:
            await harness.run("go", model="own/m" if place == "adapter" else None)
    assert [end["outcome"] for end in logged(failed.value.result.session_id, "turn/end")] == ["failed"]


@ESCAPES
@pytest.mark.parametrize("place", ["tools/call", "sessions/permit", "fs/write"])
async def test_an_exit_in_a_guard_stops_the_tool(box, escape, place):
    [result] = await play(calls("write", path="a.txt", content="x"), plugins=[raising(escape, place)])
    assert result.is_error and escape.__name__ in result.text and not (box.work / "a.txt").exists()


@ESCAPES
async def test_an_exit_before_the_turn_or_at_start_is_an_ordinary_error(escape):
    with pytest.raises(Exception, match=escape.__name__):
        await run(patch="mock", plugins=[raising(escape, "agent/turn")])

    @asynccontextmanager
    async def starting():
        raise escape
        yield

    with pytest.raises(SeamlineError, match=f"failed to start: {escape.__name__}"):
        await run(patch="mock", plugins=[plugin(lambda ctx: ctx.lifespan(starting))])


async def test_an_exit_in_a_task_of_a_plugin_fails_only_the_call_that_awaits_it():
    async def leave():
        sys.exit()

    async def spawning(call, next):
        return await (asyncio.gather(leave()) if call.name == "glob" else next(call))

    failed, worked = await play(
        calls("glob", pattern="*"), calls("grep", pattern="x"), plugins=[middleware("tools/call", spawning)]
    )
    assert failed.is_error and "sys.exit()" in failed.text and not worked.is_error
    assert asyncio.get_running_loop().get_task_factory() is None


@pytest.mark.parametrize("in_a_task", [True, False])
def test_the_exit_of_a_program_that_embeds_the_harness_is_its_own(in_a_task):
    tasks = []

    async def leave():
        sys.exit(3)

    def on_event(event):
        if event.type == "assistant/message":
            tasks.append(asyncio.create_task(leave()) if in_a_task else sys.exit(3))

    async def program():
        harness, _ = scripted("done")
        async with harness, harness.session(on_event=on_event) as chat:
            await chat.run("go")
            await asyncio.gather(*tasks, return_exceptions=True)

    with pytest.raises(SystemExit, match="3"):
        asyncio.run(program())


EXITS = """
    import asyncio, contextlib, sys
    from seamline import hookimpl

    async def leave(*_):
        sys.exit()

    async def spawn(step, next):
        await asyncio.create_task(leave())

    async def interrupt(step, next):
        raise KeyboardInterrupt

    @contextlib.asynccontextmanager
    async def ending():
        yield
        sys.exit()

    @hookimpl
    def apply(ctx):
        %s
"""


@pytest.mark.parametrize(
    ("line", "status", "endings"),
    [
        ("ctx.on('agent/step', spawn)", 1, ["failed"]),
        ("ctx.on('agent/step', interrupt)", 130, ["aborted"]),
        ("ctx.lifespan(ending)", 1, ["completed"]),
        ("ctx.face(leave)", 1, []),
    ],
)
def test_the_command_never_takes_an_exit_for_success(box, line, status, endings):
    box.write("exits.py", EXITS % line)
    box.write("p.yaml", "plugins: [{name: ./exits.py}]")
    profile = "base" if "face" in line else "headless"
    ran = box.run("--profile", profile, "--patch", "mock", "--patch", "p.yaml", "go", status=status)
    assert status == 130 or "sys.exit()" in ran.stderr
    events = [event for log in box.logs() for event in parse_lines(log.read_text())]
    assert [end["outcome"] for end in of_type(events, "turn/end")] == endings


@pytest.mark.parametrize("passed", [0, 2, 100], ids=["before", "within", "after"])
async def test_idle_timeout_ends_a_reply_that_stalls_in_middleware(passed):
    async def stalling(request, next):
        chunks = next(request)
        for _ in range(passed):
            if chunk := await anext(chunks, None):
                yield chunk
        await asyncio.Event().wait()

    settings = {"agent-loop.idle_timeout": 0.05}
    error = await failure(patch="mock", set=settings, retries=0, plugins=[middleware("llm/stream", stalling)])
    assert error.code == "TRANSPORT" and "middleware held up" in error.message


async def test_middleware_may_hold_back_a_long_reply_and_wait_for_a_person():
    async def slow(request):
        for _ in range(8):
            yield TextDelta("")
            await asyncio.sleep(0.05)
        yield TextDelta("done")
        yield Finish("stop")

    async def answer(session, question):
        await asyncio.sleep(0.4)

    def asking(ctx):
        async def hold_back(request, next):
            chunks = [chunk async for chunk in next(request)]
            await ctx.user.ask(request.session, Question("Send it?"))
            for chunk in chunks:
                yield chunk

        ctx.user.register(["slow"], SimpleNamespace(ask=answer))
        ctx.on("llm/stream", hold_back)

    settings = {"agent-loop.idle_timeout": 0.3, "limits.stall": 0.3, "user.disabled": True}
    assert (await run(model="own/m", set=settings, plugins=[adapter(slow), plugin(asking, "user")])).text == "done"


@pytest.mark.parametrize("place", ["agent/turn", "agent/step", "tools/call", "sessions/permit", "fs/write", "prompt"])
async def test_a_stall_in_other_middleware_ends_the_turn(place):
    async def stalling(*_):
        await asyncio.Event().wait()

    section = plugin(lambda ctx: ctx.agent.add_prompt(stalling), "agent")
    stalled = section if place == "prompt" else middleware(place, stalling)
    harness, _ = scripted(calls("write", path="a.txt", content="x"), set={"limits.stall": 0.1}, plugins=[stalled])
    async with harness:
        with pytest.raises(TurnFailed, match="TIMEOUT: a plugin held up the turn"):
            await harness.run("go")


@pytest.mark.parametrize("place", ["sessions/permit", "fs/write"])
@pytest.mark.parametrize("waits_for", ["person", "system"])
async def test_a_guard_inside_a_tool_may_wait_on_purpose(box, place, waits_for):
    async def answer(session, question):
        await asyncio.sleep(0.5)
        return "yes"

    def apply(ctx):
        async def guard(value, next):
            if waits_for == "person":
                await ctx.user.ask(value.session, Question("Go on?", ["yes"]))
            else:
                with value.session.waiting():
                    await asyncio.sleep(0.5)
            return await next(value)

        ctx.user.register(["slow"], SimpleNamespace(ask=answer))
        ctx.on(place, guard)

    settings = {"limits.stall": 0.3, "user.disabled": True}
    await play(calls("write", path="a.txt", content="x"), set=settings, plugins=[plugin(apply, "user")])
    assert (box.work / "a.txt").read_text() == "x"


async def test_a_slow_tool_is_no_stall():
    [result] = await play(calls("bash", command="sleep 0.6; echo up"), approve="all", set={"limits.stall": 0.4})
    assert result.text == "up"


async def test_a_plugin_that_never_starts_is_given_up(monkeypatch):
    @asynccontextmanager
    async def starting():
        await asyncio.Event().wait()
        yield

    monkeypatch.setattr(tree, "SECONDS_TO_START", 0.05)
    with pytest.raises(SeamlineError, match="failed to start: it took over"):
        await run(patch="mock", plugins=[plugin(lambda ctx: ctx.lifespan(starting))])
