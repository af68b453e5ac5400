"""Odd schemas of tools and answers, seen from a server and from the tool."""

import json
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from rig.agent import adapter, failure, logged, middleware, plugin, run
from rig.protocols import Thought, Use, reply
from rig.schema_rules import check_tool_schema, sent_tools
from rig.server import fails
from rig.vendors import VENDORS
from seamline import Harness
from seamline.agent import TurnFailed
from seamline.llm import Finish, Request, TextDelta, ToolCallDelta, ToolSpec
from seamline.schemas import flaw, mismatch
from seamline.wire import SchemaRules, fitting, stream_fitted
from seamline_plugins.agent.constrained_calls.offer import describe_tools
from seamline_plugins.agent.constrained_calls.translation import Offer, reply_schema

CLAUDES = ["anthropic", "vertex-claude", "bedrock"]
ODD = {"properties": {"$filter": {"type": "string"}, "rows": {"type": "array"}}, "required": ["$filter", "absent"]}


def offering(received=None, **schemas):
    async def echo(call):
        received.append(call.input)
        return call.result("ok")

    def apply(ctx):
        for name, schema in schemas.items():
            tool = SimpleNamespace(description="A tool.", parameters=schema, run=echo, read_only=True)
            ctx.tools.register([name], tool)

    return [plugin(apply, "tools")]


@pytest.mark.parametrize("name", VENDORS)
async def test_an_odd_tool_is_fitted_and_a_hopeless_one_is_left_out_alone(model, caplog, name):
    vendor = VENDORS[name]
    model.script(reply(vendor.protocol, Use("a", "glob", '{"pattern": "*"}')), reply(vendor.protocol, "done"))
    await run(**vendor.keywords(model), plugins=offering(odd=ODD, hopeless={"type": "string"}))
    first, second = (sent_tools(vendor.protocol, body) for body in model.requests)
    assert {"odd", "read"} <= first.keys() and "hopeless" not in first and json.dumps(first) == json.dumps(second)
    check_tool_schema(first["odd"], plain_names=name in CLAUDES)
    assert caplog.text.count('does not get the tool "hopeless"') == 1


async def test_schemas_are_fitted_once_in_a_session(model, monkeypatch):
    fitted, fit = [], fitting.fit_tool_schema
    monkeypatch.setattr(fitting, "fit_tool_schema", lambda *given: fitted.append(1) or fit(*given))
    model.script(reply("anthropic", Use("a", "glob", '{"pattern": "*"}')), reply("anthropic", "done"))
    await run(**VENDORS["anthropic"].keywords(model))
    assert len(model.requests) == 2 and len(fitted) == len(model.requests[0]["tools"])


@pytest.mark.parametrize("name", CLAUDES)
async def test_only_claude_sees_the_new_name_of_a_property(model, name):
    vendor, received, written = VENDORS[name], [], {}

    def call(body):
        written[next(iter(sent_tools(vendor.protocol, body)["odd"]["properties"]))] = "$filter"
        return reply(vendor.protocol, Thought("Hm."), Use("a", "odd", json.dumps(written)))

    model.script(call, reply(vendor.protocol, "done"))
    keywords = vendor.keywords(model) | {"plugins": offering(received, odd=ODD)}
    result = await run(**keywords)
    await run(**keywords, resume=result.session_id)
    assert received == [{"$filter": "$filter"}] != [written]
    assert next(iter(written)) not in str(logged(result.session_id, "assistant/message"))
    for body in model.requests[1:]:
        history = json.dumps(body["messages"][1])
        assert json.dumps(written) in history and Thought("").signature in history


async def test_guards_see_the_original_names_even_in_an_object_that_came_as_text(model):
    seen = []

    def call(body):
        [alias, *_] = sent_tools("anthropic", body)["odd"]["properties"]["x"]["properties"]
        return reply("anthropic", Use("a", "odd", json.dumps({"x": json.dumps({alias: "a"})})))

    async def guard(call, next):
        seen.append(json.dumps(call.input))
        return await next(call)

    model.script(call, reply("anthropic", "done"))
    plugins = [*offering([], odd=with_field(ODD)), middleware("tools/call", guard)]
    await run(**VENDORS["anthropic"].keywords(model), plugins=plugins)
    assert "$filter" in seen[0]


