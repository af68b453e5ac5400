import json
import os
import re
import socket
from unittest import mock
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.box import Box, eventually
from rig.dialects import Thought, Use, reply
from rig.server import Model, calls, chat, fails, says, sse
from rig.web import Served

ROUTES = {
    "openai-chat": {
        "models": {
            "plain": {"thinking": [], "max_tokens": 1000, "inputs": ["text"]},
            "deep": {"thinking": ["low", "high"]},
            "fixed": {"compat": {"lacks": ["temperature"]}},
            "echoing": {"compat": {"reasoning_field": "reasoning_content"}},
        }
    },
    "openai-responses": {},
    "anthropic": {"models": {"deep": {"thinking": ["low", "high"]}, "budgeted": {"thinking": {"high": 16384}}}},
    "google": {},
    "bedrock": {"region": "us-east-1"},
}
TOOL = {"name": "clock", "description": "The time", "input_schema": {"type": "object", "properties": {}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}}
USE = {"type": "tool_use", "id": "t1", "name": "clock", "input": {"city": "Oslo"}}
THINK = {"type": "adaptive"}
GRAMMAR = r"message_start (content_block_start (content_block_delta )*content_block_stop )*message_delta message_stop"
SILENCE = sse(done=False) | {"then_repeat": b""}
BEGINNING = sse({"choices": [{"delta": {"content": "Well"}}]}, done=False)


def user(*content):
    return {"role": "user", "content": [text(each) if isinstance(each, str) else each for each in content]}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def result(content="noon", id="t1", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def asking(**fields):
    return {"model": "claude-opus-5", "max_tokens": 99, "messages": [user("Hi")]} | fields


class Api(Served):
    def ask(self, status=200, path="/v1/messages", headers=None, **fields):
        response = self.client.post(path, content=json.dumps(asking(**fields)), headers=headers)
        assert response.status_code == status, response.text
        return response

    def refusal(self, **fields):
        error = self.ask(400, **fields).json()["error"]
        assert error["type"] == "invalid_request_error"
        return error["message"]

    def events(self, **fields):
        """Without pings."""
        return [event for event in parsed(self.ask(stream=True, **fields).text) if event["type"] != "ping"]

    def streaming(self, **fields):
        return self.client.stream("POST", "/v1/messages", json=asking(stream=True, **fields))


def parsed(stream):
    frames = [re.fullmatch(r"event: (\w+)\ndata: (.*)", frame) for frame in stream.removesuffix("\n\n").split("\n\n")]
    events = [json.loads(frame[2]) for frame in frames]
    assert [event["type"] for event in events] == [frame[1] for frame in frames]
    return events


def noted(response, header="seamline-ignored"):
    return set(response.headers.get_list(header, split_commas=True))


@pytest.fixture(scope="module")
def model():
    with Model() as server:
        yield server


@pytest.fixture(autouse=True)
def _fresh_script(model):
    model.script(says("Hello"))
    model.hung_up.clear()


@pytest.fixture(scope="module")
def api(model, tmp_path_factory):
    """One server for all these tests. Each protocol has a route, such as `my-google`."""
    box = Box(tmp_path_factory.mktemp("messages"))
    box.write("AGENTS.md", "Speak only of herons.")
    route = {"base_url": model.url, "api_key": "the-routes-key"}
    rows = [{"name": name, "config": {"routes": {f"my-{name}": route | more}}} for name, more in ROUTES.items()]
    rows.append({"id": "messages-api", "config": {"ping_after": 0.05}})
    rows.append({"id": "agent-loop", "config": {"temperature": 0.3, "thinking": "low", "stop": ["END"]}})
    patch = box.write("routes.json", json.dumps({"plugins": rows}))
    with mock.patch.dict(os.environ, box.env, clear=True):  # No test's own clean environment is there yet.
        served = Api(box, "--patch", patch, "--api-key", "the-typed-key", *model.flags)
    with served:
        yield served
    assert not box.logs()


@pytest.fixture
def sdk():
    import anthropic

    return anthropic


@pytest.fixture
def client(sdk, api):
    with sdk.Anthropic(base_url=api.url, api_key=api.token, max_retries=0, _strict_response_validation=True) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def streamed(**fields):
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return lambda **fields: (client.messages.create if request.param == "whole" else streamed)(**asking(**fields))


# Requests


def test_the_model_gets_the_callers_request_and_nothing_of_the_agents(api, model):
    system = [text("x-anthropic-billing-header: cc_version=1;"), text("Be kind."), text("Be brief.")]
    response = api.ask(system=system, tools=[TOOL], top_p=0.5)
    function = {"name": "clock", "description": "The time", "parameters": TOOL["input_schema"]}
    assert model.requests == [
        {
            "model": "test-model",
            "messages": [{"role": "system", "content": "Be kind.\n\nBe brief."}, {"role": "user", "content": "Hi"}],
            "tools": [{"type": "function", "function": function}],
            "top_p": 0.5,
            "max_tokens": 99,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    ]
    assert response.json()["content"] == [text("Hello")] and not noted(response)


@pytest.mark.parametrize(
    ("name", "answered_by", "key"),
    [
        ("claude-sonnet-4-6", "adhoc/test-model", "the-typed-key"),
        ("nobody/model", "adhoc/test-model", "the-typed-key"),
        ("my-openai-chat", "adhoc/test-model", "the-typed-key"),
        ("adhoc/other", "adhoc/other", "the-typed-key"),
        ("my-openai-chat/maker/model", "my-openai-chat/maker/model", "the-routes-key"),
    ],
)
def test_only_a_route_in_the_name_picks_another_model(api, model, name, answered_by, key):
    assert api.ask(model=name).json()["model"] == answered_by
    assert model.requests[0]["model"] == answered_by.partition("/")[2]
    assert model.headers[0]["authorization"] == f"Bearer {key}"


def test_neighbours_are_joined_and_system_messages_stay_in_their_place(api, model):
    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "egret"}}
    messages = [
        user("One"),
        {"role": "system", "content": "Gone", "clear_at": "next_user_message"},
        user(document),
        {"role": "system", "content": "It rains"},
        assistant("Looking."),
        assistant(USE, USE | {"id": "t2"}),
        user(result([text("a"), text("b")], "t2"), result()),
        {"role": "system", "content": [text("Hurry")]},
    ]
    api.ask(messages=messages)
    assert [(each["role"], each["content"]) for each in model.requests[0]["messages"]] == [
        ("user", "One\n\nNotes\n\negret\n\n<system-reminder>\nIt rains\n</system-reminder>"),
        ("assistant", "Looking."),
        ("tool", "noon"),
        ("tool", "a\n\nb\n\n<system-reminder>\nHurry\n</system-reminder>"),
    ]


