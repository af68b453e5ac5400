"""Structured content, and tools whose schemas a validator would refuse."""

import base64
import json

import pytest
from mcp import types

from rig.agent import play, use
from rig.mcp import fake_server, tool, with_servers
from seamline.testing import calls
from seamline.tools import MAX_RESULT_CHARACTERS
from seamline_plugins.tools.mcp.content import convert_result

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"." * 300 + b"IEND....").decode()
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
BIRDS = {"birds": ["héron", "wren"], "count": 2}


def shown(blocks, data):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    result = types.CallToolResult.model_validate({"content": content, "structuredContent": data})
    return "".join(getattr(block, "text", "") for block in convert_result(result))


@pytest.mark.parametrize(
    ("blocks", "data"),
    [
        ([json.dumps(BIRDS, indent=2)], BIRDS),
        (["Two.", '{"count": 2.0, "birds": ["héron", "wren"]}'], BIRDS),
        ([f"Found:\n```json\n{json.dumps(BIRDS, indent=1, ensure_ascii=False)}\n```"], BIRDS),
        (["42"], {"result": 42}),
        (["42"], {"result": "42"}),
        (["1", '{"a": 2}'], {"result": [1, {"a": 2}]}),
        ([IMAGE], {"content": [IMAGE]}),
        (["Done."], {}),
    ],
)
def test_structured_content_that_the_blocks_hold_is_not_repeated(blocks, data):
    assert shown(blocks, data) == shown(blocks, None)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("2 birds", BIRDS),
        ("Found 10", {"id": 1}),
        ('{"count": 2}', BIRDS),
        ("wren", {"birds": ["héron", "wren"]}),
        ("1", {"birds": []}),
        ("Done.", {"error": {}}),
    ],
)
def test_structured_content_that_says_more_follows_the_text(text, data):
    assert shown([text], data) == f"{text}\n{json.dumps(data, ensure_ascii=False, separators=(',', ':'))}"


def test_a_long_text_or_an_image_is_given_once_beside_the_other_fields():
    text = shown(["a" * 300, IMAGE], {"body": "a" * 300, "image": PNG, "lines": 7})
    assert text.count("a" * 300) == 1 and PNG not in text and '"lines":7' in text


async def test_an_error_has_its_structured_content_and_the_size_limit_covers_both():
    failed, long, bare = await play(
        calls("odd__give", content=[{"type": "text", "text": "No."}], structuredContent=BIRDS, isError=True),
        calls("odd__give", content=[{"type": "text", "text": "a" * 150_000}], structuredContent={"b": "b" * 150_000}),
        calls("odd__give", structuredContent=BIRDS),
        patch=with_servers(odd=fake_server()),
        approve="all",
    )
    assert failed.is_error and "héron" in failed.text and json.loads(bare.text) == BIRDS
    assert len(long.text) <= MAX_RESULT_CHARACTERS and "bbb\n[Cut short." in long.text


async def test_the_sdks_list_of_objects_is_given_once(pond_url):
    result = await use(calls("pond__count"), patch=with_servers(pond={"url": pond_url}), approve="all")
    assert result.text.count("heron") == result.text.count("wren") == 1


async def test_a_tool_is_callable_although_a_validator_would_refuse_its_schema(caplog):
    fields = [
        {"type": "string", "pattern": r"^(?<first>\p{L})[^]\u{1F426}$"},
        {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        {"type": "array", "items": [{"type": "string"}]},
        {"type": "any", "required": True},
        {"$ref": "#/components/schemas/Gone"},
        {"$ref": "#/properties/it"},
        "string",
        None,
    ]
    schemas = [{"properties": {"it": each}} for each in fields]
    schemas += [{"properties": [], "required": True}, {"type": ["object", "null"], "$schema": 4, "required": [1]}]
    server = fake_server({"pages": [[tool(f"t{n}", each) for n, each in enumerate(schemas)]]})
    steps = [calls(f"odd__t{n}", it="x") for n in range(len(schemas))]
    results = await play(*steps, patch=with_servers(odd=server), approve="all")
    assert [each.text for each in results] == [f"t{n}: " for n in range(len(schemas))] and not caplog.text


async def test_an_argument_sent_as_text_arrives_as_its_schema_says():
    listed = {"type": "array", "items": {"type": "integer"}}
    fields = {
        "plain": (listed, "[1]", [1]),
        "optional": ({"anyOf": [{"$ref": "#/$defs/listed"}, {"type": "null"}]}, '["1"]', [1]),
        "described": ({"allOf": [{"$ref": "#/$defs/listed"}], "description": "A list."}, "[1]", [1]),
        "untyped": ({"properties": {"a": listed}}, '{"a": "[1]"}', {"a": [1]}),
        "mapping": ({"type": "object", "additionalProperties": listed}, {"a": "[1]"}, {"a": [1]}),
        "tuple": ({"type": "array", "prefixItems": [{"type": "string"}, listed]}, '["[1]", "[1]"]', ["[1]", [1]]),
        "text": ({"type": ["string", "array"]}, "[1]", "[1]"),
    }
    inner = {"type": "object", "properties": {name: each[0] for name, each in fields.items()}}
    schema = {"properties": {"structuredContent": inner}, "$defs": {"listed": listed}}
    given = json.dumps({name: each[1] for name, each in fields.items()})
    server = fake_server({"pages": [[tool("give", schema)]]})
    call = calls("odd__give", content=[], structuredContent=given)
    result = await use(call, patch=with_servers(odd=server), approve="all")
    assert json.loads(result.text) == {name: each[2] for name, each in fields.items()}
