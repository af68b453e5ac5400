"""What holds for every protocol, seen from a server."""

import asyncio
import json
from dataclasses import replace

import pytest

from rig.agent import failure, logged, middleware, run
from rig.history_rules import check_rules
from rig.protocols import Thought, Use, reply
from rig.sdk_shapes import check_shape
from rig.server import fails
from rig.vendors import VENDORS
from seamline import Harness, __version__
from seamline.llm import Audio, Image, Text

every = pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
SIGNATURE = Thought("").signature

# For each option: its setting, and how it shows in each protocol that has it.
OPTIONS = {
    "temperature=0.25": dict.fromkeys(["openai-chat", "openai-responses", "anthropic", "google", "bedrock"], "0.25"),
    "top_p=0.25": dict.fromkeys(["openai-chat", "openai-responses", "anthropic", "google", "bedrock"], "0.25"),
    "max_tokens=777": dict.fromkeys(["openai-chat", "openai-responses", "anthropic", "google", "bedrock"], "777"),
    "stop=[HALT]": dict.fromkeys(["openai-chat", "anthropic", "google", "bedrock"], '["HALT"]'),
    "json_mode=true": {"openai-chat": "json_object", "openai-responses": "json_object", "google": "application/json"},
    "parallel_tools=false": {
        "openai-chat": '"parallel_tool_calls": false',
        "openai-responses": '"parallel_tool_calls": false',
        "anthropic": '"disable_parallel_tool_use": true',
    },
    "cache=long": {"openai-responses": '"24h"', "anthropic": '"ttl": "1h"', "bedrock": '"ttl": "1h"'},
}


@every
@pytest.mark.long
async def test_a_turn_with_reasoning_parallel_calls_and_an_image(box, model, vendor):
    box.write("a.txt", "alpha")
    box.write("b.png", b"\x89PNG\r\n\x1a\n....IEND....")
    uses = Use("one", "read", '{"path": "a.txt"}'), Use("two", "read", '{"path": "b.png"}')
    model.script(reply(vendor.protocol, Thought("hm"), "Looking.", *uses), reply(vendor.protocol, "done"))
    result = await run(**vendor.keywords(model, models={vendor.id: {"cost": {"input": 1000, "output": 2000}}}))
    assert (result.text, result.usage.total, result.usage.cost) == ("done", 30, pytest.approx(0.04))
    first = logged(result.session_id, "assistant/message")[0]
    assert [block["type"] for block in first["content"]] == ["reasoning", "text", "tool-call", "tool-call"]
    sent = model.requests[1]
    assert {"Looking.", "alpha"} <= set(check_rules(vendor.protocol, sent))
    assert json.dumps(sent).count(SIGNATURE) == 1 and "iVBOR" in json.dumps(sent)
    assert model.headers[0]["user-agent"] == f"seamline/{__version__}" and model.connections == 1
    check_shape(vendor.protocol, model.requests[vendor.protocol != "openai-chat"])  # Its signature is OpenRouter's.


@every
@pytest.mark.parametrize("setting", OPTIONS)
@pytest.mark.long
async def test_an_option_is_sent_or_refused_but_never_dropped(model, vendor, setting):
    model.script(reply(vendor.protocol, "{}"))
    keywords = vendor.keywords(model) | {"set": f"agent-loop.{setting}"}
    if shown := OPTIONS[setting].get(vendor.protocol):
        await run(**keywords)
        assert shown in json.dumps(model.requests[0])
        check_shape(vendor.protocol, model.requests[0])
    else:
        error = await failure(**keywords)
        assert error.code == "UNSUPPORTED" and setting.partition("=")[0] in error.message and not model.requests


@every
@pytest.mark.long
async def test_a_schema_is_sent_and_its_answer_parsed(model, vendor):
    model.script(reply(vendor.protocol, '{"n": 3}'))
    async with Harness("base", **vendor.keywords(model)) as harness:
        assert (await harness.run("count", output=SCHEMA)).output == {"n": 3}
    [sent] = model.requests
    check_shape(vendor.protocol, sent)
    assert "minimum" in json.dumps({key: value for key, value in sent.items() if "tool" not in key})


@every
@pytest.mark.long
async def test_audio_is_sent_where_the_protocol_has_it(model, vendor):
    model.script(reply(vendor.protocol, "heard"))
    task = [Text("Listen."), Audio("audio/wav", "UklGRg==")]
    if vendor.protocol in ("openai-responses", "anthropic"):
        assert "cannot take audio" in (await failure(task, **vendor.keywords(model))).message
        return
    await run(task, **vendor.keywords(model))
    assert "UklGRg==" in json.dumps(model.requests[0])
    check_shape(vendor.protocol, model.requests[0])


