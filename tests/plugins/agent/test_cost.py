import time

import pytest

from rig.agent import failure, logged, middleware, plugin, run
from rig.server import calls, chat, fails, parallel_calls, says
from seamline.llm import Text, ToolResult, Usage

PRICE = "openai-chat.routes.adhoc.models.test-model.cost={input: 0, output: 4000}"  # Two cents a step.


def add_paid_tool(ctx):
    ctx.tools.tool(lambda: ToolResult("", [Text("Yes.")], usage=Usage(100, cost=1)), name="consult")


async def rewrite_result(call, next):
    return call.result((await next(call)).text.upper())


@pytest.mark.parametrize("more", [[], [middleware("tools/call", rewrite_result)]], ids=["plain", "rewritten"])
async def test_usage_adds_up_by_step_turn_and_session_with_what_tools_report(model, more):
    model.script(calls("consult"), says("one"), says("two"))
    keywords = model.keywords | {"set": PRICE, "plugins": [plugin(add_paid_tool, "tools"), *more]}
    first = await run(**keywords)
    second = await run(resume=first.session_id, **keywords)
    assert [step["usage"]["cost"] for step in logged(first.session_id, "assistant/message")] == [0.02] * 3
    assert (first.usage.input, first.usage.cost) == (120, pytest.approx(1.04))
    assert (second.usage.cost, second.session_usage.cost) == pytest.approx((0.02, 1.06))
    assert logged(first.session_id, "turn/end")[1]["session_usage"] == second.session_usage.figures()


def test_max_cost_ends_a_turn_and_the_next_has_its_own(box, model):
    model.script(*[calls("glob", pattern="*")] * 3, says("done"))
    flags = *model.flags, "--set", PRICE, "--max-cost", "0.05"
    assert "BUDGET: the turn has cost $0.0600" in box.run(*flags, "go", status=1).stderr
    assert "$0.0200 ($0.0800 in all its turns)" in box.run(*flags, "--continue", "go on").stderr


async def test_a_cost_that_is_unknown_is_not_taken_for_nothing(model):
    model.script(calls("glob", pattern="*"))
    error = await failure(max_cost=100, **model.keywords)
    assert error.code == "BUDGET" and "unknown" in error.message and len(model.requests) == 1


async def test_an_answer_of_unknown_cost_says_that_the_limit_could_not_apply(model, caplog):
    await run(max_cost=100, set=PRICE, **model.keywords)
    await run(**model.keywords)
    assert "--max-cost" not in caplog.text
    await run(max_cost=100, **model.keywords)
    assert caplog.text.count("--max-cost could not apply") == 1


HIGH_PRICE = "openai-chat.routes.adhoc.models.test-model.cost={input: 10, output: 50}"


@pytest.mark.parametrize("limit", ["limits.cost=0.1", "limits.tokens=5000"])
@pytest.mark.parametrize("task", ["word " * 20_000, "字" * 12_000], ids=["English", "Chinese"])
async def test_a_prompt_that_alone_passes_the_limit_is_not_sent(model, limit, task):
    error = await failure(task, set=[HIGH_PRICE, limit], **model.keywords)
    assert error.code == "BUDGET" and "the next prompt" in error.message and not model.requests


async def test_a_summary_that_would_pass_the_limit_is_not_asked_for(box, model, caplog):
    box.write("long.txt", "many words in a line\n" * 1500)
    model.script(calls("read", path="long.txt"), fails(400, "maximum context length", code="context_length_exceeded"))
    summariser = "openai-chat.routes.adhoc.models.dearer.cost={input: 1000, output: 1}", "compaction.model=adhoc/dearer"
    await failure(set=[HIGH_PRICE, *summariser], max_cost=1, **model.keywords)
    assert [request["model"] for request in model.requests] == ["test-model"] * 2 and "BUDGET" in caplog.text


async def test_subagents_that_run_side_by_side_share_what_is_left(model):
    task = {"agent": "spawn", "task": "word " * 4000}
    model.script(parallel_calls(*[("subagent", task)] * 4), says("done"))
    await failure(patch="subagents", set=HIGH_PRICE, max_cost=0.1, **model.keywords)
    assert len(model.requests) < 5


async def test_a_reply_is_limited_to_what_is_left_and_only_if_that_matters(model):
    model.script(says("done"), chat({"content": "It beg"}, "length"))
    await run(set=HIGH_PRICE, max_cost=5, **model.keywords)
    error = await failure(set=HIGH_PRICE, max_cost=0.05, **model.keywords)
    ample, tight = (request.get("max_tokens") for request in model.requests)
    assert ample is None and 500 < tight < 1000
    assert error.code == "BUDGET" and "--max-cost" in error.message


@pytest.mark.parametrize(("jump", "seconds", "outcome"), [(3600, 600, "completed"), (-3600, 0.2, "failed")])
async def test_a_jump_of_the_clock_changes_no_limit(model, monkeypatch, jump, seconds, outcome):
    async def advance_clock(call, next, real=time.time):
        monkeypatch.setattr(time, "time", lambda: real() + jump)
        return await next(call)

    model.script(calls("glob", pattern="*"), calls("bash", command="sleep 0.3"), says("done"))
    keywords = {
        "set": {"limits.seconds": seconds},
        "plugins": [middleware("tools/call", advance_clock)],
        "approve": "all",
    }
    if outcome == "failed":
        assert (await failure(**keywords, **model.keywords)).code == "BUDGET"
    else:
        assert (await run(**keywords, **model.keywords)).text == "done"
