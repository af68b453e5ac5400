from itertools import count, cycle

import pytest

from rig.agent import middleware, plugin, problems, scripted
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.agent import TurnFailed
from seamline.testing import calls

LOOK, MISS = calls("glob", pattern="*"), calls("read", path="absent")


def circle(*replies):
    endless = cycle(replies)
    return lambda request: next(endless)


def tool(name, function):
    return plugin(lambda ctx: ctx.tools.tool(function, name=name), "tools")


async def outcome(*replies, **keywords):
    """Return how the turn ended, its number of requests, and the requests that end with a note."""
    harness, model = scripted(*replies, **keywords)
    async with harness:
        try:
            ending = (await harness.run("go")).outcome
        except TurnFailed as failed:
            ending = failed.code
    told = [number for number, each in enumerate(model.requests, 1) if "Do not send it again" in each.messages[-1].text]
    return ending, len(model.requests), told


@pytest.mark.parametrize(
    ("replies", "requests", "told"),
    [
        ([MISS], 5, [4, 5]),
        ([LOOK], 10, [4, 10]),
        ([[LOOK, MISS], [MISS, LOOK]], 5, [4, 5]),
        ([LOOK, MISS], 10, [7, 9]),
        ([calls("glob", pattern="*", path="."), calls("glob", path=".", pattern="*")], 10, [4, 10]),
        ([calls("glob", pattern=each) for each in "abc"], 30, [10, 28]),
    ],
)
async def test_a_model_in_circles_is_told_and_then_stopped(replies, requests, told):
    assert await outcome(circle(*replies)) == ("REPEATED_CALL", requests, told)


async def test_a_model_that_heeds_the_note_finishes_and_the_session_replays():
    harness, model = scripted(LOOK, LOOK, LOOK, "done")
    async with harness:
        result = await harness.run("go")
    assert model.requests[-1].messages[-1].text.startswith("You made the same glob call 3 times")
    assert (await replay(result.session_id, Flags("base"))).difference is None


async def test_the_note_names_the_failing_call_of_a_reply():
    harness, model = scripted(*[[LOOK, MISS]] * 3, "done")
    async with harness:
        await harness.run("go")
    assert model.requests[-1].messages[-1].text.startswith("The same read call has failed 3 times")


async def test_a_call_may_keep_failing_beside_a_call_that_waits():
    plugins = [tool("wait_for_ci", lambda: "running")]
    assert await outcome(*[[calls("wait_for_ci"), MISS]] * 12, "done", plugins=plugins) == ("completed", 13, [])


async def test_polling_goes_on_while_the_result_changes():
    plugins = [tool("status", lambda: next(numbers))]
    numbers = count()
    assert await outcome(*[calls("status")] * 12, "done", plugins=plugins) == ("completed", 13, [])


@pytest.mark.parametrize(
    "poll", [calls("ci", command="sleep 30; gh run view"), calls("ci", action="wait"), calls("wait_for_ci")]
)
async def test_a_call_that_waits_may_see_no_change(poll):
    plugins = [tool(name, lambda command="", action="": "running") for name in ("ci", "wait_for_ci")]
    assert await outcome(*[poll] * 12, "done", plugins=plugins) == ("completed", 13, [])


async def test_a_failing_test_may_be_run_again_after_each_edit():
    replies = [each for number in range(7) for each in (MISS, calls("write", path="a", content=str(number)))]
    assert await outcome(*replies, "done") == ("completed", 15, [])


async def test_a_new_message_starts_the_count_again():
    harness, model = scripted(*[MISS, MISS, "done"] * 3)
    async with harness, harness.session() as chat:
        for _ in range(3):
            await chat.run("again")
    assert not any("Do not send" in message.text for message in model.requests[-1].messages)


async def test_a_circle_is_noticed_though_the_history_is_shortened_at_each_step():
    async def forget(step, next):
        history = step.session.history
        if history.steps:
            step.session.append("history/replace", {"start": history.seqs[-2], "end": history.seq, "messages": []})
        return await next(step)

    assert (await outcome(MISS, plugins=[middleware("agent/step", forget)]))[:2] == ("REPEATED_CALL", 5)


async def test_the_setting_moves_the_limit_or_switches_it_off():
    assert await outcome(MISS, set="limits.repeats=2") == ("REPEATED_CALL", 2, [])
    assert await outcome(MISS, set="limits.repeats=3") == ("REPEATED_CALL", 3, [3])
    assert await outcome(MISS, set="limits.repeats=0", max_steps=12) == ("MAX_STEPS", 12, [])
    assert "Give 2 or more" in problems(set="limits.repeats=1")
