import json
import re
from dataclasses import replace

import pytest

from rig.agent import dump_config, middleware, patch, run
from rig.box import routes
from rig.server import calls, chat, fails, says, sse
from seamline import Harness, SeamlineError
from seamline.agent import TurnFailed

VENDORS = ["openai-chat", "deepseek", "qwen", "kimi", "openrouter", "groq", "mistral"]
VENDORS += ["qwen-cn", "xai", "together", "fireworks", "zhipu", "zai", "qianfan"]
SHIPPED = [*VENDORS, "litellm", "ollama", "vllm", "llama-cpp", "lmstudio"]
PNG = b"\x89PNG\r\n\x1a\n....IEND...."


async def ask(model, route, *settings, **keywords):
    """A turn on a shipped route, pointed at the scripted server."""
    moved = f"openai-chat.routes.{route}.base_url={model.url}"
    return await run(model=f"{route}/m", set=[moved, *settings], **{"api_key": "k"} | keywords)


def store(box, content):
    box.write("../home/.seamline/auth.json", content if isinstance(content, bytes) else json.dumps(content)).chmod(
        0o600
    )


def test_the_shipped_routes():
    assert routes(dump_config(as_json=True), "llm") == {*SHIPPED, "openai", "azure", "anthropic", "google"}


@pytest.mark.parametrize("route", SHIPPED)
async def test_only_what_was_asked_for_is_sent(model, route):
    await ask(model, route, "tool-fs.disabled=true", "tool-bash.disabled=true")
    usage = [] if route == "mistral" else ["stream_options"]
    cache = ["prompt_cache_key"] if route == "openai-chat" else []
    assert list(model.requests[0]) == ["model", "messages", "stream", *usage, *cache]


@pytest.mark.parametrize(("route", "field"), [("openai-chat", "max_completion_tokens"), ("vllm", "max_tokens")])
async def test_the_output_limit_has_the_vendors_name_and_fits_the_window(model, route, field):
    await ask(model, route, "agent-loop.max_tokens=4000", f"openai-chat.routes.{route}.models.m.context_window=4000")
    assert [key for key in model.requests[0] if "tokens" in key] == [field]
    assert 2000 < model.requests[0][field] < 3600


