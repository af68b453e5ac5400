import asyncio
from contextlib import asynccontextmanager
from typing import Literal

import pytest

from rig.agent import logged, middleware, play, plugin, problems, scripted, use
from seamline.sessions import Denied, Session
from seamline.testing import calls
from seamline.tools import ToolError

WRITE = calls("write", path="out.txt", content="x")


def tools(*functions, **options):
    return plugin(lambda ctx: [ctx.tools.tool(function, **options) for function in functions], "tools")


async def test_the_schema_comes_from_the_signature_and_arguments_are_checked():
    def pick(session: Session, json: Literal["a", "b"], count: int = 2) -> dict:
        """Pick some."""
        return {"picked": json * count, "in": bool(session.cwd)}

    harness, model = scripted([calls("pick", json="a"), calls("pick", json="c", size=1)], "ok", plugins=[tools(pick)])
    async with harness:
        await harness.run("go")
    [spec] = [tool for tool in model.requests[0].tools if tool.name == "pick"]
    assert (spec.description, spec.parameters["required"]) == ("Pick some.", ["json"])
    assert list(spec.parameters["properties"]) == ["json", "count"]
    good, bad = model.requests[1].messages[-2:]
    assert good.text == '{"picked":"aa","in":true}'
    assert all(word in bad.text for word in ("Invalid arguments", "'a' or 'b'", "size", "are: json, count"))


@pytest.mark.parametrize("error", [ToolError("try less"), KeyError("try less"), SystemExit("try less")])
async def test_a_failing_tool_is_a_result(error):
    async def fragile():
        raise error

    result = await use(calls("fragile"), plugins=[tools(fragile)])
    assert result.is_error
    assert "try less" in result.text


async def test_a_huge_result_is_cut():
    def flood():
        return "x" * 1_000_000

    result = await use(calls("flood"), plugins=[tools(flood)])
    assert len(result.text) == 200_000
    assert "1,000,000 characters" in result.text


async def test_read_only_calls_run_side_by_side_and_keep_their_order():
    second_is_done = asyncio.Event()

    async def first():
        await asyncio.wait_for(second_is_done.wait(), 10)
        return "first"

    async def second():
        second_is_done.set()
        return "second"

    results = await play([calls("first"), calls("second")], plugins=[tools(first, second, read_only=True)])
    assert [result.text for result in results] == ["first", "second"]


async def test_a_call_that_changes_things_runs_alone_and_is_in_the_log_first():
    steps = []

    async def change(session: Session, n: int):
        steps.append(len(logged(session.id, "tool/call")))
        await asyncio.sleep(0)
        steps.append(-n)

    await play([calls("change", n=1), calls("change", n=2)], plugins=[tools(change)])
    assert steps == [1, -1, 2, -2]


async def raises(value, next):
    raise RuntimeError("oops")


async def answers_nonsense(value, next):
    return "yes"


async def times_out(value, next):
    await asyncio.wait_for(asyncio.Future(), 0)


@pytest.mark.parametrize("event", ["tools/call", "sessions/permit"])
@pytest.mark.parametrize("guard", [raises, answers_nonsense, times_out])
async def test_a_broken_guard_stops_the_tool_and_is_called_broken(box, event, guard):
    result = await use(WRITE, plugins=[middleware(event, guard)], approve="all")
    assert "guard broken" in result.text
    assert not (box.work / "out.txt").exists()


@pytest.mark.parametrize("event", ["tools/call", "sessions/permit"])
async def test_a_guard_refuses_in_its_own_words_even_with_approve_all(box, event):
    async def guard(value, next):
        raise Denied("Not on Fridays.")

    assert (await use(WRITE, plugins=[middleware(event, guard)], approve="all")).text == "Not on Fridays."
    assert not (box.work / "out.txt").exists()


async def test_a_resource_opens_once_and_closes_with_its_session():
    steps = []

    @asynccontextmanager
    async def connection():
        steps.append("open")
        await asyncio.sleep(0)
        yield
        steps.append("close")

    async def query(session: Session):
        await session.resource("connection", connection)
        steps.append("query")

    await play([calls("query"), calls("query")], plugins=[tools(query, read_only=True)])
    assert steps == ["open", "query", "query", "close"]


def test_a_tool_that_vendors_would_refuse_is_refused_at_once():
    assert "cannot name a tool" in problems(plugins=[tools(lambda: 1)])
    assert "named parameters only" in problems(plugins=[tools(lambda *words: 1, name="t")])
    twice = problems(plugins=[tools(lambda: 1, name="read")])
    assert "DUPLICATE_ADAPTER" in twice and '"tool-fs" (shipped/' in twice and 'Give one row a "prefix:"' in twice
