import pytest

from rig.agent import failure, llm_of, logged, run
from rig.protocols import Thought, Use, anthropic, reply
from rig.server import fails, json_reply, sse
from rig.vendors import VENDORS

claude, gemini = VENDORS["anthropic"].keywords, VENDORS["google"].keywords
GLOB = Use("a", "glob", '{"pattern": "*"}')


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/messages"])
async def test_anthropics_url_may_come_without_its_version(model, ending):
    model.script(reply("anthropic", "done"))
    await run(**claude(model, base_url=model.url.removesuffix("/v1") + ending))
    [(path, headers, _)] = model.received
    assert (path, headers["x-api-key"], headers["anthropic-version"]) == ("/v1/messages", "k", "2023-06-01")


async def test_thoughts_go_back_unchanged_and_in_order_but_never_unsigned(model):
    events = list(anthropic([Thought(""), "A.", Thought("unsigned", ""), Thought("two", "U0lHMg=="), GLOB]))
    hidden = {"type": "redacted_thinking", "data": "b3BhcXVl"}
    events[1:1] = (
        {"type": "content_block_start", "index": 9, "content_block": hidden},
        {"type": "content_block_stop", "index": 9},
    )
    model.script(sse(*events, done=False), reply("anthropic", "done"))
    await run(**claude(model))
    assert model.requests[1]["messages"][1]["content"] == [
        hidden,
        {"type": "thinking", "thinking": "", "signature": "U0lHTkVE"},
        {"type": "text", "text": "A."},
        {"type": "thinking", "thinking": "two", "signature": "U0lHMg=="},
        {"type": "tool_use", "id": "a", "name": "glob", "input": {"pattern": "*"}},
    ]


async def test_a_message_that_is_not_streamed_is_read(model):
    use = {"type": "tool_use", "id": "a", "name": "glob", "input": {"pattern": "*"}}
    whole = {"type": "message", "content": [{"type": "text", "text": "Hi."}, use], "stop_reason": "tool_use"}
    model.script(json_reply(whole), reply("anthropic", "done"))
    assert logged((await run(**claude(model))).session_id, "tool/call")[0]["arguments"] == '{"pattern":"*"}'


@pytest.mark.parametrize("setting", ["temperature=0.5", "max_tokens=2048"])
async def test_what_cannot_go_with_a_thinking_budget_is_refused(model, setting):
    keywords = claude(model, models={"m": {"thinking": {"low": 2048}}})
    error = await failure(**keywords, thinking="low", set=f"agent-loop.{setting}")
    assert error.code == "UNSUPPORTED" and setting.partition("=")[0] in error.message


async def test_a_budget_stays_below_an_output_limit_that_the_model_or_the_window_lowers(model):
    model.script(reply("anthropic", "done"))
    await run(**claude(model, models={"m": {"thinking": {"high": 16384}, "max_tokens": 4096}}), thinking="high")
    assert (model.requests[0]["max_tokens"], model.requests[0]["thinking"]["budget_tokens"]) == (4096, 3072)


def finish_event(reason):
    return sse({"candidates": [{"finishReason": reason}]}, done=False)


def quota_error(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "0.01s"}]
    return fails(429, "You exceeded your current quota.", details=details)