def test_a_deferred_tool_is_offered_once_it_is_brought_in(api, model):
    def offered(*messages, **fields):
        tools = [TOOL, TOOL | {"name": "map", "defer_loading": True}]
        api.ask(messages=[user("Hi"), *messages], tools=tools, **fields)
        return [tool["function"]["name"] for tool in model.requests[-1].get("tools", [])]

    def change(type, name):
        return {"role": "system", "content": [{"type": type, "tool": {"type": "tool_reference", "name": name}}]}

    assert offered() == ["clock"]
    assert offered(assistant(USE), user(result([{"type": "tool_reference", "tool_name": "map"}]))) == ["clock", "map"]
    assert offered(change("tool_addition", "map"), change("tool_removal", "clock")) == ["map"]
    assert offered(tool_choice={"type": "none"}) == []


def test_what_changes_the_answer_reaches_the_model(api, model):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    api.ask(
        tools=[TOOL],
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
        stop_sequences=["STOP"],
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    [sent] = model.requests
    assert (sent["parallel_tool_calls"], sent["stop"]) == (False, ["STOP"])
    assert sent["response_format"]["json_schema"]["schema"]["properties"] == schema["properties"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [user({"type": "search_result"})]}, '"search_result" is not supported here. Send it as text'),
        ({"messages": [user(IMAGE | {"source": {"type": "url", "url": "x"}})]}, "send the image as base64"),
        ({"messages": [user({"type": "document", "source": {"type": "base64"}})]}, "Send the document's text"),
        ({"messages": [user("Hi"), assistant("Well,")]}, "cannot be prefilled"),
        ({"messages": [user(result())]}, 'the tool_result "t1" needs one tool_use before it'),
        ({"messages": [user("Hi"), assistant(USE), user("So?")]}, 'the tool_use "t1" needs one tool_result after it'),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "Only Anthropic has that tool"),
        ({"tools": [TOOL | {"input_schema": {"properties": 3}}]}, "tools.0.input_schema: this is no JSON Schema"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "clock"}}, 'Use "auto"'),
        ({"mcp_servers": [{"name": "wiki"}]}, "mcp_servers: this server calls no MCP server"),
        ({"model": "my-openai-responses/m", "stop_sequences": ["END"]}, "cannot take stop"),
        ({"model": "my-openai-chat/plain", "messages": [user(IMAGE)], "stream": True}, "cannot take images"),
    ],
)
def test_what_cannot_be_left_out_is_refused_with_the_fix(api, model, fields, said):
    assert said in api.refusal(**fields)
    assert not model.requests