@pytest.mark.parametrize("indexes", [(None, None), (4, 7)])
async def test_an_adapter_without_http_gets_names_back_from_calls_in_pieces(indexes):
    received = []

    async def send(request):
        if len(request.messages) == 1:
            [alias, *_] = next(tool for tool in request.tools if tool.name == "odd").parameters["properties"]
            for number, index in enumerate(indexes):
                yield ToolCallDelta(f"c{number}", "odd", f'{{"{alias[:3]}', index)
                yield ToolCallDelta(arguments=f'{alias[3:]}": "{number}"}}', index=index)
        yield TextDelta("done")
        yield Finish("stop")

    own = adapter(lambda request: stream_fitted(request, send, SchemaRules(plain_names=True)))
    await run(model="own/m", plugins=[own, *offering(received, odd=ODD)])
    assert received == [{"$filter": "0"}, {"$filter": "1"}]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("chat", "Invalid schema for function 'odd': it is too odd."),
        ("responses", "Invalid 'tools[{at}].parameters': the schema is too odd."),
        ("anthropic", "tools.{at}.custom.input_schema: JSON schema is invalid."),
        ("google", "* GenerateContentRequest.tools[0].function_declarations[{at}].parameters: too odd."),
        ("vertex-gemini", "Unable to submit request because `odd` functionDeclaration is too odd."),
        ("bedrock", "The json schema definition at toolConfig.tools.{at}.toolSpec.inputSchema is invalid."),
    ],
)
async def test_a_tool_that_the_server_still_refuses_is_left_out_for_the_session(model, caplog, name, refusal):
    vendor = VENDORS[name]

    def answer(body):
        tools = list(sent_tools(vendor.protocol, body))
        return fails(400, refusal.format(at=tools.index("odd"))) if "odd" in tools else reply(vendor.protocol, "done")

    model.script(answer)
    async with Harness("base", **vendor.keywords(model), plugins=offering(odd={})) as it, it.session() as session:
        assert [(await session.run(task)).text for task in ("one", "two")] == ["done", "done"]
    first, _, last = (sent_tools(vendor.protocol, body).keys() for body in model.requests)
    assert first - last == {"odd"} and caplog.text.count('does not get the tool "odd"') == 1


async def test_claude_behind_a_gateway_gets_plain_names_once_it_has_refused(model):
    refusal = fails(400, "tools.0.custom.input_schema.properties: Property keys should match pattern")

    def answer(body):
        names = sent_tools("openai-chat", body)["aaa"]["properties"]
        return refusal if "$filter" in names else reply("openai-chat", "done")

    model.script(answer)
    assert (await run(**VENDORS["chat"].keywords(model), plugins=offering(aaa=ODD))).text == "done"
    assert len(model.requests) == 2


async def test_a_refusal_that_names_no_tool_moves_the_unusual_parts_of_schemas_into_words(model, caplog):
    refusal = fails(400, "tools.function.parameters is not a valid moonshot flavored json schema: type is not defined")
    odd = {"properties": {"a": {"type": "string"}, "b": {}}, "required": ["a", "b"], "additionalProperties": False}

    def answer(body):
        return refusal if "b" in sent_tools("openai-chat", body)["odd"]["properties"] else reply("openai-chat", "done")

    model.script(answer)
    async with Harness("base", **VENDORS["chat"].keywords(model), plugins=offering(odd=odd)) as it, it.session() as s:
        assert [(await s.run(task)).text for task in ("one", "two")] == ["done", "done"]
    first, second, third = (body["tools"] for body in model.requests)
    [changed] = [tool["function"] for tool in second if tool not in first]
    assert second == third and len(first) == len(second) and '"b":{}' in changed["description"]
    assert not mismatch({"a": "", "b": 1}, changed["parameters"]) and mismatch({"b": 1}, changed["parameters"])
    assert caplog.text.count("simpler schemas") == 1