@pytest.mark.parametrize(
    ("keywords", "answer", "code"),
    [
        (claude, sse(*anthropic(["No"], "refusal")), "CONTENT_FILTER"),
        (claude, sse(*anthropic(["So"], "max_tokens")), "MAX_TOKENS"),
        (claude, sse(*anthropic(["So"], "model_context_window_exceeded")), "CONTEXT_OVERFLOW"),
        (claude, fails(404, "model: m", type="not_found_error"), "MODEL_NOT_FOUND"),
        (claude, fails(400, "You have reached your specified API usage limits."), "QUOTA"),
        (claude, sse({"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}), "BAD_REQUEST"),
        (claude, sse({"type": "content_block_delta"}), "PROTOCOL"),
        (gemini, finish_event("RECITATION"), "CONTENT_FILTER"),
        (gemini, finish_event("MAX_TOKENS"), "MAX_TOKENS"),
        (gemini, quota_error("GenerateRequestsPerDayPerProjectPerModel"), "QUOTA"),
        (gemini, fails(404, "models/m is not found for API version v1beta"), "MODEL_NOT_FOUND"),
        (
            gemini,
            fails(400, "The input token count (9) exceeds the maximum number of tokens allowed"),
            "CONTEXT_OVERFLOW",
        ),
    ],
)
async def test_each_failure_has_its_code(model, keywords, answer, code):
    model.script(answer)
    assert (await failure(**keywords(model))).code == code


async def test_googles_delay_is_respected(model):
    model.script(quota_error("RequestsPerMinute"), reply("google", "done"))
    result = await run(**gemini(model) | {"retries": 1})
    assert [retry["wait"] for retry in logged(result.session_id, "request/retry")] == [0.01]


async def test_gemini_gets_each_signature_and_id_on_the_part_that_it_came_with(model):
    call = {"name": "glob", "args": {"pattern": "*"}}
    calls = [{"functionCall": call | {"id": "own"}, "thoughtSignature": "U0lHMg=="}, {"functionCall": call}]
    pieces = [{"text": "Look"}, {"text": "ing."}, {"text": "", "thoughtSignature": "U0lHMQ=="}, *calls]
    events = [{"candidates": [{"content": {"parts": [piece]}}]} for piece in pieces]
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60}
    model.script(
        json_reply([*events, {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}]), reply("google", "ok")
    )
    result = await run(**gemini(model))
    _, said, results = model.requests[1]["contents"]
    assert said["parts"] == [{"text": "Looking.", "thoughtSignature": "U0lHMQ=="}, *calls]
    assert [part["functionResponse"].get("id") for part in results["parts"]] == ["own", None]
    assert (result.usage.input, result.usage.cache_read) == (50, 60)
    assert (
        model.received[0][0] == "/v1/models/m:streamGenerateContent?alt=sse"
        and model.headers[0]["x-goog-api-key"] == "k"
    )


async def test_anthropics_listing_gives_limits_and_levels(model):
    yes = {"supported": True}
    can = {"image_input": yes, "effort": {"low": yes, "max": yes}, "thinking": {"types": {"adaptive": yes}}}
    old = {"thinking": {"types": {"enabled": yes, "disabled": yes}}}
    data = [
        {"id": "new", "max_input_tokens": 9, "capabilities": can},
        {"id": "old", "capabilities": old},
        {"id": "bare"},
    ]
    model.pages["/v1/models?limit=1000"] = json_reply({"data": data})
    new, old, bare = (await llm_of(patch=claude(model)["patch"]).list_models("lab")).values()
    assert (new.context_window, new.inputs, new.levels) == (9, ["text", "image"], ["low", "max"])
    assert (old.setting_for("off"), old.setting_for("low"), bare.levels) == (False, 2048, None)


async def test_googles_listing_is_followed_to_its_end_and_no_further(model):
    embedder = {"name": "models/embed", "supportedGenerationMethods": ["embedContent"]}
    first = {"models": [{"name": "models/a", "inputTokenLimit": 9}, embedder], "nextPageToken": "p/2"}
    model.pages["/v1/models?pageSize=1000"] = json_reply(first)
    model.pages["/v1/models?pageSize=1000&pageToken=p%2F2"] = json_reply({"models": [{"name": "models/b"}]})
    llm = llm_of(patch=gemini(model)["patch"])
    assert {id: each.context_window for id, each in (await llm.list_models("lab")).items()} == {"a": 9, "b": None}
    model.pages["/v1/models?pageSize=1000&pageToken=p%2F2"] = json_reply(first)
    with pytest.raises(Exception, match=r"PROTOCOL.*100 pages"):
        await llm.list_models("lab")


async def test_a_refusal_says_why_and_what_to_try(model):
    events = list(anthropic([], stop="refusal"))
    events[-2]["delta"]["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": "It is malware."}
    model.script(sse(*events, done=False))
    error = await failure(**claude(model))
    assert error.code == "CONTENT_FILTER" and '"cyber". It is malware. Harmless work' in error.message


@pytest.mark.parametrize(
    ("levels", "thinking"),
    [(["low", "high"], {"type": "adaptive", "display": "summarized"}), (["off", "high"], None), ({"low": 2048}, None)],
)
async def test_a_model_that_always_thinks_is_asked_for_a_summary(model, levels, thinking):
    model.script(reply("anthropic", "done"))
    await run(**claude(model, models={"m": {"thinking": levels}}))
    assert model.requests[0].get("thinking") == thinking and "output_config" not in model.requests[0]


@pytest.mark.parametrize(
    ("id", "thinking", "limit"),
    [("claude-new-9", None, 32_000), ("m", "high", 32_000), ("m", None, 8192), ("claude-3-5-haiku", None, 8192)],
)
async def test_an_unknown_claude_has_room_to_think_and_answer(model, id, thinking, limit):
    model.script(reply("anthropic", "done"))
    await run(**claude(model) | {"model": f"lab/{id}"}, thinking=thinking)
    assert model.requests[0]["max_tokens"] == limit


def paused(text, token):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "CONTINUATION", "continuationToken": token}
    return sse({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 300}},
               done=False)  # fmt: skip


async def test_gemini_goes_on_from_a_pause(model):
    model.script(paused("One, ", "dDE="), paused("two, ", "dDI="), reply("google", "three."))
    result = await run(**gemini(model))
    assert (result.text, result.usage.input, result.usage.output) == ("One, two, three.", 30, 605)
    first, *later = model.requests
    assert later == [first | {"continuationToken": token} for token in ("dDE=", "dDI=")]


async def test_vertex_goes_on_from_a_pause_in_its_beta_version(model):
    path = "/v1beta1/projects/p/locations/global/publishers/google/models/gemini-x:streamGenerateContent?alt=sse"
    model.script(paused("One, ", "dDE="))
    model.pages[path] = reply("google", "two.")
    assert (await run(**VENDORS["vertex-gemini"].keywords(model))).text == "One, two."


@pytest.mark.parametrize(
    ("replies", "settings", "requests"),
    [
        ([paused("a", None)], {}, 1),
        ([paused("a", "same")], {}, 2),
        ([paused("a", "t"), fails(400, "Unknown name continuationToken.")], {}, 2),
        ([paused("a", str(number)) for number in range(30)], {}, 17),
        ([paused("a", str(number)) for number in range(30)], {"agent-loop.max_tokens": 500}, 2),
    ],
)
async def test_a_pause_with_no_way_on_is_a_reply_that_was_cut_off(model, replies, settings, requests):
    model.script(*replies)
    assert (await failure(**gemini(model), set=settings)).code == "MAX_TOKENS" and len(model.requests) == requests
