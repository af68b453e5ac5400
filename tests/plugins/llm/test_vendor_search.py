import json

import pytest

from rig.agent import failure, llm_of, logged, middleware, patch, problems, run, scripted
from rig.protocols import Thought, Use, reply
from rig.sdk_shapes import check_shape
from rig.search import (
    ANSWER,
    ANSWER_TEXT,
    TITLE,
    URL,
    Cited,
    Found,
    anthropic_blocks,
    anthropic_result,
    google,
    search_flags,
    searching,
)
from rig.server import fails, json_reply, says, sse
from rig.vendors import VENDORS
from seamline import Harness
from seamline.llm import Citation, Usage
from seamline.sessions import Denied
from seamline.testing import calls

SEARCHERS = ["anthropic", "responses", "google", "vertex-claude", "vertex-gemini"]
SOURCES = f"Sources:\n[1] {TITLE} - {URL}"
GLOB = Use("a", "glob", '{"pattern": "*"}')
PRICED = {"*": {"cost": {"input": 1000, "output": 0, "search": 0.25}}}

each_searcher = pytest.mark.parametrize("name", SEARCHERS)


def keywords(name, model, *more, **route):
    given = VENDORS[name].keywords(model, **{"compat": {"web_search": True}} | route)
    return given | {"patch": ["search-vendor", given["patch"], *more]}


def answer(name, *parts, **ending):
    ending |= {"shows_calls": False} if name == "vertex-gemini" else {}
    return searching(VENDORS[name].protocol, *(parts or ANSWER), **ending)


def search_tool(request):
    """Return the vendor's tool in a request, or None. No tool of Seamline's may have the same name."""
    tools = [each for tool in request.get("tools", ()) for each in tool.get("functionDeclarations", [tool])]
    found = [tool for tool in tools if "earch" in json.dumps([tool.get("name"), tool.get("type"), list(tool)])]
    assert not any("description" in tool for tool in found) and len(found) < 2
    return found[0] if found else None


@each_searcher
async def test_a_search_is_asked_for_read_logged_and_priced(model, name):
    model.script(answer(name))
    result = await run(**keywords(name, model, models=PRICED))
    assert search_tool(model.requests[0]) and len(model.requests) == 1
    assert result.text == (ANSWER_TEXT.replace("\n", "") if name == "vertex-gemini" else ANSWER_TEXT)
    claim = "" if name == "responses" else "a héron is 90 cm tall"  # OpenAI marks its own link, and not the claim.
    assert list(result.citations) == [Citation(URL, TITLE, claim)]
    [message] = logged(result.session_id, "assistant/message")
    assert [each["query"] for each in message["searches"]] == ["heron height"] and message["citations"][0]["url"] == URL
    assert logged(result.session_id, "request/header")[0]["options"] == {"web_search": {}}
    assert result.usage.cost == pytest.approx(0.01 + 0.25)


@each_searcher
@pytest.mark.long
async def test_the_next_request_has_the_search_in_a_shape_that_the_vendors_sdk_knows(model, name):
    model.script(answer(name, *ANSWER, GLOB), answer(name, "Done."))
    await run(**keywords(name, model))
    first, second = model.requests
    check_shape(VENDORS[name].protocol, second)
    assert ("heron height" in json.dumps(second)) == (name != "vertex-gemini")
    assert ("toolConfig" in first) == (name == "google")


@each_searcher
async def test_nothing_is_asked_for_without_the_row(model, name):
    model.script(reply(VENDORS[name].protocol, "Hi."))
    await run(**VENDORS[name].keywords(model, compat={"web_search": True}))
    assert not search_tool(model.requests[0]) and "toolConfig" not in model.requests[0]