def test_a_conversation_keeps_its_connection(api, model):
    api.ask(system="Keep it.")
    before = model.connections
    api.ask(system="Keep it.", messages=[user("Hi"), assistant("Hello"), user("Again")])
    assert model.connections == before
    api.ask(system="Keep it.", messages=[user("Another")])
    assert [each["content"] for each in model.requests[-1]["messages"]] == ["Keep it.", "Another"]


def test_more_system_prompts_than_are_kept_are_all_answered(api, model):
    for number in [*range(20), 0]:
        assert api.ask(system=f"Number {number}.").json()["content"] == [text("Hello")]


# Hints


@pytest.mark.parametrize("stream", [False, True])
def test_hints_that_the_model_cannot_honour_are_left_out_and_named(api, model, stream):
    response = api.ask(
        model="my-openai-chat/plain",
        max_tokens=64000,
        messages=[user(IMAGE), assistant({"type": "thinking", "thinking": "Hm", "signature": "Eu8B"}, "A"), user("B")],
        system=[text("Be kind.", cache_control={"type": "ephemeral"})],
        tools=[TOOL | {"strict": True}],
        thinking=THINK,
        output_config={"effort": "high"},
        top_k=5,
        metadata={"user_id": "me"},
        stream=stream,
        headers={"anthropic-beta": "some-beta"},
    )
    assert noted(response) == {
        *("thinking", "output_config.effort", "cache_control", "top_k", "metadata", "anthropic-beta"),
        *("tools.strict", "messages.content.image", "messages.content.thinking"),
    }
    assert noted(response, "seamline-changed") == {"max_tokens=1000"} and model.requests[0]["max_tokens"] == 1000
    assert not re.search("reasoning|cache|top_k|user_id|strict|Eu8B", json.dumps(model.requests))


def test_a_temperature_is_a_hint(api, model):
    assert noted(api.ask(model="my-openai-chat/fixed", temperature=0)) == {"temperature"}
    assert not noted(api.ask(temperature=0))
    assert [sent.get("temperature") for sent in model.requests] == [None, 0]


def test_a_made_up_field_cannot_break_the_header(api):
    fields = {"a\r\nset-cookie: é, b": 1} | {f"{number}{'€' * 5000}": 1 for number in range(100)}
    response = api.ask(**fields)
    assert re.fullmatch(
        r"a%0D%0Aset-cookie%3A%20%C3%A9%2C%20b(, [\w%.]{1,80}){30}", response.headers["seamline-ignored"]
    )


@pytest.mark.parametrize(
    ("id", "fields", "effort", "changed", "ignored"),
    [
        ("deep", {"thinking": THINK}, "high", set(), set()),
        ("deep", {"thinking": {"type": "enabled", "budget_tokens": 2048}}, "low", set(), set()),
        ("deep", {"thinking": THINK, "output_config": {"effort": "max"}}, "high", {"thinking=high"}, set()),
        (
            "deep",
            {"messages": [user("Hi"), {"role": "system", "output_config": {"effort": "low"}}]},
            "low",
            set(),
            set(),
        ),
        ("deep", {"thinking": {"type": "disabled"}}, None, set(), {"thinking"}),
        ("plain", {"thinking": {"type": "disabled"}}, None, set(), set()),
        ("unknown", {"thinking": {"type": "disabled"}}, "none", set(), set()),
    ],
)
def test_thinking_becomes_the_nearest_level(api, model, id, fields, effort, changed, ignored):
    response = api.ask(model=f"my-openai-chat/{id}", **fields)
    assert model.requests[0].get("reasoning_effort") == effort
    assert (noted(response, "seamline-changed"), noted(response)) == (changed, ignored)


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_that_a_server_refuses_is_left_out(api, model, stream):
    model.script(fails(400, '"test-model" does not support thinking'), says("Hello"))
    response = api.ask(thinking=THINK, stream=stream)
    assert noted(response) == {"thinking"} and "Hello" in response.text
    assert [sent.get("reasoning_effort") for sent in model.requests] == ["high", None]


