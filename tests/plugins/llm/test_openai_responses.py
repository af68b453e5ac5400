import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from rig.agent import failure, logged, middleware, problems, run
from rig.protocols import Thought, Use, reply, responses
from rig.sdk_shapes import check_shape
from rig.server import fails, json_reply, sse
from rig.vendors import VENDORS
from seamline import Harness
from seamline.llm import TextDelta

GLOB = Use("call_a", "glob", '{"pattern": "*"}')
lab = VENDORS["responses"].keywords


class Sockets:
    """A step of the script is the parts of a reply, an event to send alone, or "close"."""

    def __init__(self):
        self.script, self.requests, self.connections = [], [], []

    async def handle(self, socket):
        self.connections.append(socket)
        with suppress(ConnectionClosed):
            async for message in socket:
                assert isinstance(message, str) and socket.request.path == "/v1/responses"
                self.requests.append(json.loads(message))
                step = self.script.pop(0)
                if step == "close":
                    return
                for event in [step] if isinstance(step, dict) else responses(step, f"resp_{len(self.requests)}"):
                    await socket.send(json.dumps(event))

    @property
    def sent(self):
        return [(request.get("previous_response_id"), len(request["input"])) for request in self.requests]


@pytest.fixture
async def sockets():
    sockets = Sockets()
    async with serve(sockets.handle, "127.0.0.1", 0) as server:
        sockets.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        yield sockets


@pytest.mark.parametrize(
    ("transport", "sent"),
    [
        ("websocket", [(None, 1), (None, 5), (None, 7)]),
        ("websocket-cached", [(None, 1), ("resp_1", 1), ("resp_2", 1)]),
        ("auto", [(None, 1), ("resp_1", 1), ("resp_2", 1)]),
    ],
)
@pytest.mark.long
async def test_a_session_keeps_one_socket_and_the_cached_transport_sends_only_what_is_new(sockets, transport, sent):
    sockets.script = [[Thought("hm"), "Looking.", GLOB], ["one"], ["two"]]
    async with Harness("base", **lab(sockets, transport=transport)) as harness, harness.session() as chat:
        assert [(await chat.run(task)).text for task in ("a", "b")] == ["one", "two"]
    [connection] = sockets.connections
    assert sockets.sent == sent and sockets.requests[1]["input"][-1]["call_id"] == "call_a"
    assert connection.request.headers["authorization"] == "Bearer k"
    assert connection.request.headers["user-agent"].startswith("seamline/")
    for request in sockets.requests:
        assert "stream" not in request and request["tools"]
        check_shape("openai-responses", request)
    await asyncio.wait_for(connection.wait_closed(), 20)


@pytest.mark.parametrize(
    "loss",
    [
        "close",
        {"type": "error", "status": 400, "error": {"code": "previous_response_not_found", "message": "Gone."}},
        {"type": "error", "status": 400, "error": {"code": "websocket_connection_limit_reached", "message": "Old."}},
    ],
)
async def test_a_socket_that_has_closed_or_forgotten_is_replaced_and_all_is_sent_again(sockets, loss):
    sockets.script = [[GLOB], loss, ["done"]]
    assert (await run(**lab(sockets, transport="websocket-cached"))).text == "done"
    assert sockets.sent == [(None, 1), ("resp_1", 1), (None, 3)] and len(sockets.connections) == 2


async def test_all_is_sent_if_the_history_is_not_what_the_server_remembers(sockets):
    async def shouting(request, next):
        async for chunk in next(request):
            yield replace(chunk, text=chunk.text.upper()) if isinstance(chunk, TextDelta) else chunk

    sockets.script = [["looking", GLOB], [Use("call_b", "glob", '{"cut')], ["done"]]
    await run(**lab(sockets, transport="websocket-cached"), plugins=[middleware("llm/stream", shouting)])
    assert sockets.sent == [(None, 1), (None, 4), (None, 6)]