@pytest.mark.parametrize(
    ("name", "other"),
    [(name, "chat") for name in SEARCHERS]
    + [(name, name) for name in SEARCHERS[:3]]
    + [("anthropic", "bedrock"), ("anthropic", "responses"), ("responses", "google"), ("google", "anthropic")],
)
async def test_citations_survive_a_change_of_model(model, name, other):
    model.script(answer(name), reply(VENDORS[other].protocol, "Yes."))
    first = await run(**keywords(name, model))
    moved = keywords(other, model, compat={}) | {"model": "lab/another"}
    second = await run("Which source?", resume=first.session_id, **moved)
    sent = json.dumps(model.requests[1], ensure_ascii=False)
    assert json.dumps(f"tall.\n\n{SOURCES}")[1:-1] in sent and sent.count(URL) == 1
    assert "ENCRYPTED" not in sent and "RU5DUllQVEVE" not in sent and not search_tool(model.requests[1])
    assert not second.citations


@each_searcher
async def test_the_same_model_still_has_its_sources_when_the_search_is_switched_off(model, name):
    model.script(answer(name), reply(VENDORS[name].protocol, "Yes."))
    first = await run(**keywords(name, model))
    await run("Which source?", resume=first.session_id, **VENDORS[name].keywords(model))
    sent = json.dumps(model.requests[1])
    assert URL in sent and "server_tool_use" not in sent and "toolCall" not in sent


async def test_a_summary_is_written_from_the_sources_too_and_searches_nothing(model):
    model.script(answer("anthropic", *ANSWER, " filler" * 50_000), reply("anthropic", "Notes."))
    small = keywords("anthropic", model, models={"m": PRICED["*"] | {"context_window": 100_000}})
    first = await run(**small)
    await run("More", resume=first.session_id, **small)
    assert URL in json.dumps(model.requests[1]) and not search_tool(model.requests[1])


async def test_claude_gets_its_blocks_back_as_it_wrote_them_but_for_blank_ones(model):
    parts = "Looking.", Found("one"), Cited("A"), "\n\n", Cited("B", "https://b.example"), " and so", GLOB
    model.script(answer("anthropic", *parts), answer("anthropic", "Done."))
    result = await run(**keywords("anthropic", model))
    expected = [block for block in anthropic_blocks(parts) if block.get("text") != "\n\n"]
    expected[3]["text"] = "A\n\n"
    assert model.requests[1]["messages"][1]["content"] == expected
    texts = [block.get("text") for block in logged(result.session_id, "assistant/message")[0]["content"]]
    assert texts == ["Looking.", "\n\nA\n\nB and so", None]  # One block, so that its Markdown is rendered whole.


async def test_a_whole_message_of_claudes_has_its_citations_too(model):
    model.script(json_reply({"type": "message", "content": [*anthropic_blocks(ANSWER)], "stop_reason": "end_turn"}))
    result = await run(**keywords("anthropic", model))
    assert (result.text, [each.url for each in result.citations]) == (ANSWER_TEXT, [URL])


@pytest.mark.parametrize("name", ["anthropic", "vertex-claude"])
async def test_a_paused_reply_of_claudes_is_continued_and_counts_as_one(model, name):
    begun = "Looking.", Found("one"), Found("two", is_pending=True)
    rest = anthropic_result("srvtoolu_two"), Cited("Tall.")
    model.script(answer(name, *begun, stop="pause_turn"), answer(name, *rest), answer(name, "Yes."))
    first = await run(**keywords(name, model, models=PRICED))
    assert model.requests[1]["messages"][1:] == [{"role": "assistant", "content": [*anthropic_blocks(begun)]}]
    assert first.text == "Looking.\n\nTall." and first.usage == Usage(20, 10, cost=pytest.approx(0.52))
    await run("Sure?", resume=first.session_id, **keywords(name, model, models=PRICED))
    kinds = [block["type"] for block in model.requests[2]["messages"][1]["content"]]
    assert kinds == ["text", *["server_tool_use", "web_search_tool_result"] * 2, "text"]


async def test_a_reply_that_pauses_for_ever_is_no_answer(model):
    model.script(answer("anthropic", "Looking.", Found("again"), stop="pause_turn"))
    assert (await failure(**keywords("anthropic", model))).code == "MAX_TOKENS" and len(model.requests) < 20


async def test_a_paused_reply_is_not_continued_past_its_output_limit(model):
    model.script(answer("anthropic", "Looking.", Found("again"), stop="pause_turn", usage=Usage(10, 600)))
    error = await failure(**keywords("anthropic", model), set="agent-loop.max_tokens=1000")
    assert (error.code, len(model.requests)) == ("MAX_TOKENS", 2)


