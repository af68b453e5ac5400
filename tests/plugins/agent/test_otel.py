"""Tracing, as a collector sees it."""

import asyncio
import contextvars
import json
import logging
import re
import signal
import socket
import threading
from contextlib import aclosing
from dataclasses import replace

import pytest
from opentelemetry.sdk import trace as sdk

from rig.agent import adapter, dumped, logged, patch, plugin, problems, run, scripted, use
from rig.box import eventually
from rig.collector import Collector
from rig.fleet import do
from rig.web import Served, parrot
from seamline import Harness, hookimpl
from seamline.agent import Result, Turn, TurnFailed
from seamline.llm import Image, Message, ReasoningDelta, Request, Text
from seamline.scripted import Fails, ScriptedModel, calls
from seamline.sessions import Session
from seamline.testing import Response
from seamline_plugins.agent.otel import export

TURN, CHAT = "invoke_agent seamline", "chat m"


@pytest.fixture
def collector(box, monkeypatch):
    monkeypatch.setattr(export, "PATIENCE_SECONDS", 30)  # A busy machine must not lose spans.
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoint)
        yield collector


@pytest.fixture
def nobody():
    """An address that refuses connections."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


def with_tools(*functions):
    return plugin(lambda ctx: [ctx.tools.tool(each, read_only=True) for each in functions], "tools")


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


async def traced(*replies, task="go", patch=(), **keywords):
    harness, _ = scripted(*replies, patch=[*patch, "otel"], **keywords)
    async with harness:
        return await harness.run(task)


async def test_a_turn_is_one_trace_of_its_model_calls_and_tools(collector, box):
    box.write("notes.txt", "hello")
    result = await traced(calls("read", path="notes.txt"), calls("read", path="no"), calls("bash", command="ls"), "ok")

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


@pytest.mark.parametrize(
    ("variable", "setting", "is_sent"),
    [("", None, False), ("EVENT_ONLY", None, False), ("SPAN_ONLY", False, False), ("SPAN_ONLY", None, True)],
)
async def test_no_content_leaves_unless_it_is_asked_for(collector, box, monkeypatch, variable, setting, is_sent):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", variable)
    box.write("AGENTS.md", "PRIVATE-rules")
    box.write("PRIVATE-path", "PRIVATE-result")

    async def crash():
        """PRIVATE-description"""
        raise ValueError("PRIVATE-crash")

    def bug(request):
        raise KeyError("PRIVATE-bug")

    replies = [
        Fails(error="SERVER", message="PRIVATE-complaint"),
        ["PRIVATE-answer", calls("read", path="PRIVATE-path"), calls("crash"), calls("PRIVATE-name")],
        bug,
    ]
    settings = {} if setting is None else {"otel.content": setting}
    with pytest.raises(TurnFailed):
        await traced(*replies, task="PRIVATE-task", plugins=[with_tools(crash)], set=settings)

    tools = ["execute_tool read", "execute_tool crash: TOOL"]
    assert collector.tree() == [f"{TURN}: INTERNAL", [f"{CHAT}: SERVER", CHAT, *tools, f"{CHAT}: KeyError"]]
    assert (b"PRIVATE" in collector.bytes) == is_sent
    for word in ("rules", "path", "result", "description", "crash", "bug", "complaint", "answer", "name", "task"):
        assert (f"PRIVATE-{word}".encode() in collector.bytes) == is_sent, word


async def test_content_has_the_shapes_of_the_conventions(collector, box):
    box.write("notes.txt", "hello")
    task = [Text("half an emoji: \ud83d"), Image("image/png", "cGl4ZWxz")]
    await traced(calls("read", path="notes.txt"), "Done.", task=task, set={"otel.content": True})

    turn, _, tool, chat = (span.attributes for span in collector.spans)
    picture = {"type": "blob", "modality": "image", "mime_type": "image/png"}
    asked = {"role": "user", "parts": [{"type": "text", "content": "half an emoji: \ufffd"}, picture]}
    id, read = tool["gen_ai.tool.call.id"], tool["gen_ai.tool.call.result"]
    call = {"type": "tool_call", "id": id, "name": "read", "arguments": {"path": "notes.txt"}}
    assert "hello" in read and tool["gen_ai.tool.call.arguments"] == {"path": "notes.txt"}
    assert turn["gen_ai.input.messages"] == [asked]
    assert chat["gen_ai.input.messages"] == [
        asked,
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": read}]},
    ]
    answer = [{"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}]
    assert turn["gen_ai.output.messages"] == chat["gen_ai.output.messages"] == answer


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
    result = await traced(first, "ok", patch=[rows])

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
        await traced("ok")

    assert collector.named(TURN)[0].raw.parent_span_id == outer.context.span_id.to_bytes(8)


class Fleet:
    """Stands in for a provider of `agent` that has its turns taken elsewhere: in a task with an empty context."""

    inject = ("agent", "llm", "sessions")
    workers = 2

    @hookimpl
    def apply(self, ctx):
        self.ctx = ctx
        ctx.agent.register(["fleet"], self)

    async def run(self, turn):
        turn.session.append("turn/start", {})
        for _ in range(self.workers):
            taking = self.ctx.agent.chain("turn", self.work)(replace(turn, has_begun=True))
            result = await asyncio.create_task(taking, context=contextvars.Context())
        turn.session.append("turn/end", {"outcome": "completed"})
        return result

    async def work(self, turn):
        reply = await self.ctx.llm.complete(Request(route="mock", model="m", system="12345678", session=turn.session))
        turn.session.append("assistant/message", reply.as_json())
        return Result.of(turn.session, "ok")


async def test_workers_go_on_with_the_callers_trace_and_never_with_an_earlier_one(collector):
    fleet, profile = Fleet(), patch("plugins: [{name: sessions-jsonl}, {name: otel}]")
    harness = Harness(profile, plugins=[ScriptedModel("ok"), fleet])
    async with harness, fleet.ctx.sessions.open() as session:
        result = await fleet.ctx.agent.run(session, "go")
        fleet.workers = 1
        await fleet.run(Turn(session, [Text("from a caller that does not trace")]))

    assert collector.tree() == [TURN, ["take_turn", [CHAT], "take_turn", [CHAT]], TURN, [CHAT]]
    first = collector.spans[:5]
    for total in ("gen_ai.usage.input_tokens", "seamline.turn.input_tokens"):
        assert sum(span.attributes.get(total, 0) for span in first) == result.usage.input == 4
    [left] = logged(session.id, "otel/trace")
    assert left["turn"] == 1 and first[0].raw.trace_id.hex() in left["traceparent"]


@pytest.mark.parametrize(
    "broken",
    [
        *(f"opentelemetry.sdk.trace.{each}" for each in ("Tracer.start_span", "Span.set_attributes", "Span.end")),
        "seamline_plugins.agent.otel.attributes.of_call",
    ],
)
async def test_a_fault_in_tracing_costs_only_spans(collector, box, monkeypatch, caplog, broken):
    monkeypatch.setattr(broken, lambda *_: 1 / 0)
    box.write("notes.txt", "hello")

    result = await use(calls("read", path="notes.txt"), patch="otel", set={"otel.content": True})

    assert "hello" in result.text and not result.is_error
    [warning] = warnings(caplog)
    assert "Spans may be incomplete. ZeroDivisionError" in warning


@pytest.mark.parametrize("status", [None, 401])
async def test_a_failing_collector_is_reported_once_and_not_waited_for(collector, nobody, monkeypatch, caplog, status):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    collector.script(Response(status=401))
    endpoint = collector.endpoint if status else nobody

    result = await traced("ok", set={"otel.endpoint": endpoint.replace("//", "//me:a-password@")})

    [warning] = warnings(caplog)
    assert result.text == "ok" and f"Spans are not reaching {endpoint}/v1/traces" in warning
    assert ("401" if status else "Connection refused") in warning


async def test_a_stalled_collector_holds_up_neither_turns_nor_the_end(collector, monkeypatch, caplog):
    monkeypatch.setattr(export, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "2")
    released = threading.Event()
    collector.script(lambda request: released.wait() and Response())

    harness, _ = scripted("ok", patch="otel")
    async with harness:
        await harness.run("go")
        assert eventually(lambda: collector.received)
        for _ in range(5):
            await harness.run("go")

    assert len(collector.received) == 1
    released.set()
    told = [record.getMessage() for record in caplog.records if record.name == "seamline"]
    assert len(told) == 2 and "Queue full" in told[0] and "no answer" in told[1]
    assert eventually(lambda: len(collector.received) == 3)


async def test_settings_win_over_variables_and_headers_stay_secret(collector, nobody, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", nobody)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=SECRET-1,x-both=SECRET-2,SECRET-3")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "theirs")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=blue")
    monkeypatch.setenv("COLLECTOR", "SECRET-4")
    headers = {"authorization": "Bearer ${COLLECTOR}", "x-both": "SECRET-5"}
    config = {"endpoint": f"{collector.endpoint}/otlp/", "headers": headers, "service_name": "mine"}
    layer = patch(json.dumps({"extends": "otel", "plugins": [{"id": "otel", "config": config}]}))

    variables = await use(calls("bash", command="env"), patch=layer, approve="all")

    [request] = collector.received
    assert request.path == "/otlp/v1/traces"
    assert [request.headers[name] for name in ("x-team", *headers)] == ["SECRET-1", "Bearer SECRET-4", "SECRET-5"]
    assert collector.spans[0].resource.items() >= {("service.name", "mine"), ("team", "blue")}
    assert "OTEL_SERVICE_NAME" in variables.text
    [told] = [record.getMessage() for record in caplog.records if record.name == "seamline"]
    assert "SECRET" not in variables.text + dumped(patch=[layer]) + told


async def test_a_header_that_cannot_be_sent_is_not_quoted(collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=SECRET%0Avalue")
    await traced("ok")
    [warning] = warnings(caplog)
    assert "InvalidHeader" in warning and "SECRET" not in warning


@pytest.mark.parametrize(
    "variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_SAMPLER=always_off"]
)
async def test_the_standard_variables_switch_it_off(collector, monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    assert (await traced("ok")).text == "ok"
    assert not collector.received


def test_mistakes_in_settings_are_explained(monkeypatch):
    found = problems('plugins: [{name: otel, config: {endpoint: "localhost:4318", headers: {key: sécret}}}]')
    assert "otel.endpoint: this must be a URL" in found and "ASCII" in found and "sécret" not in found
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert "not gRPC" in dumped(patch=["otel"])


@pytest.mark.long
def test_a_dump_imports_nothing_of_opentelemetry(box):
    box.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = box.run("--patch", "otel", "--dump-config").stderr
    assert "seamline_plugins.agent.otel.config" in imported
    assert not re.search(r"opentelemetry\.(trace|context|sdk\.)|protobuf", imported)


@pytest.mark.long
def test_a_short_run_exports_its_spans_and_its_session_lists_and_replays(collector, box):
    box.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.endpoint
    box.run("--patch", "mock", "--patch", "otel", "Say hello")
    assert collector.tree() == [TURN, ["chat scripted"]]

    assert "Say hello" in box.run("sessions", "list").stdout
    box.run("sessions", "replay", box.logs()[0].stem)
    box.run("sessions", "replay", box.logs()[0].stem, "--patch", "otel")


@pytest.mark.long
def test_a_server_that_is_stopped_exports_the_turns_that_it_cancels(collector, box):
    with Served(box, *parrot(box), "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}") as served:
        session = served.client.post("/api/sessions").json()["id"]
        served.client.post(f"/api/sessions/{session}/messages", json={"text": "wait:ever"})
        assert eventually(lambda: logged(session, "request/sent"))
        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(20) == 143
    assert collector.tree() == [f"{TURN}: INTERRUPTED", ["chat grey: INTERRUPTED"]]


@pytest.mark.long
def test_the_doctor_tries_the_collector(collector, box):
    doctor = "doctor", "--patch", "mock", "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}"
    assert "takes spans, without content" in box.run(*doctor).stdout
    assert collector.tree() == ["doctor"]
    collector.script(Response(status=401))
    assert "401" in box.run(*doctor, status=1).stdout


@pytest.mark.long
@pytest.mark.needs("postgres", "temporal")
def test_a_turn_on_the_fleet_is_one_trace(fleet, box):
    with Collector() as collector:
        traced = "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}"
        worker = fleet.worker(*traced)
        box.run(*fleet.flags, *traced, do('glob {"pattern": "*"}'))
        worker.signal("SIGTERM")
        worker.process.wait(20)
    assert collector.tree() == [TURN, ["take_turn", [CHAT, "execute_tool glob", CHAT]]]
