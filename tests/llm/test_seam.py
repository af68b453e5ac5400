import asyncio
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import adapter, logged, middleware, run
from rig.box import CHECKOUT
from seamline import Harness
from seamline.agent import TurnFailed
from seamline.llm import (
    BlockEnd,
    BlockStart,
    Finish,
    Image,
    LlmError,
    Message,
    ReasoningDelta,
    Source,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    Usage,
)
from seamline.llm.messages import pair_calls_with_results
from seamline.llm.request import AdapterMessageCache, RequestSession, prepare_messages
from seamline.llm.streams import Framer
from seamline.sessions import Session

words = st.text("ab ", max_size=3)
deltas = st.one_of(
    st.builds(TextDelta, words, st.sampled_from([None, 7])),
    st.builds(ReasoningDelta, words, st.sampled_from([None, 3])),
    st.builds(ToolCallDelta, st.sampled_from(["", "x", "y"]), st.just("t"), words, st.sampled_from([None, 0, 1])),
    st.builds(Usage, st.integers(0, 9)),
)
ids = st.sampled_from("abc")
messages = st.one_of(
    st.just(Message("user", [Text("hi")])),
    st.lists(ids, unique=True).map(lambda some: Message("assistant", [ToolCall(id, "t", "{}") for id in some])),
    ids.map(lambda id: Message("tool", [ToolResult(id, [])])),
)


def frame_chunks(chunks):
    framer = Framer(Source("route", "protocol", "model"))
    return [*(each for chunk in chunks for each in framer.feed(chunk)), *framer.end()]


def stalled_stream(on_close):
    async def stream(request):
        try:
            yield TextDelta("a")
            await asyncio.Future()
        finally:
            on_close(request)

    return stream


async def failure(stream, task="go", **keywords):
    with pytest.raises(TurnFailed) as failed:
        await run(task, model="own/m", plugins=[adapter(stream)], **{"retries": 0} | keywords)
    return failed.value


@given(st.lists(deltas, max_size=10))
def test_any_deltas_come_out_in_the_one_grammar(chunks):
    *body, usage, finish = frame_chunks([*chunks, Finish("stop")])
    open_blocks, ended = {}, {}
    for chunk in body:
        if isinstance(chunk, BlockStart):
            assert chunk.index == len(open_blocks) + len(ended)
            open_blocks[chunk.index] = ""
        elif isinstance(chunk, BlockEnd):
            text, ended[chunk.index] = open_blocks.pop(chunk.index), chunk.block
            is_call = isinstance(chunk.block, ToolCall)
            assert chunk.block.arguments == ((text.strip() and text) or "{}") if is_call else chunk.block.text == text
        else:
            open_blocks[chunk.index] += chunk.arguments if isinstance(chunk, ToolCallDelta) else chunk.text
    call_ids = [block.id for block in ended.values() if isinstance(block, ToolCall)]
    assert not open_blocks
    assert len(set(call_ids) - {""}) == len(call_ids)
    assert finish.reason == ("tool-calls" if call_ids else "stop")
    assert usage == [Usage(), *(chunk for chunk in chunks if isinstance(chunk, Usage))][-1]
    for kind in (TextDelta, ReasoningDelta):
        assert [c.text for c in body if type(c) is kind] == [c.text for c in chunks if type(c) is kind and c.text]


@given(st.lists(deltas, max_size=10))
def test_framing_twice_changes_nothing(chunks):
    once = frame_chunks([*chunks, Finish("stop")])
    assert frame_chunks(once) == once


@pytest.mark.parametrize(
    "chunks",
    [
        [],
        [TextDelta("a")],
        ["a", Finish("stop")],
        [TextDelta(b"a"), Finish("stop")],
        [Finish("done")],
        [Finish("stop"), TextDelta("a")],
        [Finish("stop"), Finish("stop")],
        [BlockEnd(0), Finish("stop")],
        [TextDelta("a", 0), ReasoningDelta("b", 0), Finish("stop")],
        [ToolCallDelta("id", "", "{}"), Finish("stop")],
    ],
)
def test_a_broken_stream_is_a_protocol_error(chunks):
    with pytest.raises(LlmError, match='PROTOCOL: the route "route"'):
        frame_chunks(chunks)


