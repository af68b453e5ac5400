"""What the families of models on Bedrock demand of a request."""

import pytest

from rig.agent import failure, run
from rig.protocols import Use, reply
from rig.vendors import VENDORS
from seamline.llm import Image, Text

NOVA, LLAMA, CLAUDE = "us.amazon.nova-pro-v1:0", "us.meta.llama4-scout-17b-instruct-v1:0", "us.anthropic.claude-x:0"
PNG = b"\x89PNG\r\n\x1a\n....IEND...."


def on(model, id, **entry):
    return VENDORS["bedrock"].keywords(model, models={id: entry}) | {"model": f"lab/{id}"}


def kinds(request):
    return [[kind for block in message["content"] for kind in block] for message in request["messages"]]


async def test_nova_gets_cache_points_only_after_text_and_for_no_longer_time(model, caplog):
    model.script(reply("bedrock", Use("a", "glob", "{}")), reply("bedrock", "done"))
    keywords = on(model, NOVA) | {"set": "agent-loop.cache=long"}
    id = (await run(**keywords)).session_id
    assert caplog.text.count("five minutes") == 1
    await run([Text("And this?"), Image("image/png", "AAAA")], resume=id, **keywords)
    assert kinds(model.requests[2]) == [
        ["text", "cachePoint"],
        ["toolUse"],
        ["toolResult"],
        ["text"],
        ["text", "image"],
    ]
    assert model.requests[2]["system"][-1] == {"cachePoint": {"type": "default"}}
    assert "'ttl'" not in str(model.requests)


async def test_claude_gets_cache_points_after_results_too(model):
    model.script(reply("bedrock", Use("a", "glob", "{}")), reply("bedrock", "done"))
    await run(**on(model, CLAUDE), set="agent-loop.cache=long")
    assert kinds(model.requests[1]) == [["text", "cachePoint"], ["toolUse"], ["toolResult", "cachePoint"]]
    assert model.requests[1]["messages"][-1]["content"][-1] == {"cachePoint": {"type": "default", "ttl": "1h"}}


async def test_llama_gets_a_tools_image_in_a_message_after_the_result(box, model):
    box.write("shot.png", PNG)
    model.script(reply("bedrock", Use("a", "read", '{"path": "shot.png"}')), reply("bedrock", "done"))
    await run(**on(model, LLAMA))
    assert kinds(model.requests[1]) == [["text"], ["toolUse"], ["toolResult"], ["text"], ["text", "image"]]
    assert [message["role"] for message in model.requests[1]["messages"]] == ["user", "assistant"] * 2 + ["user"]


@pytest.mark.parametrize(("most", "sent"), [(16_000, 16_000), (128_000, 32_000), (None, None)])
async def test_a_model_whose_output_limit_is_known_is_not_left_to_bedrocks_default(model, most, sent):
    model.script(reply("bedrock", "done"))
    await run(**on(model, "moonshot.kimi-x", max_tokens=most))
    assert model.requests[0].get("inferenceConfig", {}).get("maxTokens") == sent


async def test_nova_gets_no_output_limit_at_its_highest_thinking(model):
    model.script(reply("bedrock", "done"))
    keywords = on(model, NOVA, max_tokens=64_000)
    await run(**keywords, thinking="medium")
    await run(**keywords, thinking="high")
    assert [request.get("inferenceConfig") for request in model.requests] == [{"maxTokens": 32_000}, None]
    assert (await failure(**keywords, thinking="high", set="agent-loop.max_tokens=900")).code == "UNSUPPORTED"