async def test_the_refusal_of_an_answers_schema_leaves_the_tools_as_they_are(model):
    refusal = fails(400, "response_format.json_schema is not a valid moonshot flavored json schema")
    model.script(refusal, reply("openai-chat", '{"x": 1}'))
    async with Harness("base", **VENDORS["chat"].keywords(model), plugins=offering(odd=ODD)) as harness:
        await harness.run("go", output=with_field({"type": "integer"}))
    first, second = model.requests
    assert first["tools"] == second["tools"] and "response_format" not in second


@pytest.mark.parametrize("refusal", ["This model takes no JSON schema.", "The function 'read' was called twice."])
async def test_another_refusal_costs_no_tool(model, refusal):
    model.script(fails(400, refusal))
    assert (await failure(**VENDORS["chat"].keywords(model))).code == "BAD_REQUEST" and len(model.requests) == 1


async def test_a_server_that_refuses_every_tool_fails_the_turn(model, caplog):
    model.script(fails(400, "tools.0.custom.input_schema: Extra inputs are not permitted"))
    async with Harness("base", **VENDORS["anthropic"].keywords(model)) as harness, harness.session() as session:
        with pytest.raises(TurnFailed, match="Extra inputs"):
            await session.run("go")
        offered = model.requests[0]["tools"]
        model.script(reply("anthropic", "done"))
        await session.run("again")
    assert model.requests[0]["tools"] == offered and "does not get" not in caplog.text


class Counts(BaseModel):
    x: dict[str, int]


class Chain(BaseModel):
    x: "Chain | None"


def with_field(field):
    return {"type": "object", "properties": {"x": field}, "required": ["x"]}


@pytest.mark.parametrize("name", CLAUDES)
@pytest.mark.parametrize(
    ("output", "value"),
    [
        (Counts, {"a": 1}),
        (Chain, None),
        (with_field({"type": "object"}), {"a": 1}),
        (with_field({}), 1),
        (with_field({"type": "array"}), [1]),
        (with_field({"enum": [[1]]}), [1]),
        (with_field({"type": "null"}) | {"additionalProperties": True}, None),
        ({"allOf": [with_field({"type": "null"}), {"properties": {"y": {"type": "null"}}}]}, None),
    ],
)
async def test_an_answer_that_claude_cannot_enforce_is_asked_for_in_the_prompt(model, name, output, value):
    vendor = VENDORS[name]
    model.script(reply(vendor.protocol, "[]" if isinstance(output, type) else json.dumps({"x": value})),
                 reply(vendor.protocol, json.dumps({"x": value})))  # fmt: skip
    async with Harness("base", **vendor.keywords(model)) as harness:
        assert dict((await harness.run("go", output=output)).output) == {"x": value}
    assert not model.requests[0].keys() & {"output_config", "outputConfig"}
    assert "It fits this schema: {" in str(model.requests[0]["system"])


async def test_an_answers_schema_goes_into_the_prompt_if_the_server_refuses_it(model):
    model.script(fails(400, "Schema is too complex for compilation."), reply("anthropic", '{"x": 1}'))
    async with Harness("base", **VENDORS["anthropic"].keywords(model)) as harness:
        assert (await harness.run("go", output=with_field({"type": "integer"}))).output == {"x": 1}
    assert ["output_config" in body for body in model.requests] == [True, False]


def test_an_odd_tool_does_not_break_the_grammar_of_a_constrained_model():
    odd = {"properties": {"a": {"$ref": "#/no"}, "b": {"type": "any", "required": True}}}
    tools = [ToolSpec("odd", "", odd), ToolSpec("open", "", {"type": "object"})]
    grammar = reply_schema(Offer(describe_tools(Request(route="r", model="m", tools=tools))))
    calls = [each["properties"] for each in grammar["properties"]["call"]["anyOf"]]
    arguments = {call["name"]["enum"][0]: call["arguments"] for call in calls}
    assert not flaw(grammar) and arguments["odd"]["required"] == ["b"] and arguments["open"] == {"type": "object"}