@pytest.mark.parametrize(
    ("route", "level", "mapped", "shown"),
    [
        ("openai-chat", "xhigh", None, {"reasoning_effort": "xhigh"}),
        ("deepseek", "off", None, {"thinking": {"type": "disabled"}}),
        ("deepseek", "high", None, {"thinking": {"type": "enabled"}}),
        ("kimi", "max", "[max]", {"reasoning_effort": "max"}),
        ("qwen", "high", None, {"enable_thinking": True}),
        ("qwen", "low", "{low: 900}", {"enable_thinking": True, "thinking_budget": 900}),
        ("openrouter", "low", None, {"reasoning": {"effort": "low"}}),
        ("openrouter", "off", None, {"reasoning": {"enabled": False}}),
        ("openrouter", "low", "{low: 900}", {"reasoning": {"max_tokens": 900}}),
        ("llama-cpp", "off", None, {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
async def test_thinking_goes_in_the_vendors_own_field(model, route, level, mapped, shown):
    await ask(model, route, *[f"openai-chat.routes.{route}.models.m.thinking={mapped}"] * bool(mapped), thinking=level)
    assert {key: value for key, value in model.requests[0].items() if re.search("think|reason|kwargs", key)} == shown


async def test_thinking_is_refused_where_the_server_has_none(model):
    with pytest.raises(TurnFailed, match=r"UNSUPPORTED.*it has no levels"):
        await ask(model, "lmstudio", thinking="high")


async def test_openrouter_gets_cache_marks_for_claude_alone_and_its_price_is_taken(model):
    model.script(sse({"choices": [{"delta": {"content": "a"}}], "usage": {"prompt_tokens": 1, "cost": 0.5}}))
    moved = f"openai-chat.routes.openrouter.base_url={model.url}"
    for id in ("anthropic/claude", "other/model"):
        assert (await run(model=f"openrouter/{id}", set=moved, api_key="k")).usage.cost == 0.5
    assert [json.dumps(sent).count("cache_control") for sent in model.requests] == [2, 0]


@pytest.mark.parametrize(("route", "echoed"), [("deepseek", "hmm"), ("kimi", "hmm"), ("groq", None)])
async def test_reasoning_goes_back_only_where_it_is_wanted(model, route, echoed):
    call = {"index": 0, "id": "functions.glob:0", "function": {"name": "glob", "arguments": ""}}
    model.script(chat({"reasoning_content": "hmm", "tool_calls": [call]}, "tool_calls"), says("ok"))
    await ask(model, route)
    assistant, result = model.requests[1]["messages"][-2:]
    assert assistant.get("reasoning_content") == echoed
    function = {"name": "glob", "arguments": "{}"}
    assert assistant["tool_calls"] == [{"id": result["tool_call_id"], "type": "function", "function": function}]
    assert result["tool_call_id"] == "functions.glob:0"


async def test_signatures_go_back_unchanged_and_not_to_another_model(model):
    details = [{"type": "reasoning.encrypted", "data": "opaque"}]
    extra = {"google": {"thought_signature": "opaque"}}
    call = {"index": 0, "id": "a", "function": {"name": "glob", "arguments": "{}"}, "extra_content": extra}
    model.script(chat({"reasoning_details": details, "tool_calls": [call]}, "tool_calls"), says("ok"))
    id = (await ask(model, "openrouter")).session_id
    assistant = model.requests[1]["messages"][-2]
    assert (assistant["reasoning_details"], assistant["tool_calls"][0]["extra_content"]) == (details, extra)
    await ask(model, "groq", resume=id)
    assert "opaque" not in str(model.requests[2])


async def test_a_signature_on_the_message_goes_back_too(model):
    extra = {"google": {"thought_signature": "opaque"}}
    deltas = [{"content": "Hi"}, {"extra_content": extra}, {"extra_content": {"google": {"thought": False}}}]
    model.script(sse(*({"choices": [{"delta": delta}]} for delta in deltas)), says("ok"))
    id = (await ask(model, "vllm")).session_id
    await ask(model, "vllm", resume=id)
    assert model.requests[1]["messages"][2] == {"role": "assistant", "content": "Hi", "extra_content": extra}
    await ask(model, "groq", resume=id)
    assert "opaque" not in str(model.requests[2])


async def test_kimi_gets_reasoning_that_is_not_empty_beside_a_call(model):
    model.script(calls("glob", pattern="*"), says("ok"))
    await ask(model, "kimi")
    assert model.requests[1]["messages"][2]["reasoning_content"] == " "


def tools_or_thinking(levels):
    entry = "openai-chat.routes.vllm.models.m"
    return f"{entry}.compat.thinking_with_tools=false", f"{entry}.thinking={levels}"


async def test_a_model_that_takes_tools_only_without_thinking_is_told_not_to_think(model):
    await ask(model, "vllm", *tools_or_thinking("[off, high]"))
    no_tools = "tool-fs.disabled=true", "tool-bash.disabled=true"
    await ask(model, "vllm", *tools_or_thinking("[off, high]"), *no_tools, thinking="high")
    await ask(model, "vllm", *tools_or_thinking("[off, high]"), *no_tools)
    assert [request.get("reasoning_effort") for request in model.requests] == ["none", "high", None]


@pytest.mark.parametrize(("levels", "level"), [("[off, high]", "high"), ("[low, high]", None), ("[low, high]", "low")])
async def test_thinking_that_rules_out_tools_gets_advice_that_can_be_followed(model, levels, level):
    with pytest.raises(TurnFailed, match=r"UNSUPPORTED.*--model openai/m") as failed:
        await ask(model, "vllm", *tools_or_thinking(levels), thinking=level)
    assert ("--thinking off" in str(failed.value)) == ("off" in levels)
    assert not model.requests


async def test_the_shipped_route_knows_which_gpts_take_tools_only_without_thinking(model):
    keywords = {"set": f"openai-chat.routes.openai-chat.base_url={model.url}", "api_key": "k"}
    await run(model="openai-chat/gpt-5.6", **keywords)
    await run(model="openai-chat/gpt-5.2", thinking="high", **keywords)
    with pytest.raises(TurnFailed, match=r"always thinks.*--model openai/gpt-6\.2-sol"):
        await run(model="openai-chat/gpt-6.2-sol", **keywords)
    assert [request["reasoning_effort"] for request in model.requests] == ["none", "high"]


async def test_mistral_gets_its_ids_and_no_user_message_straight_after_a_tools(box, model):
    box.write("shot.png", PNG)
    model.script(calls("read", id="call_" + "x" * 50, path="shot.png"), says("ok"))
    await ask(model, "mistral")
    *_, assistant, result, filler, image = model.requests[1]["messages"]
    assert re.fullmatch("[A-Za-z0-9]{9}", result["tool_call_id"])
    assert assistant["tool_calls"][0]["id"] == result["tool_call_id"]
    assert (type(result["content"]), filler["role"]) == (str, "assistant")
    assert image["content"][-1]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")


@pytest.mark.parametrize("first", [says(""), fails(400, "no")], ids=["empty", "failed"])
async def test_turns_alternate_after_one_that_got_no_answer(box, model, first):
    model.script(first, says("ok"))
    box.run(*model.flags, "one", status=None)
    await run("two \ud800", resume=box.logs()[0].stem, **model.keywords)
    assert [message["role"] for message in model.requests[1]["messages"]] == ["system", "user", "assistant", "user"]
    assert all(message["content"] for message in model.requests[1]["messages"])


async def test_a_key_comes_from_the_flag_then_the_store_then_the_variable_then_the_profile(box, model, monkeypatch):
    async def key(api_key=None):
        await ask(model, "groq", "openai-chat.routes.groq.api_key=profile", api_key=api_key)
        return model.headers[-1]["authorization"].removeprefix("Bearer ")

    assert await key() == "profile"
    monkeypatch.setenv("GROQ_API_KEY", "variable\r\n")
    assert await key() == "variable"
    store(box, '{\r\n"groq": {"api_key": "stored"}}'.encode("utf-8-sig"))
    assert await key() == "stored"
    store(box, {"groq": {"api_key": "!echo command"}})
    assert await key() == "command"
    store(box, {"groq": {"api_key": "!echo first; yes | head -c 300000"}})
    assert await key() == "first"
    assert await key("flag") == "flag"


async def test_a_server_given_by_url_gets_no_key_unless_one_is_typed(box, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    store(box, {"adhoc": {"api_key": "secret"}})
    await run(**model.keywords)
    assert "authorization" not in model.headers[0]


@pytest.mark.parametrize("route", ["ollama", "litellm"])
async def test_a_local_route_needs_no_key(model, route):
    await ask(model, route, api_key=None)
    assert "authorization" not in model.headers[0]


async def test_a_projects_env_file_is_not_picked_up(box, model):
    box.write(".env", "GROQ_API_KEY=secret")
    with pytest.raises(TurnFailed, match="has no key"):
        await ask(model, "groq", api_key=None)


@pytest.mark.parametrize(
    ("content", "mode", "said"),
    [
        ({"groq": {"api_key": "secret"}}, 0o644, "chmod 600"),
        ({"groq": "secret"}, 0o600, "must be JSON of the form"),
        (b'{"groq":\n{api_key: "secret"}}', 0o600, "line 2"),
        ({"groq": {"api_key": "!echo locked >&2; false"}}, 0o600, "gave no key. locked"),
        ({"groq": {"api_key": "secret\nmore"}}, 0o600, "line break"),
    ],
)
async def test_a_store_that_cannot_be_used_says_why_without_its_secrets(box, model, content, mode, said):
    store(box, content)
    (box.home / ".seamline/auth.json").chmod(mode)
    with pytest.raises(TurnFailed, match=f"AUTH.*{said}") as failed:
        await ask(model, "groq", api_key=None)
    assert "secret" not in failed.value.message


async def test_options_headers_and_the_system_role_reach_the_wire(model):
    async def sampling(request, next):
        async for chunk in next(replace(request, top_p=0.5, stop=["END"])):
            yield chunk

    route = "openai-chat.routes.groq={headers: {X-Team: search}, compat: {system_role: developer}}"
    await ask(model, "groq", route, "agent-loop.temperature=0", plugins=[middleware("llm/stream", sampling)])
    [sent] = model.requests
    assert (sent["temperature"], sent["top_p"], sent["stop"]) == (0, 0.5, ["END"])
    assert (sent["messages"][0]["role"], model.headers[0]["x-team"]) == ("developer", "search")


async def test_a_long_id_is_shortened_and_another_routes_reasoning_is_left_out(model):
    call = {"index": 0, "id": "x" * 41, "function": {"name": "glob", "arguments": '{"pattern": NaN}'}}
    model.script(chat({"reasoning_content": "hmm", "tool_calls": [call]}, "tool_calls"), says("ok"))
    await ask(model, "deepseek", resume=(await ask(model, "kimi")).session_id)
    assistant, result = model.requests[-1]["messages"][2:4]
    assert len(result["tool_call_id"]) <= 40
    assert assistant["tool_calls"][0]["id"] == result["tool_call_id"]
    assert (assistant["reasoning_content"], assistant["tool_calls"][0]["function"]["arguments"]) == (" ", "{}")


async def test_a_key_never_follows_to_another_route(model):
    settings = [f"openai-chat.routes.{route}.base_url={model.url}" for route in ("groq", "ollama")]
    profile = patch("plugins: [{id: agent-loop, config: {model: groq/m, api_key: for-groq}}]")
    async with Harness(patch=profile, set=settings) as harness:
        await harness.run("one")
        elsewhere = await harness.run("two", model="ollama/m")
        await harness.run("three", resume=elsewhere.session_id)
    await run(patch=profile, set=settings, model="ollama/m")
    await run(patch=profile, **model.keywords)
    assert [headers["authorization"] for headers in model.headers] == ["Bearer for-groq", None, None, None, None]


async def test_a_base_url_with_no_model_resumes_only_a_session_that_used_one(model):
    await run(base_url=model.url, resume=(await run(**model.keywords)).session_id)
    assert model.requests[1]["model"] == "test-model"
    with pytest.raises(SeamlineError, match="needs --model"):
        await run(base_url=model.url, resume=(await ask(model, "groq")).session_id)


async def test_a_proxy_setting_that_cannot_work_is_named(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "gopher://127.0.0.1:1")
    with pytest.raises(TurnFailed, match=r"TRANSPORT: cannot set up.*ALL_PROXY"):
        await run(base_url="http://127.0.0.2:1/v1", model="m")
