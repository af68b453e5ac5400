import json
import re

import pytest

from rig.messages import THINK, USE, assistant, header_values, result, text, user
from rig.protocols import Thought, Use, reply
from rig.server import calls, chat, sse

GRAMMAR = r"message_start (content_block_start (content_block_delta )*content_block_stop )*message_delta message_stop"


def test_interleaved_calls_are_streamed_one_block_at_a_time(api, model):
    def piece(index, arguments, **first):
        return {"tool_calls": [{"index": index, "function": {"arguments": arguments, **first}}]}

    deltas = [{"reasoning": "Hm"}, {"content": "A \ud83d"}, {"content": "\ude00"}]
    deltas += [piece(0, '{"a"', name="one"), piece(1, '{"b"', name="two"), piece(0, ": 1}"), piece(1, ": 2}")]
    model.script(sse(*({"choices": [{"delta": delta}]} for delta in [*deltas, {"content": "B"}])))
    events = api.events(thinking=THINK)
    assert re.fullmatch(GRAMMAR, " ".join(event["type"] for event in events))
    blocks = [event["content_block"]["type"] for event in events if event["type"] == "content_block_start"]
    assert blocks == ["thinking", "text", "tool_use", "tool_use", "text"]
    pieces = [
        (event["index"], *list(event["delta"].values())[1:])
        for event in events
        if event["type"] == "content_block_delta"
    ]
    assert [each for each in pieces if each[0]] == [(1, "A "), (1, "😀"), (2, '{"a":1}'), (3, '{"b":2}'), (4, "B")]
    assert events[-2]["delta"]["stop_reason"] == "tool_use"


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]", '{"n": NaN}'])
def test_arguments_that_are_no_json_object_are_an_error(api, model, arguments):
    model.script(calls("clock", raw=arguments))
    assert arguments in api.ask(502).json()["error"]["message"]
    assert [event["type"] for event in api.events()] == ["message_start", "error"]


@pytest.mark.parametrize("arguments", ['{"city": "Os', ""])
def test_a_call_that_the_limit_cut_off_is_left_out(api, model, arguments):
    call = {"index": 0, "id": "c", "function": {"name": "clock", "arguments": arguments}}
    model.script(chat({"content": "Looking.", "tool_calls": [call]}, "length"))
    message = api.ask().json()
    assert (message["content"], message["stop_reason"]) == ([text("Looking.")], "max_tokens")


def test_a_call_never_has_the_id_of_an_earlier_one(api, model):
    model.script(calls("clock", id="t1"))
    assert api.ask().json()["content"][0]["id"] == "t1"
    assert api.ask(messages=[user("Hi"), assistant(USE), user(result())]).json()["content"][0]["id"] != "t1"


def test_thinking_is_shown_only_to_a_caller_that_asked(api, model):
    model.script(reply("openai-chat", Thought("Hm"), "Hello"))
    assert api.ask().json()["content"] == [text("Hello")]
    for display, shown in (("summarized", "Hm"), ("omitted", "")):
        first, *_, last = api.ask(thinking=THINK | {"display": display}).json()["content"]
        assert (first["thinking"], last) == (shown, text("Hello"))


@pytest.mark.parametrize("thinking", [None, THINK, THINK | {"display": "omitted"}])
def test_reasoning_goes_back_to_a_route_that_wants_it(api, model, thinking):
    model.script(chat({"reasoning": "Hm", "tool_calls": [{"id": "t1", "function": {"name": "clock"}}]}, "stop"))
    fields = {"model": "my-openai-chat/echoing", "thinking": thinking}
    content = api.ask(**fields).json()["content"]
    api.ask(messages=[user("Hi"), assistant(*content), user(result())], **fields)
    assert model.requests[1]["messages"][1]["reasoning_content"] == "Hm"


def test_state_that_was_damaged_is_left_out_and_named(api, model):
    model.script(reply("openai-chat", Thought("Hm", "SECRET"), Use("t1", "clock", "{}")))
    state, call = api.ask().json()["content"]
    for data, comes_back in ((state["data"], True), (state["data"][:-8], False)):
        response = api.ask(messages=[user("Hi"), assistant(state | {"data": data}, call), user(result())])
        assert ("SECRET" in json.dumps(model.requests[-1])) == comes_back
        assert header_values(response) == (set() if comes_back else {"messages.content.redacted_thinking"})
