"""The spans of a turn, as a collector sees them."""

import asyncio
import json
from contextlib import aclosing

import pytest
from opentelemetry.sdk import trace as sdk

from rig.agent import adapter, logged, patch, plugin, run, scripted
from rig.tracing import CHAT, TURN, run_traced, with_tools
from seamline.llm import Message, ReasoningDelta, Request, Text
from seamline.scripted import Fails, calls
from seamline.sessions import Session


async def test_a_turn_is_one_trace_of_its_model_calls_and_tools(collector, box):
    box.write("notes.txt", "hello")
    result = await run_traced(
        calls("read", path="notes.txt"), calls("read", path="no"), calls("bash", command="ls"), "ok"
    )

    read, missing, refused = "execute_tool read", "execute_tool read: TOOL", "execute_tool bash: DENIED"
    assert collector.tree() == [TURN, [CHAT, read, CHAT, missing, CHAT, refused, CHAT]]
    turn, chat, tool, *_ = spans = collector.spans
    assert {span.attributes["gen_ai.conversation.id"] for span in spans} == {result.session_id}
    assert [span.attributes["gen_ai.operation.name"] for span in spans[:3]] == ["invoke_agent", "chat", "execute_tool"]
    assert (turn.raw.kind, chat.raw.kind) == (turn.raw.SPAN_KIND_INTERNAL, turn.raw.SPAN_KIND_CLIENT)
    assert chat.attributes["gen_ai.response.finish_reasons"] == ["tool_call"]
    assert tool.attributes["gen_ai.tool.call.id"] == logged(result.session_id, "tool/call")[0]["id"]
    counted = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert counted == turn.attributes["seamline.turn.input_tokens"] == result.usage.input > 0
    assert turn.resource["service.name"] == "seamline"
    assert collector.received[0].path == "/v1/traces"


async def test_a_model_call_is_told_in_the_terms_of_the_conventions(collector, model):
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 80}}
    event = {"choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}
    model.script({"headers": {"content-type": "text/event-stream"}, "body": f"data: {json.dumps(event)}\n\n"})
    settings = {"openai-chat.routes.kimi.base_url": model.url, "agent-loop.temperature": 0.5}

    result = await run(patch="otel", model="kimi/k", api_key="a-key-for-kimi", set=settings)

    [chat] = collector.named("chat k")
    assert chat.attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert result.usage.input == 20
    assert chat.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "moonshot_ai",
        "gen_ai.conversation.id": result.session_id,
        "gen_ai.request.model": "k",
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 80,
        "gen_ai.usage.output_tokens": 7,
        "seamline.route": "kimi",
        "seamline.aside": False,
    }


async def test_sessions_and_tools_that_run_side_by_side_keep_their_own_parents(collector):
    everyone = asyncio.Barrier(10)

    def apply(ctx):
        @ctx.tools.tool(read_only=True)
        async def ask(session: Session) -> str:
            await everyone.wait()
            await ctx.llm.complete(Request(route="mock", model="inner", session=session))
            return "asked"

    harness, _ = scripted([calls("ask"), calls("ask")], "ok", patch="otel", plugins=[plugin(apply, "tools", "llm")])
    async with harness:
        await asyncio.gather(*(harness.run("go") for _ in range(5)))

    tool = ["execute_tool ask", ["chat inner"]]
    assert collector.tree() == [TURN, [CHAT, *tool, *tool, CHAT]] * 5
    assert len({(span.raw.trace_id, span.attributes["gen_ai.conversation.id"]) for span in collector.spans}) == 5


async def test_a_subagents_turn_is_inside_the_call_that_started_it(collector):
    def first(request):
        return "found" if request.session.agent else calls("subagent", agent="spawn", task="look")

    rows = patch("plugins: [{id: spawn, name: subagent-spawn}, {name: tool-subagent}]")
    result = await run_traced(first, "ok", patch=[rows])

    assert collector.tree() == [TURN, [CHAT, "execute_tool subagent", ["invoke_agent spawn", [CHAT]], CHAT]]
    assert collector.named("execute_tool subagent")[0].attributes["seamline.subagent"] == "spawn"
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in collector.spans) == result.usage.input


async def test_a_summary_is_an_aside_in_the_turn_that_needed_it(collector):
    replies = "word " * 9000, Fails(error="CONTEXT_OVERFLOW"), "Notes.", "ok"
    harness, _ = scripted(*replies, patch="otel")
    async with harness, harness.session() as session:
        await session.run("one")
        await session.run("two")

    assert collector.tree() == [TURN, [CHAT], TURN, [f"{CHAT}: CONTEXT_OVERFLOW", CHAT, CHAT]]
    assert [span.attributes["seamline.aside"] for span in collector.named(CHAT)] == [False, False, True, False]
    assert [span.attributes["seamline.turn.number"] for span in collector.named(TURN)] == [1, 2]


@pytest.mark.parametrize(
    ("model", "inside"),
    [("own/m", [f"{CHAT}: INTERRUPTED"]), ("mock/m", [CHAT, "execute_tool hang: INTERRUPTED"])],
)
async def test_a_cancelled_turn_ends_all_its_spans(collector, model, inside):
    reached = asyncio.Event()

    async def hang():
        reached.set()
        await asyncio.Future()

    async def stream(request):
        yield ReasoningDelta("Hm")
        await hang()

    harness, _ = scripted(calls("hang"), patch="otel", plugins=[adapter(stream), with_tools(hang)])
    async with harness:
        turn = asyncio.create_task(harness.run("go", model=model))
        await reached.wait()
        turn.cancel()
        await asyncio.wait([turn])

    assert collector.tree() == [f"{TURN}: INTERRUPTED", inside]


async def test_a_task_that_outlives_its_turn_starts_traces_of_its_own(collector):
    turn_is_over, tasks = asyncio.Event(), []

    def apply(ctx):
        async def later():
            await turn_is_over.wait()
            request = Request(route="mock", model="later", messages=[Message("user", [Text("hi")])])
            async with aclosing(ctx.llm.stream(request)) as chunks:
                return [chunk async for chunk in chunks]

        @ctx.tools.tool
        async def start() -> None:
            tasks.append(asyncio.create_task(later()))

    harness, _ = scripted(calls("start"), "ok", patch="otel", plugins=[plugin(apply, "tools", "llm")])
    async with harness:
        await harness.run("go")
        turn_is_over.set()
        await tasks[0]

    assert collector.tree() == [TURN, [CHAT, "execute_tool start", CHAT], "chat later"]


async def test_a_turn_joins_the_trace_of_the_program_that_asked_for_it(collector):
    with sdk.TracerProvider(shutdown_on_exit=False).get_tracer("app").start_as_current_span("request") as outer:
        await run_traced("ok")

    assert collector.named(TURN)[0].raw.parent_span_id == outer.context.span_id.to_bytes(8)
