import pytest

from rig.agent import failure, logged, middleware, plugin, run
from rig.server import calls, says
from seamline.llm import Text, ToolResult, Usage

PRICE = "openai-chat.routes.adhoc.models.test-model.cost={input: 0, output: 4000}"  # Two cents a step.


def consulting(ctx):
    ctx.tools.tool(lambda: ToolResult("", [Text("Yes.")], usage=Usage(100, cost=1)), name="consult")


async def rewriting(call, next):
    return call.result((await next(call)).text.upper())


@pytest.mark.parametrize("more", [[], [middleware("tools/call", rewriting)]], ids=["plain", "rewritten"])
async def test_usage_adds_up_by_step_turn_and_session_with_what_tools_report(model, more):
    model.script(calls("consult"), says("one"), says("two"))
    keywords = model.keywords | {"set": PRICE, "plugins": [plugin(consulting, "tools"), *more]}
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