async def test_media_of_an_earlier_turn_becomes_a_note_for_a_model_that_cannot_take_it_and_stays_in_the_log(model):
    task = [Text("Look and listen."), Audio("audio/wav", "UklGRg=="), Image("image/png", "AA==")]
    id = (await run(task, **VENDORS["chat"].keywords(model))).session_id
    model.script(reply("anthropic", "moved"), reply("google", "again"))
    await run(resume=id, **VENDORS["anthropic"].keywords(model))
    await run(resume=id, **VENDORS["google"].keywords(model))
    claude, gemini = map(json.dumps, model.requests)
    assert "Left out here: audio/wav" in claude and "UklGRg==" not in claude and "AA==" in claude
    assert "UklGRg==" in gemini


@every
async def test_headers_merge_from_the_route_the_model_and_the_request(model, vendor):
    def own(request, next):
        return next(replace(request, headers={"X-C": "request"}))

    model.script(reply(vendor.protocol, "done"))
    models = {vendor.id: {"headers": {"x-B": "model", "x-c": "model"}}}
    keywords = vendor.keywords(model, headers=dict.fromkeys(["x-a", "x-b", "x-c"], "route"), models=models)
    await run(**keywords, plugins=[middleware("llm/stream", own)])
    assert [model.headers[0].get_all(f"x-{each}") for each in "abc"] == [["route"], ["model"], ["request"]]


