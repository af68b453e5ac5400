import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import logged, run
from rig.server import calls, fails, says, sse
from seamline.agent import TurnFailed
from seamline.llm import Finish, Source, ToolCall
from seamline.llm.streams import Framer
from seamline.wire.http import Body
from seamline_plugins.llm.openai_chat.reply import ReplyReader

SHOUTED = {"headers": {"content-type": "Text/Event-Stream; charset=iso-8859-1"}}


async def failure(model, reply, **keywords):
    model.script(reply)
    with pytest.raises(TurnFailed) as failed:
        await run(retries=0, **model.keywords, **keywords)
    return failed.value


@settings(max_examples=50)
@given(st.lists(st.lists(st.text('{}"a:', min_size=1), min_size=1, max_size=3), min_size=1, max_size=3), st.data())
def test_interleaved_pieces_of_calls_are_put_back_together(arguments, data):
    order = data.draw(st.permutations([index for index, pieces in enumerate(arguments) for _ in pieces]))
    reader, framer, left = ReplyReader(), Framer(Source("", "", "")), [list(pieces) for pieces in arguments]
    for index in order:
        is_first = len(left[index]) == len(arguments[index])
        function = {"name": f"tool{index}" * is_first, "arguments": left[index].pop(0)}
        piece = {"index": index, "id": f"id{index}" * is_first, "function": function}
        for chunk in reader.read({"choices": [{"delta": {"tool_calls": [piece]}}]}):
            framer.feed(chunk)
    assert {end.block for end in framer.feed(Finish("stop"))} == {
        ToolCall(f"id{index}", f"tool{index}", "".join(pieces)) for index, pieces in enumerate(arguments)
    }


@pytest.mark.parametrize(
    "body", ["", "data: [DONE]\n\n", "data: {nope\n\n", "data: [1]\n\n", 'data: {"choices":3}\n\n']
)
async def test_an_empty_or_senseless_200_is_a_protocol_error(model, body):
    assert (await failure(model, sse() | {"body": body})).code == "PROTOCOL"


async def test_a_server_that_only_pings_is_given_up_in_the_end(model):
    pinging = sse(done=False) | {"then_repeat": b": ping\n\nevent: ping\ndata: {}\n\n"}
    assert "but pings" in (await failure(model, pinging, set="agent-loop.idle_timeout=0.2")).message
    assert model.hung_up.wait(20)


@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json"])
async def test_an_endless_line_is_refused(model, content_type):
    endless = sse(done=False) | {"headers": {"content-type": content_type}, "then_repeat": b"x" * 1_000_000}
    assert "more than 32 MiB" in (await failure(model, endless)).message


async def test_a_server_that_holds_the_stream_open_after_its_end_does_not_hold_the_turn(model):
    model.script(says("whole") | {"then_repeat": b": ping\n\n"})
    assert (await run(**model.keywords)).text == "whole"


async def test_a_reply_longer_than_the_limit_of_one_event_arrives_whole(model, monkeypatch):
    monkeypatch.setattr("seamline.wire.http.MAX_EVENT_BYTES", 200_000)
    words = [f"{number}é " for number in range(5000)]
    model.script(sse(*({"choices": [{"delta": {"content": word}}]} for word in words)) | SHOUTED)
    assert (await run(**model.keywords)).text == "".join(words)


async def test_a_session_keeps_one_connection(model):
    model.script(calls("glob", pattern="*"), calls("glob", pattern="**"), says("done"))
    await run(**model.keywords)
    assert (len(model.requests), model.connections) == (3, 1)


async def test_a_key_that_the_server_quotes_stays_out_of_the_error_and_the_log(model):
    error = await failure(model, fails(401, "Incorrect API key: sk-secret-key"), api_key="sk-secret-key")
    assert "Incorrect API key: <masked>" in error.message
    assert "sk-secret-key" not in str(logged(error.result.session_id, "turn/end"))


async def test_a_wrong_path_points_at_the_base_url(model):
    with pytest.raises(TurnFailed, match="usually ends in /v1"):
        await run(base_url=model.url.removesuffix("/v1"), model="m")


async def test_cost_is_unknown_unless_the_route_has_a_price(model):
    assert (await run(**model.keywords)).usage.cost is None
    price = "openai-chat.routes.adhoc.models.test-model.cost={input: 2, output: 10}"
    assert (await run(set=price, **model.keywords)).usage.cost == pytest.approx((10 * 2 + 5 * 10) / 1e6)


@pytest.mark.parametrize("reply", [fails(401, "bad token {}"), says("") | {"headers": {}, "body": "x" * 150 + " {}"}])
async def test_a_token_from_a_header_is_masked_even_if_the_quote_is_cut(model, reply):
    token = "secret" * 20
    header = f"openai-chat.routes.adhoc.headers.Authorization=Bearer {token}"
    error = await failure(model, reply | {"body": reply["body"].replace("{}", token)}, set=header)
    assert "<masked>" in error.message
    assert "secret" not in error.message


async def test_reading_ahead_stops_while_nobody_takes_what_was_read():
    pieces = iter(range(1000))

    async def stream():
        for _ in pieces:
            yield b"x" * 1000

    body = Body(stream())
    await asyncio.sleep(0)
    assert next(pieces) < 100
    await body.aclose()


@pytest.mark.parametrize(("count", "most_deltas"), [(15, 15), (400, 200)])
@pytest.mark.long
async def test_deltas_are_joined_only_in_a_backlog_and_none_is_held_back(model, count, most_deltas):
    words = [f"{number} " for number in range(count)]
    stalling = sse(*({"choices": [{"delta": {"content": word}}]} for word in words), done=False)
    error = await failure(model, stalling | {"then_repeat": b""}, set="agent-loop.idle_timeout=1")
    texts = [data["chunk"]["text"] for data in logged(error.result.session_id, "assistant/chunk")[1:]]
    assert "".join(texts) == "".join(words)
    assert texts == words if count == most_deltas else len(texts) < most_deltas