async def test_each_request_of_a_long_gemini_reply_numbers_its_own_pages(model):
    *begun, pause = google([Found("one"), Cited("A", "https://a.example")])
    pause["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "dDE="}
    model.script(sse(*begun, pause, done=False), answer("google", Found("two"), Cited("B", "https://b.example")))
    found = (await run(**keywords("google", model))).citations
    assert [(each.claim, each.url) for each in found] == [("A", "https://a.example"), ("B", "https://b.example")]


@pytest.mark.parametrize("name", ["anthropic", "responses", "google"])
@pytest.mark.parametrize("remark", ["I will look.", '{"cm": 0}'])
async def test_an_answer_with_a_schema_is_the_text_after_the_last_search(model, name, remark):
    model.script(answer(name, remark, Found("heron height"), Cited('{"cm": 90}')), answer(name, "Yes."))
    schema = {"type": "object", "properties": {"cm": {"type": "integer"}}, "required": ["cm"]}
    async with Harness("base", **keywords(name, model)) as harness:
        result = await harness.run("How tall?", output=schema)
        assert (result.text, len(result.citations), len(model.requests)) == ('{"cm": 90}', 1, 1)
        await harness.run("Sure?", resume=result.session_id)
    sent = json.dumps(model.requests[1])
    assert URL in sent and "I will look" not in sent and "ENCRYPTED" not in sent


async def test_openai_gets_json_mode_as_an_instruction_since_it_refuses_the_format_beside_a_search(model):
    model.script(answer("responses", Found("herons"), "{}"))
    await run(**keywords("responses", model), set="agent-loop.json_mode=true")
    [sent] = model.requests
    assert search_tool(sent) and "text" not in sent and "JSON" in sent["input"][0]["content"]


async def test_search_results_fill_only_the_window_of_the_model_that_gets_them(model):
    model.script(answer("anthropic", *(Found(f"q{n}") for n in range(100)), Cited("Tall.")), says("Yes."))
    first = await run(**keywords("anthropic", model))
    small = keywords("chat", model, compat={}, models={"*": PRICED["*"] | {"context_window": 20_000}})
    await run("Sure?", resume=first.session_id, **small | {"model": "lab/another"})
    assert len(model.requests) == 2 and not logged(first.session_id, "history/replace")


async def test_a_search_that_claude_puts_off_for_a_call_is_not_sent_back_without_a_result(model):
    model.script(answer("anthropic", Found("later", is_pending=True), GLOB), answer("anthropic", "Done."))
    result = await run(**keywords("anthropic", model, models=PRICED))
    assert [block["type"] for block in model.requests[1]["messages"][1]["content"]] == ["tool_use"]
    assert logged(result.session_id, "assistant/message")[0]["searches"][0]["error"] == "not run"
    assert result.usage.cost == pytest.approx(0.02)


@pytest.mark.parametrize("name", ["anthropic", "responses"])
async def test_a_search_that_failed_is_logged_and_costs_nothing(model, name):
    model.script(answer(name, Found("herons", "unavailable"), "I could not search."))
    result = await run(**keywords(name, model, models=PRICED))
    assert logged(result.session_id, "assistant/message")[0]["searches"][0]["error"]
    assert result.usage.cost == pytest.approx(0.01)


async def test_a_page_that_openai_opens_is_logged_and_follows_its_reasoning(model):
    thought = {"type": "reasoning", "id": "rs_0", "summary": [], "encrypted_content": Thought("").signature}
    opened = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    opened["action"] = {"type": "open_page", "url": URL}
    model.script(answer("responses", thought, opened, GLOB), answer("responses", "Done."))
    result = await run(**keywords("responses", model, models=PRICED))
    assert model.requests[1]["input"][1:3] == [thought, opened]
    [search] = logged(result.session_id, "assistant/message")[0]["searches"]
    assert (search["action"], search["query"], result.usage.cost) == ("open", URL, pytest.approx(0.02))


async def test_a_search_with_no_known_price_makes_the_cost_unknown(model):
    model.script(answer("anthropic"))
    assert (
        await run(**keywords("anthropic", model, models={"m": {"cost": {"input": 1, "output": 1}}}))
    ).usage.cost is None


async def test_the_tokens_of_many_searches_do_not_count_as_a_full_window(model):
    model.script(
        answer("anthropic", *ANSWER, " filler" * 2000, GLOB, usage=Usage(900_000, 5)), answer("anthropic", "Ok.")
    )
    result = await run(**keywords("anthropic", model, models={"m": PRICED["*"] | {"context_window": 200_000}}))
    assert result.text == "Ok." and not logged(result.session_id, "history/replace")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("anthropic", lambda body: (search_tool(body)["allowed_domains"], search_tool(body)["max_uses"])),
        ("responses", lambda body: (search_tool(body)["filters"]["allowed_domains"], body["max_tool_calls"])),
    ],
)
async def test_the_rows_limits_reach_the_vendor(model, name, expected):
    model.script(answer(name))
    await run(**keywords(name, model), set={"vendor-search.domains": ["Python.org"], "vendor-search.max_uses": 2})
    assert expected(model.requests[0]) == (["python.org"], 2)