def test_a_surrogate_pair_split_over_two_deltas_is_joined():
    assert frame_chunks([TextDelta("\ud83d"), TextDelta("\ude00\ud83d"), Finish("stop")])[-3].block == Text("😀\ufffd")


@given(st.lists(messages, max_size=8))
def test_each_call_is_followed_by_exactly_one_result(history):
    result, waiting = list(pair_calls_with_results(history)), []
    for message in result:
        if message.role == "tool":
            waiting.remove(message.content[0].id)
        else:
            assert not waiting
            waiting = [call.id for call in message.tool_calls]
    assert not waiting
    assert [m for m in result if m.role != "tool"] == [m for m in history if m.role != "tool"]


@given(st.lists(messages, max_size=8), st.lists(st.integers(0, 8), max_size=4))
def test_what_a_session_keeps_of_the_pairing_changes_nothing(history, lengths):
    source = Source("route", "protocol", "model")
    kept = AdapterMessageCache(source)
    for length in lengths:
        assert kept.of(history[:length]) == prepare_messages(source, history[:length])


async def test_silence_is_a_timeout_and_closes_the_stream():
    closed = []
    stream = stalled_stream(lambda request: closed.append(True))

    error = await failure(stream, set="agent-loop.idle_timeout=0.05")
    assert (error.code, closed) == ("TRANSPORT", [True])
    assert "idle_timeout" in error.message


@pytest.mark.parametrize("wrapped", [False, True])
async def test_cancelling_the_consumer_closes_the_adapters_stream(wrapped):
    closed = []
    stream = stalled_stream(lambda request: closed.append(request.session.id))

    async def passing(request, next):
        async for chunk in next(request):
            yield chunk

    plugins = [adapter(stream), *[middleware("llm/stream", passing)] * wrapped]
    async with Harness("base", model="own/m", plugins=plugins) as harness:
        events = harness.stream("go")
        while (await anext(events)).type != "assistant/chunk":
            pass
        await events.aclose()
        assert logged(closed[0], "turn/end")[0]["outcome"] == "aborted"


@pytest.mark.parametrize(
    ("keywords", "named"),
    [({"set": "agent-loop.temperature=0"}, "temperature"), ({"task": [Image("image/png", "AA==")]}, "images")],
)
async def test_an_adapter_that_declares_nothing_takes_only_text_and_tools(keywords, named):
    error = await failure(print, **keywords)
    assert error.code == "UNSUPPORTED"
    assert named in error.message


async def test_middleware_wraps_in_row_order_and_may_yield_bare_deltas():
    async def stream(request):
        yield TextDelta(request.system[-2:])
        yield Finish("stop")

    def marking(mark):
        async def wrap(request, next):
            yield TextDelta(mark)
            async for chunk in next(replace(request, system=request.system + mark)):
                yield chunk

        return middleware("llm/stream", wrap)

    assert (await run(model="own/m", plugins=[marking("1"), adapter(stream), marking("2")])).text == "1212"


async def test_replay_state_goes_only_to_the_model_that_made_it():
    seen = []

    async def stream(request):
        seen.append([message.replay for message in request.messages if message.role == "assistant"])
        yield TextDelta("ok")
        yield Finish("stop", replay={"signed": request.model})

    async with Harness("base", model="own/a", plugins=[adapter(stream)]) as harness:
        id = (await harness.run("one")).session_id
        await harness.run("two", resume=id, model="own/b")
        await harness.run("three", resume=id, model="own/a")
    assert seen == [[], [None], [{"signed": "a"}, None]]
    assert [data["replay"]["signed"] for data in logged(id, "assistant/message")] == ["a", "b", "a"]


def test_the_type_of_a_requests_session_has_every_member_that_the_manual_shows():
    manual = "".join(page.read_text() for page in CHECKOUT.glob("docs/*.md"))
    shown = set(re.findall(r"\bsession\.(\w+)", manual)) & {*dir(Session), *Session.__annotations__}
    assert {"append", "history", "log_usage", "memo", "resource"} <= shown
    assert shown <= {*dir(RequestSession), *RequestSession.__annotations__}
