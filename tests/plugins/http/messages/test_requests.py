import pytest

from rig.messages import IMAGE, TOOL, USE, assistant, header_values, result, text, user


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
    assert response.json()["content"] == [text("Hello")] and not header_values(response)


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
        ({"tools": [TOOL | {"input_schema": {"properties": 3}}]}, "tools.0.input_schema: this is not a JSON Schema"),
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