@pytest.mark.parametrize(
    ("step", "code"),
    [("close", "TRANSPORT"), ({"type": "error", "status": 429, "error": {"message": "Slow."}}, "RATE_LIMIT")],
)
async def test_a_failure_on_a_new_socket_has_its_code(sockets, step, code):
    sockets.script = [step]
    assert (await failure(**lab(sockets, transport="websocket"))).code == code


@pytest.mark.long
async def test_a_silent_socket_is_closed(sockets):
    sockets.script = [{"type": "response.created"}]
    assert "sent nothing" in (await failure(**lab(sockets, transport="auto"), set="agent-loop.idle_timeout=1")).message
    await asyncio.wait_for(sockets.connections[0].wait_closed(), 20)


async def test_with_no_socket_to_be_had_auto_asks_once_and_uses_sse_and_the_others_say_so(model):
    model.script(reply("openai-responses", GLOB), reply("openai-responses", "done"))
    assert (await run(**lab(model, transport="auto"))).text == "done"
    assert [bool(content) for *_, content in model.received] == [False, True, True]
    assert 'transport to "sse"' in (await failure(**lab(model, transport="websocket"))).message


async def test_without_the_extra_auto_uses_sse_and_the_others_name_it(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "websockets", None)
    model.script(reply("openai-responses", "done"))
    await run(**lab(model, transport="auto"))
    assert len(model.received) == 1
    assert "seamline[websocket]" in problems(**lab(model, transport="websocket"))


async def test_reasoning_comes_back_before_the_items_that_it_led_to_and_only_then_do_they_have_ids(model):
    first = reply("openai-responses", Thought("hm"), "Looking.", GLOB)
    second = reply("openai-responses", Thought("bare", ""), GLOB._replace(id="call_b"), Thought("led nowhere"))
    model.script(first, second, reply("openai-responses", "done"))
    await run(**lab(model, models={"m": {"thinking": ["low"]}}))
    sent = model.requests[-1]
    assert [item.get("id") for item in sent["input"]] == [None, "rs_0", "msg_1", "fc_2", None, None, None]
    assert sent["input"][2]["phase"] == "commentary"
    assert (sent["store"], sent["include"]) == (False, ["reasoning.encrypted_content"])
    await run(**lab(model))
    assert "include" not in model.requests[-1], "a model that may not reason would refuse it"


async def test_a_server_that_does_not_stream_or_gives_only_the_end_is_read(model):
    output = [event["item"] for event in responses([Thought("hm"), "whole"]) if event["type"].endswith("item.done")]
    response = {"object": "response", "status": "completed", "output": output}
    for answer in (json_reply(response), sse({"type": "response.completed", "response": response}, done=False)):
        model.script(answer)
        [message] = logged((await run(**lab(model))).session_id, "assistant/message")
        assert [block["text"] for block in message["content"]] == ["hm", "whole"]


async def test_azure_takes_its_address_and_key_from_its_variables(model, monkeypatch):
    assert "set AZURE_OPENAI_ENDPOINT" in (await failure(model="azure/mine")).message
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", model.url.removesuffix("v1"))
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    model.pages["/openai/v1/responses"] = reply("openai-responses", "done")
    assert (await run(model="azure/mine")).text == "done"
    [(_, headers, content)] = model.received
    assert (headers["api-key"], headers["authorization"], json.loads(content)["model"]) == ("key", None, "mine")


async def test_an_account_that_gets_no_summaries_still_thinks(model, caplog):
    refusal = fails(400, "Your organization must be verified to generate reasoning summaries.")
    model.script(refusal, reply("openai-responses", Use("a", "glob", "{}")), reply("openai-responses", "done"))
    assert (await run(**VENDORS["responses"].keywords(model), thinking="high")).text == "done"
    high = {"effort": "high"}
    assert [body["reasoning"] for body in model.requests] == [high | {"summary": "auto"}, high, high]
    assert caplog.text.count("refuses summaries") == 1