@every
async def test_a_stream_that_is_cut_is_no_answer(model, vendor):
    whole = reply(vendor.protocol, "Deleting.", Use("a", "write", '{"path": "x", "content": ""}'))
    model.script(whole | {"body": whole["body"][: len(whole["body"]) // 2]})
    error = await failure(**vendor.keywords(model))
    assert error.code == "PROTOCOL" and not logged(error.result.session_id, "tool/call")


@every
async def test_cancelling_closes_the_connection(model, vendor):
    whole = reply(vendor.protocol, "one", Thought("two"), "three", Thought("four"))
    model.script(whole | {"body": whole["body"][: len(whole["body"]) * 2 // 3], "then_repeat": b" "})
    async with (
        Harness("base", **vendor.keywords(model)) as harness,
        harness.session(on_event=(events := []).append) as chat,
    ):
        turn = asyncio.create_task(chat.run("go"))
        while not any(event.type == "assistant/chunk" for event in events):
            await asyncio.wait([turn], timeout=0.01)
        turn.cancel()
        assert await asyncio.to_thread(model.hung_up.wait, 20)


@every
async def test_a_routes_own_words_for_an_overflow_count(model, vendor):
    model.script(fails(500, "Slot FULL, sorry"))
    assert (await failure(**vendor.keywords(model, compat={"overflow": ["slot full"]}))).code == "CONTEXT_OVERFLOW"


@every
async def test_the_adapter_retries_only_if_asked_and_quietly(model, vendor):
    script = fails(529, "Overloaded", {"retry-after": "0"}), reply(vendor.protocol, "done")
    model.script(*script)
    assert (await failure(**vendor.keywords(model))).code == "SERVER"
    model.script(*script)
    result = await run(**vendor.keywords(model, retries=1))
    assert len(model.requests) == 2 and not logged(result.session_id, "request/retry")


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [
        (fails(503, "Busy", {"retry-after": "0"}), 6),
        (fails(429, "insufficient_quota", {"retry-after": "0"}), 1),
        (fails(500, "Invalid API key", {"retry-after": "0"}), 1),
        (fails(500, "prompt is too long", {"retry-after": "0"}), 1),
    ],
)
async def test_the_two_layers_of_retries_multiply_and_neither_repeats_what_cannot_work(model, refusal, requests):
    model.script(refusal)
    await failure(**VENDORS["anthropic"].keywords(model, retries=2) | {"retries": 1})
    assert len(model.requests) == requests


async def test_the_adapter_does_not_retry_once_a_reply_has_begun(model):
    whole = reply("anthropic", "Half")
    model.script(whole | {"body": whole["body"].rpartition('data: {"type": "message_delta"')[0]})
    assert (await failure(**VENDORS["anthropic"].keywords(model, retries=2))).code == "PROTOCOL"
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("name", "setting", "shown"),
    [
        ("chat", "deep", {"reasoning_effort": "deep"}),
        ("chat", False, {"reasoning_effort": "none"}),
        ("chat", 5000, None),
        ("responses", "high", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("responses", False, {"reasoning": {"effort": "none"}}),
        ("responses", 5000, None),
        ("anthropic", 5000, {"thinking": {"type": "enabled", "budget_tokens": 5000}, "max_tokens": 13192}),
        (
            "anthropic",
            "max",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "max"}},
        ),
        ("anthropic", False, {"thinking": {"type": "disabled"}}),
        ("google", 5000, {"generationConfig": {"thinkingConfig": {"thinkingBudget": 5000, "includeThoughts": True}}}),
        ("google", True, {"generationConfig": {"thinkingConfig": {"thinkingBudget": -1, "includeThoughts": True}}}),
        ("google", "low", {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True}}}),
        ("google", False, {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}),
        ("bedrock", 5000, {"additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 5000}}}),
        ("bedrock", "max", {"outputConfig": {"effort": "max"}}),
    ],
)
@pytest.mark.long
async def test_a_level_is_a_budget_an_effort_or_a_switch(model, name, setting, shown):
    vendor = VENDORS[name]
    model.script(reply(vendor.protocol, "done"))
    keywords = vendor.keywords(model, models={vendor.id: {"thinking": {"high": setting}}}) | {"thinking": "high"}
    if shown is None:
        assert (await failure(**keywords)).code == "UNSUPPORTED"
        return
    await run(**keywords)
    assert model.requests[0].items() >= shown.items()
    if setting != "deep":
        check_shape(vendor.protocol, model.requests[0])


@every
async def test_a_level_that_the_model_lacks_lists_those_it_has(model, vendor):
    error = await failure(**vendor.keywords(model, models={vendor.id: {"thinking": ["high", "off"]}}), thinking="max")
    assert error.code == "UNSUPPORTED" and 'thinking "max" (it has off, high)' in error.message


@pytest.mark.parametrize("name", ["anthropic", "vertex-claude", "bedrock"])
async def test_claudes_signatures_are_left_out_once_what_came_before_them_has_changed(model, name):
    vendor = VENDORS[name]
    model.script(reply(vendor.protocol, Thought("hm"), "done"))
    id = (await run(**vendor.keywords(model))).session_id
    await run(resume=id, **vendor.keywords(model))
    for _ in range(2):
        await run(resume=id, **vendor.keywords(model), set="agent-loop.system=Another.")
    assert [json.dumps(sent).count(SIGNATURE) for sent in model.requests] == [0, 1, 0, 1]


@pytest.mark.parametrize(("name", "mark"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
async def test_cache_marks_move_to_the_end_and_can_be_switched_off(model, name, mark):
    vendor = VENDORS[name]
    globs = [reply(vendor.protocol, Use("a", "glob", json.dumps({"pattern": each}))) for each in "abc"]
    model.script(*globs, reply(vendor.protocol, "done"))
    await run(**vendor.keywords(model))
    marked = [mark in json.dumps(message) for message in model.requests[-1]["messages"]]
    assert marked == [False] * 4 + [True, False, True] and mark in json.dumps(model.requests[-1]["system"])
    await run(**vendor.keywords(model), set="agent-loop.cache=off")
    await run(**vendor.keywords(model, compat={"lacks": ["cache"]}))
    assert mark not in json.dumps(model.requests[-2:])


async def test_the_output_limit_does_not_dwindle_as_the_window_fills(model):
    model.script(reply("anthropic", "done"))
    await run("word" * 77_000, **VENDORS["anthropic"].keywords(model, models={"m": {"context_window": 100_000}}))
    assert model.requests[0]["max_tokens"] == 8192


async def test_a_server_that_takes_no_schema_beside_tools_gets_it_in_the_prompt(model):
    model.script(reply("google", '{"n": 0}'), reply("google", '{"n": 3}'))
    async with Harness("base", **VENDORS["google"].keywords(model, compat={"json_with_tools": False})) as harness:
        assert (await harness.run("count", output=SCHEMA)).output == {"n": 3}
    assert "generationConfig" not in model.requests[0] and "minimum" in str(model.requests[0]["systemInstruction"])


async def test_off_suits_a_model_that_never_thinks(model):
    await run(**VENDORS["chat"].keywords(model, models={"m": {"thinking": []}}), thinking="off")
    assert "reasoning_effort" not in model.requests[0]


@pytest.mark.long
async def test_an_adapters_wait_is_not_taken_for_silence(model):
    model.script(fails(429, "Slow.", {"retry-after": "1.5"}), reply("anthropic", "done"))
    await run(**VENDORS["anthropic"].keywords(model, retries=1), set="agent-loop.idle_timeout=1")
    assert len(model.requests) == 2


async def test_a_key_that_is_refused_is_traced_to_its_source(box, model):
    box.write("../home/.seamline/auth.json", '{"lab": {"api_key": "stale"}, "other": 3}').chmod(0o600)
    model.script(fails(403, "Your plan lacks this context window."))
    error = await failure(**VENDORS["chat"].keywords(model))
    assert error.code == "AUTH" and "came from auth.json, ahead of the profile" in error.message