@pytest.mark.parametrize("setting", ["domains=[python.org]", "max_uses=2"])
async def test_a_limit_that_gemini_cannot_keep_is_refused(model, setting):
    error = await failure(**keywords("google", model), set=f"vendor-search.{setting}")
    assert error.code == "UNSUPPORTED" and setting.partition("=")[0] in error.message and not model.requests


@pytest.mark.parametrize("domain", ["https://python.org", "'*.python.org'", "python.org/doc", "python"])
def test_a_domain_that_is_not_bare_is_an_error(domain):
    assert "bare domain" in problems(f"plugins: [{{name: vendor-search, config: {{domains: [{domain}]}}}}]")


async def test_a_model_with_no_search_works_without_it_and_the_user_is_told_once(model, caplog):
    model.script(reply("openai-chat", GLOB), says("Done."))
    assert (await run(**keywords("chat", model))).text == "Done."
    assert not any(map(search_tool, model.requests)) and caplog.text.count("has no web search") == 1


async def test_a_model_with_constrained_calls_is_not_told_of_a_search_that_it_lacks(model, caplog):
    model.script(fails(400, "stop here"))
    settings = ["constrained-calls.always=['*']", "approvals.deny.tool=[bash, write, edit]"]
    await failure(**keywords("chat", model), set=settings)
    [sent] = model.requests
    assert "response_format" in sent and "web_search" not in json.dumps(sent["messages"])
    assert caplog.text.count("has no web search") == 1


def test_the_shipped_routes_say_which_models_can_search():
    llm = llm_of(patch=["vertex", "bedrock"])
    able = "anthropic/claude-sonnet-4-6 openai/gpt-5.4 azure/gpt-5.4 google/gemini-3-flash-preview"
    able += " vertex/claude-sonnet-4-6 vertex/gemini-3-flash-preview"
    unable = (
        "google/gemini-2.5-pro vertex/gemini-2.5-flash openai-chat/gpt-5.4 ollama/qwen3 bedrock/us.anthropic.claude"
    )
    unable += " openai/o3-mini azure/gpt-4.1-nano"
    found = [each for each in f"{able} {unable}".split() if llm.capabilities(*each.split("/")).web_search]
    assert found == able.split()


async def refuse_searches(permit, next):
    if permit.target == "web_search":
        raise Denied("No searching.")
    return await next(permit)


@pytest.mark.parametrize("guard", ["rule", "plugin"])
async def test_a_guard_that_refuses_the_tool_switches_the_search_off(model, guard):
    model.script(reply("anthropic", "Hi."))
    more = {"set": "approvals.deny.tool=[web_*]"}
    more = more if guard == "rule" else {"plugins": [middleware("sessions/permit", refuse_searches)]}
    await run(**keywords("anthropic", model), **more)
    assert not search_tool(model.requests[0])


