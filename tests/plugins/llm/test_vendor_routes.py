"""What the routes that are only data send to their vendors."""

import pytest

from rig.agent import failure, llm_of, run
from rig.server import chat, fails, json_reply, says
from seamline import Harness
from seamline.llm import Cost

GLM = "accounts/fireworks/models/glm-5p3"
ROUTES = {
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7"),
    "together": ("https://api.together.ai/v1", "TOGETHER_API_KEY", "zai-org/GLM-5.3"),
    "fireworks": ("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", GLM),
    "zhipu": ("https://open.bigmodel.cn/api/paas/v4", "ZHIPUAI_API_KEY", "glm-5.2"),
    "zai": ("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "glm-5.2"),
    "qianfan": ("https://qianfan.baidubce.com/v2", "QIANFAN_API_KEY", "ernie-5.1"),
    "qwen-cn": ("https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_CN_API_KEY", "qwen3.8-max"),
}


def at(model, route, id=None, *settings):
    """Return the keywords for a run on a shipped route, pointed at the scripted server."""
    moved = f"openai-chat.routes.{route}.base_url={model.url}"
    return {"model": f"{route}/{id or ROUTES[route][2]}", "set": [moved, *settings], "retries": 0}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_route_sends_its_key_its_output_limit_and_the_reasoning_that_it_needs(model, route, monkeypatch):
    url, variable, id = ROUTES[route]
    monkeypatch.setenv(variable, "the-vendors-key")
    assert llm_of().describe(route).base_url == url and id in llm_of().models(route)
    call = {"index": 0, "id": "c", "function": {"name": "bash", "arguments": '{"command": "env"}'}}
    model.script(chat({"reasoning_content": "Look.", "tool_calls": [call]}, "tool_calls"), says("done"))
    await run(**at(model, route, id, "agent-loop.max_tokens=900"), approve="all")
    body = model.requests[1]
    assert model.headers[0]["authorization"] == "Bearer the-vendors-key"
    assert "PATH=" in body["messages"][-1]["content"] and variable not in body["messages"][-1]["content"]
    assert body["max_completion_tokens" if route == "qianfan" else "max_tokens"] == 900
    assert body["stream_options"] == {"include_usage": True}
    is_echoed = route in ("together", "fireworks", "zhipu", "zai")
    assert body["messages"][-2].get("reasoning_content") == ("Look." if is_echoed else None)


@pytest.mark.parametrize(
    ("route", "id", "level", "sent"),
    [
        ("xai", "grok-4.7", "xhigh", {"reasoning_effort": "xhigh"}),
        ("xai", "grok-4.3", "off", {"reasoning_effort": "none"}),
        ("together", "zai-org/GLM-5.2", "off", {"reasoning": {"enabled": False}}),
        ("together", "moonshotai/Kimi-K3", "max", {"reasoning_effort": "max"}),
        ("fireworks", GLM, "low", {"reasoning_effort": "low"}),
        ("zhipu", "glm-5.2", "off", {"thinking": {"type": "disabled"}}),
        ("zai", "glm-5.3", "max", {"reasoning_effort": "max"}),
        ("qianfan", "deepseek-v4-pro", "high", {"thinking": {"type": "enabled"}}),
        ("qianfan", "qwen3.5-397b-a17b", "off", {"enable_thinking": False}),
        ("qwen-cn", "qwen3.8-max", "high", {"enable_thinking": True}),
    ],
)
async def test_thinking_is_set_in_the_vendors_field(model, route, id, level, sent):
    await run(**at(model, route, id), api_key="k", thinking=level)
    assert {key: value for key, value in model.requests[0].items() if "think" in key or "reason" in key} == sent


@pytest.mark.parametrize(
    ("route", "id", "setting"),
    [
        ("xai", "grok-4.7", "stop=[x]"),
        ("xai", "grok-4.20", "thinking=low"),
        ("zhipu", "glm-5.3", "thinking=off"),
        ("zai", "glm-5.3", "parallel_tools=false"),
    ],
)
async def test_what_the_vendor_would_refuse_is_not_sent(model, route, id, setting):
    error = await failure(**at(model, route, id, f"agent-loop.{setting}"), api_key="k")
    assert error.code == "UNSUPPORTED" and not model.requests


@pytest.mark.parametrize(("route", "is_native"), [("xai", True), ("together", True), ("fireworks", False)])
async def test_a_schema_goes_beside_tools_only_where_the_vendor_takes_both(model, route, is_native):
    model.script(says("{}"))
    async with Harness(**at(model, route), api_key="k") as harness:
        await harness.run("go", output={"type": "object", "properties": {}})
    assert ("response_format" in model.requests[0]) is is_native


async def test_zhipus_words_for_a_full_window_are_known(model):
    model.script(fails(400, "Prompt exceeds max length"))
    assert (await failure(**at(model, "zhipu"), api_key="k")).code == "CONTEXT_OVERFLOW"


@pytest.mark.parametrize(
    ("variable", "home", "abroad"), [("DASHSCOPE_API_KEY", "qwen", "qwen-cn"), ("ZAI_API_KEY", "zai", "zhipu")]
)
async def test_one_regions_key_never_goes_to_the_other(model, monkeypatch, variable, home, abroad):
    monkeypatch.setenv(variable, "k")
    assert llm_of().resolve(id := ROUTES[abroad][2]) == (home, id)
    error = await failure(**at(model, abroad))
    assert error.code == "AUTH" and ROUTES[abroad][1] in error.message and not model.received


async def test_togethers_listing_has_prices_for_a_million_tokens_and_only_models_for_chat(model):
    def entry(id, type, price):
        return {"id": id, "type": type, "pricing": {"hourly": 0, "input": price, "output": price}}

    listing = [entry("a/chat", "chat", 0.2), entry("a/rented", "chat", 0), entry("a/painter", "image", 1)]
    model.pages["/v1/models"] = json_reply(listing)
    llm = llm_of(set=at(model, "together", None, "openai-chat.routes.together.api_key=k")["set"])
    listed = {id: each.cost for id, each in (await llm.refresh_models("together")).items()}
    assert listed == {"a/chat": Cost(input=0.2, output=0.2), "a/rented": None}


async def test_a_listed_price_in_yuan_is_not_taken_for_dollars(model):
    entry = {"id": "m", "context_length": 9, "pricing": {"prompt": "0.004", "completion": "0.018"}}
    model.pages["/v1/models"] = json_reply({"data": [entry]})
    llm = llm_of(set=at(model, "qianfan", None, "openai-chat.routes.qianfan.api_key=k")["set"])
    await llm.refresh_models("qianfan")
    assert (llm.model("qianfan", "m").context_window, llm.model("qianfan", "m").cost) == (9, None)
