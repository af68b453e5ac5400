import asyncio

import pytest

from rig.agent import adapter, logged, patch, plugin, run, scripted
from rig.server import calls as server_calls
from rig.server import fails, says
from seamline.agent import TurnFailed
from seamline.llm import Finish, ToolCallDelta
from seamline.testing import Fails, calls

PNG = b"\x89PNG\r\n\x1a\n....IEND...."


async def failure(*replies, **keywords):
    harness, model = scripted(*replies, **keywords)
    async with harness:
        with pytest.raises(TurnFailed) as failed:
            await harness.run("go")
    return failed.value, model


async def system_prompt(**keywords):
    harness, model = scripted("hi", **keywords)
    async with harness:
        await harness.run("go")
    return model.requests[0].system.partition("\n\nDate: ")[0]


@pytest.mark.parametrize(
    ("code", "tries"), [("SERVER", 3), ("PROTOCOL", 3), ("BAD_CALL", 3), ("QUOTA", 1), ("CONTEXT_OVERFLOW", 1)]
)
async def test_retries_are_bounded_logged_and_only_for_what_can_pass(code, tries):
    error, model = await failure(Fails(error=code), retries=2)
    assert (error.code, len(model.requests)) == (code, tries)
    assert len(logged(error.result.session_id, "request/retry")) == tries - 1


async def test_a_wait_of_hours_stops_with_the_time_of_the_reset(model):
    model.script(fails(429, "slow down", {"retry-after": "36000"}))
    with pytest.raises(TurnFailed, match=r"RATE_LIMIT.*wait until \d{4}-\d\d-\d\d \d\d:\d\d"):
        await run(**model.keywords)
    assert len(model.requests) == 1


async def test_a_short_wait_is_honoured(model, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    model.script(fails(429, "slow down", {"retry-after": "7"}), says("fine"))
    assert (await run(**model.keywords)).text == "fine"
    assert max(waits) == 7


async def test_a_call_in_a_reply_that_was_cut_off_never_runs(box):
    async def stream(request):
        yield ToolCallDelta("id", "write", '{"path": "a", "content": "half"}')
        yield Finish("length")

    with pytest.raises(TurnFailed, match="MAX_TOKENS"):
        await run(model="own/m", plugins=[adapter(stream)])
    assert not (box.work / "a").exists()


@pytest.mark.parametrize(
    ("reply", "setting", "code"),
    [
        (calls("read", path="absent"), "limits.repeats=3", "REPEATED_CALL"),
        (calls("glob", pattern="*"), "limits.tokens=10", "BUDGET"),
        (calls("wait"), "limits.seconds=0.05", "BUDGET"),
        (calls("glob", pattern="*"), "agent-loop.max_steps=7", "MAX_STEPS"),
    ],
)
async def test_a_limit_stops_with_its_own_code_and_the_session_resumes(reply, setting, code):
    waiting = plugin(lambda ctx: ctx.tools.tool(lambda: asyncio.Event().wait(), name="wait"), "tools")
    error, _ = await failure(reply, set=setting, plugins=[waiting])
    assert error.code == code
    assert (await run(patch="mock", resume=error.result.session_id)).outcome == "completed"


async def test_the_request_does_not_depend_on_the_order_of_rows(model):
    def tool(name):
        return plugin(lambda ctx: ctx.tools.tool(lambda: 1, name=name), "tools")

    await run(plugins=[tool("a"), tool("z")], **model.keywords)
    await run(plugins=[tool("z"), tool("a")], **model.keywords)
    assert str(model.requests[0]) == str(model.requests[1])


async def test_plugins_add_to_the_system_prompt_in_row_order():
    async def section(session):
        return "second"

    rows = [plugin(lambda ctx, each=each: ctx.agent.add_prompt(each), "agent") for each in ("first", section)]
    assert await system_prompt(plugins=rows, set="agent-loop.system=opening") == "opening\n\nfirst\n\nsecond"


async def test_an_image_that_the_server_refuses_is_left_out_of_later_requests(box, model):
    box.write("shot.png", PNG)
    model.script(server_calls("read", path="shot.png"), fails(400, "could not decode"), says("no image"))
    result = await run(**model.keywords)
    await run(resume=result.session_id, **model.keywords)
    assert ["image_url" in str(request["messages"]) for request in model.requests] == [False, True, False, False]


async def test_the_mock_is_scripted_in_yaml(box):
    script = """
        extends: mock
        plugins:
          - id: mock
            config:
              replies:
                - {error: SERVER}
                - [Writing., {tool: write, input: {path: a.txt, content: "1.10"}}]
                - 42
    """
    assert (await run(patch=patch(script))).text == "42"
    assert (box.work / "a.txt").read_text() == "1.10"


async def test_an_image_stays_if_the_request_fails_without_it_too(box, model):
    box.write("shot.png", PNG)
    model.script(server_calls("read", path="shot.png"), *[fails(400, "no model image-9")] * 2, says("ok"))
    with pytest.raises(TurnFailed) as failed:
        await run(**model.keywords)
    await run(resume=failed.value.result.session_id, **model.keywords)
    assert "image_url" in str(model.requests[-1]["messages"])


async def test_a_cancellation_keeps_the_results_of_the_calls_that_had_finished():
    async def wait():
        try:
            await asyncio.Future()
        except asyncio.CancelledError as cancelled:
            cancelled.add_note("Half was done.")
            raise

    waiting = plugin(lambda ctx: ctx.tools.tool(wait, read_only=True), "tools")
    error, _ = await failure([calls("wait"), calls("read", path=".")], set="limits.seconds=1", plugins=[waiting])
    first, second = (data["content"][0]["text"] for data in logged(error.result.session_id, "tool/result"))
    assert "interrupted" in first and "Half was done." in first
    assert "a folder" in second