def test_claude_gets_the_hints_that_it_can_honour(api, model):
    model.script(reply("anthropic", "Hello"))
    marked = [text("Be kind.", cache_control={"type": "ephemeral", "ttl": "1h"})]
    assert not noted(api.ask(model="my-anthropic/deep", thinking=THINK, temperature=1, system=marked))
    assert noted(api.ask(model="my-anthropic/budgeted", thinking=THINK, max_tokens=2000)) == {"thinking"}
    with_hints, without = model.requests
    assert with_hints["thinking"]["type"] == "adaptive" and with_hints["system"] == marked
    assert "thinking" not in without and "cache_control" not in json.dumps(without)


# Replies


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
        assert noted(response) == (set() if comes_back else {"messages.content.redacted_thinking"})


# Failures and silences


def test_a_failure_after_the_first_chunk_is_an_error_event(api, model):
    model.script(BEGINNING | {"body": BEGINNING["body"] + 'data: {"error": {"message": "Overloaded"}}\n\n'})
    *before, last = api.events()
    assert before[-1]["delta"]["text"] == "Well"
    assert (last["type"], last["error"]["type"]) == ("error", "overloaded_error")


def test_a_silence_is_filled_with_pings(api, model):
    model.script(BEGINNING | {"then_repeat": b""})
    with api.streaming() as response:
        pings = (line for line in response.iter_lines() if line == "event: ping")
        assert next(pings) and next(pings)
    assert model.hung_up.wait(20)


@pytest.mark.long
def test_a_stream_begins_without_a_model_that_is_slow_to(box, model):
    model.script(SILENCE)
    with Api(box, "--set", "messages-api.status_wait=0.1", *model.flags) as api, api.streaming() as response:
        names = (line for line in response.iter_lines() if line.startswith("event:"))
        assert [next(names), next(names)] == ["event: message_start", "event: ping"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_before_the_answer_closes_the_models_request(api, model, stream):
    model.script(SILENCE)
    body, url = json.dumps(asking(stream=stream)), urlsplit(api.url)
    head = f"POST /v1/messages HTTP/1.1\r\nhost: {url.netloc}\r\nx-api-key: {api.token}\r\ncontent-length: {len(body)}"
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        assert eventually(lambda: model.requests)
    assert model.hung_up.wait(20)


def paths_in(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path] * bool(path) + [found for key, each in inner for found in paths_in(each, (*path, key))]


SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "anyOf": [{"$ref": "#/$defs/b"}],
    "$defs": {"b": {}},
}
RICH = asking(
    system=[text("Be kind.", cache_control={"type": "ephemeral", "ttl": "1h"})],
    messages=[
        user("Hi", IMAGE),
        {"role": "system", "content": "Hurry", "output_config": {"effort": "low"}},
        assistant({"type": "thinking", "thinking": "Hm", "signature": "x"}, USE),
        user(result([text("noon"), IMAGE, {"type": "tool_reference", "tool_name": "clock"}], is_error=True)),
    ],
    tools=[TOOL | {"input_schema": SCHEMA}],
    tool_choice={"type": "auto"},
    thinking={"type": "enabled", "budget_tokens": 1024},
    output_config={"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
    temperature=1,
    stream=False,
)
WORDS = st.sampled_from(["", "\ud800", "é\r\n", "type", "role", "text", "user", "system", "assistant", "tool_use"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 0.5, 10**30, 1e308]) | WORDS | st.sampled_from([USE, IMAGE, result(), SCHEMA]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=120)
@given(st.sampled_from(list(ROUTES)), st.sampled_from(paths_in(RICH)), VALUES)
def test_no_body_is_an_internal_error(api, model, protocol, path, value):
    model.script(fails(429, "Slow down."))
    place = body = json.loads(json.dumps(RICH)) | {"model": f"my-{protocol}/m"}
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    for route, fine in (("/v1/messages", 429), ("/v1/messages/count_tokens", 200)):
        response = api.client.post(route, content=json.dumps(body))
        assert response.status_code in (400, fine), response.text


# The official client


@pytest.mark.long
def test_the_client_gets_text_and_usage(create):
    message = create()
    assert ([block.text for block in message.content], message.stop_reason) == (["Hello"], "end_turn")
    assert (message.usage.input_tokens, message.usage.output_tokens) == (10, 5)


@pytest.mark.long
def test_the_client_sends_images_and_runs_a_tool(create, model):
    model.script(calls("clock", city="Oslo"), says("Noon."))
    messages = [user("Where is this?", IMAGE)]
    first = create(messages=messages, tools=[TOOL])
    [call] = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "clock", {"city": "Oslo"})
    messages += [assistant(call), user(result([text("12:00"), IMAGE], call.id))]
    assert create(messages=messages, tools=[TOOL]).content[0].text == "Noon."
    assert model.tool_result() == "12:00" and json.dumps(model.requests[1]).count("data:image/png;base64,UE5H") == 2