@pytest.mark.parametrize(("tools", "may_search"), [("['*']", True), ("[read]", False)])
async def test_a_subagent_searches_only_with_the_tool_and_passes_its_sources_on(model, tools, may_search):
    task = Use("a", "subagent", '{"agent": "spawn", "task": "Look it up"}')
    model.script(reply("anthropic", task), answer("anthropic"), reply("anthropic", "Done."))
    await run(**keywords("anthropic", model, "subagents"), set=[f"spawn.tools={tools}", "tool-subagent.agents=[spawn]"])
    assert bool(search_tool(model.requests[1])) == (URL in json.dumps(model.requests[2]["messages"][-1])) == may_search


def test_reach_and_a_policy_count_the_search_as_network(box):
    powers = json.loads(box.run("reach", "--json", "--patch", "search-vendor").stdout)["powers"]
    assert any(each["kind"] == "network" and "search-vendor" in each["origin"] for each in powers)
    policy = patch("network: [python.org, '*.python.org']", "policy.yaml")
    flags = {"patch": "search-vendor", "policy": policy, "set": ["tool-bash.disabled=true"]}
    assert "vendor-search" in problems(**flags)
    flags["set"].append("vendor-search.domains=[python.org]")
    assert not problems(**flags)


async def test_a_citation_is_only_ever_a_printable_web_address(model):
    pages = (
        Cited("A", "javascript:alert(1)"),
        Cited("B", "https://b.example/\x1b[2J x", "T\x1b[2J\nU"),
        Cited("C"),
        Cited("C"),
    )
    model.script(answer("anthropic", Found("x"), *pages))
    found = (await run(**keywords("anthropic", model))).citations
    assert [(each.url, each.title) for each in found] == [
        (r"https://b.example/\x1b[2J%20x", r"T\x1b[2J U"),
        (URL, TITLE),
    ]


async def test_a_secret_in_a_query_or_a_citation_is_masked_in_the_log(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", secret := "sk-a-long-secret-of-the-user")
    model.script(
        answer("google", Found(secret), Cited("Yes", f"https://a.example/{secret}", secret), shows_calls=False)
    )
    result = await run(**keywords("google", model))
    events = [logged(result.session_id, kind) for kind in ("assistant/chunk", "assistant/message")]
    assert len(result.citations) == 1 and secret not in json.dumps(events)


async def test_the_citations_of_a_failed_attempt_do_not_count(model):
    broken = answer("anthropic", Found("x"), Cited("Half", "https://half.example"), stop=None)
    model.script(broken, fails(500, "down", {"retry-after": "0"}), answer("anthropic"))
    result = await run(**keywords("anthropic", model) | {"retries": 2})
    assert [each.url for each in result.citations] == [URL]


async def test_a_model_that_calls_the_tool_all_the_same_is_told_why_it_cannot():
    harness, scripted_model = scripted(calls("web_search", query="herons"), "Ok.", patch="search-vendor")
    async with harness:
        await harness.run("go")
    assert "cannot be called here" in scripted_model.results[0].text


def test_the_command_line_prints_the_sources_apart_from_the_answer_and_the_session_replays(box, model):
    model.script(answer("anthropic"))
    done = box.run(*(flags := search_flags(box, model)), "How tall?")
    assert done.stdout == f"{ANSWER_TEXT}\n" and done.stderr.endswith(f"\n{SOURCES}\n")
    assert "→ web_search heron height\n" in done.stderr
    [log] = box.logs()
    shown = box.run("sessions", "show", log.stem).stdout
    assert f"→ web_search heron height\n{ANSWER_TEXT}\n{SOURCES}\n" in shown
    box.run("sessions", "replay", log.stem, *flags[:4])
    assert len(model.requests) == 1


def test_a_batchs_result_has_the_citations(box, model):
    model.script(answer("anthropic"))
    box.write("tasks.jsonl", '{"id": "a", "task": "How tall?"}\n')
    box.run("batch", "tasks.jsonl", "--out", "out.jsonl", *search_flags(box, model))
    [result] = map(json.loads, (box.work / "out.jsonl").read_text().splitlines())
    assert result["citations"] == [{"url": URL, "title": TITLE, "claim": "a héron is 90 cm tall"}]