@pytest.mark.long
@pytest.mark.parametrize("thinking", [{}, {"thinking": THINK}], ids=["unasked", "asked"])
@pytest.mark.parametrize("protocol", ROUTES)
def test_a_signature_comes_back_through_the_client_to_its_own_model_alone(create, model, protocol, thinking):
    model.script(reply(protocol, Thought("Hm", "U0VDUkVU"), "Looking.", Use("t1", "clock", '{"city": "Oslo"}')))
    fields = {"model": f"my-{protocol}/m", "tools": [TOOL], **thinking}
    content = create(**fields).content
    assert (content[-1].input, content[0].type) == ({"city": "Oslo"}, "thinking" if thinking else "text")
    messages = [user("Hi"), assistant(*content), user(result(id=content[-1].id))]
    create(messages=messages, **fields)
    create(messages=messages, **fields | {"model": f"my-{protocol}/other"})
    assert ["U0VDUkVU" in json.dumps(sent) for sent in model.requests] == [False, True, False]


@pytest.mark.long
def test_the_signature_of_a_plain_answer_comes_back_too(create, model):
    model.script(reply("anthropic", Thought("Hm", "U0VDUkVU"), "Hello"))
    fields = {"model": "my-anthropic/m", "thinking": THINK}
    create(messages=[user("Hi"), assistant(*create(**fields).content), user("Again")], **fields)
    signed = {"type": "thinking", "thinking": "Hm", "signature": "U0VDUkVU"}
    assert model.requests[1]["messages"][1] == assistant(signed, "Hello")


@pytest.mark.long
def test_the_client_counts_tokens_without_a_request_to_the_model(client, model):
    def count(words, **more):
        return client.messages.count_tokens(model="any", messages=[user(words)], **more).input_tokens

    assert 0 < count("Hi") < count("Hi", tools=[TOOL]) < 900 < count("word " * 1000) < 1500
    assert not model.requests


@pytest.mark.long
@pytest.mark.parametrize(
    ("failure", "kind", "status", "type", "said"),
    [
        (fails(400, "Bad."), "BadRequestError", 400, "invalid_request_error", "Bad."),
        (fails(400, "maximum context length"), "BadRequestError", 400, "invalid_request_error", "prompt is too long"),
        (fails(401, "Wrong key."), "InternalServerError", 502, "api_error", "your token is right"),
        (fails(402, "Pay up."), "PaymentRequiredError", 402, "billing_error", "Pay up."),
        (fails(404, "model not found"), "NotFoundError", 404, "not_found_error", "model not found"),
        (fails(429, "Slow down."), "RateLimitError", 429, "rate_limit_error", "Slow down."),
        (fails(500, "Oops."), "InternalServerError", 502, "api_error", "Oops."),
        (fails(503, "Busy."), "OverloadedError", 529, "overloaded_error", "Busy."),
    ],
)
def test_the_client_raises_the_error_that_fits(sdk, create, model, failure, kind, status, type, said):
    model.script(failure)
    with pytest.raises(sdk.APIStatusError, match=said) as raised:
        create()
    error = raised.value
    assert (error.__class__.__name__, error.status_code, error.body["error"]["type"]) == (kind, status, type)


@pytest.mark.long
def test_the_client_tells_a_wrong_token_from_a_wrong_key_and_retries_only_what_may_pass(sdk, client, model):
    with pytest.raises(sdk.AuthenticationError):
        client.with_options(api_key="a-wrong-token").messages.create(**asking())
    model.script(fails(429, "Slow down.", {"retry-after": "0.2"}), fails(401, "Wrong key."), says("Hello"))
    with pytest.raises(sdk.InternalServerError):
        client.with_options(max_retries=5).messages.create(**asking())
    assert len(model.requests) == 2


def test_the_servers_wait_is_passed_on(api, model):
    model.script(fails(429, "Slow down.", {"retry-after": "6.5"}))
    assert api.ask(429, stream=True).headers["retry-after"] == "7"
