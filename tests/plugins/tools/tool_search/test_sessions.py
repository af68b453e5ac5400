"""The search in running sessions: when it starts, what guards see, and what lasts."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.agent import log_of, logged, middleware, patch, plugin, scripted
from rig.mcp import fake_server, tool, with_servers
from seamline import Harness, SeamlineError
from seamline.llm import Capabilities, ToolCall
from seamline.sessions import Denied
from seamline.testing import ModelServer, ScriptedModel, assert_replays, calls

OWN = ["bash", "edit", "glob", "grep", "read", "write"]
SEARCHING = sorted([*OWN, "call_tool", "search_tools"])
TEXT = {"type": "object", "properties": {"text": {"type": "string"}, "times": {"type": "integer"}}}
FIND, USE = calls("search_tools", query="herons"), calls("call_tool", name="pond__count_herons", arguments={"times": 2})


def pond(count=300, description="Does a thing."):
    """Return a plugin with `count` tools, of which one counts herons. Each tool returns its arguments."""

    async def run(call):
        return call.input

    def apply(ctx):
        for name in ["pond__count_herons", *(f"lake__thing_{number}" for number in range(count - 1))]:
            about = "Counts the grey birds." if "herons" in name else description
            ctx.tools.register([name], SimpleNamespace(description=about, parameters=TEXT, read_only=False, run=run))

    return plugin(apply, "tools")


def rows(*listed):
    return patch(json.dumps({"plugins": listed}))


def window(tokens):
    return {"name": "model-overrides", "config": {"models": {"*/*": {"context_window": tokens}}}}


async def go(*replies, tools=None, plugins=(), resume=None, fork=None, **keywords):
    harness, model = scripted(*replies, "done", plugins=[tools or pond(), *plugins], **keywords)
    async with harness:
        model.session_id = (await harness.run("go", resume=resume, fork=fork)).session_id
    return model


def names(request):
    return [each.name for each in request.tools]


def assert_prefix_holds(requests):
    for before, after in pairwise(requests):
        assert (after.system, after.tools) == (before.system, before.tools)
        assert list(after.messages[: len(before.messages)]) == list(before.messages)


@pytest.mark.long
@pytest.mark.parametrize("tokens", [None, 32_768, 1_000_000])
async def test_with_300_tools_of_servers_the_first_request_is_under_15_kb(box, tokens):
    pages = [[tool(f"fetch_report_{number}", TEXT) for number in range(100)]]
    servers = with_servers(**{name: fake_server({"pages": pages, "instructions": "Wade. " * 900}) for name in "abc"})
    with ModelServer() as server:
        server.script(calls("search_tools", query="b fetch_report_7"), "done")
        async with Harness(
            model="m", base_url=server.url, patch=[servers, rows(*[window(tokens)] * bool(tokens))]
        ) as h:
            await h.run("go")
    first, second = (each.json for each in server.received if "messages" in (each.json or ()))
    assert len(json.dumps(first)) < 15_000 and "a (100: report); b (100" in json.dumps(first)
    assert [each["function"]["name"] for each in first["tools"]] == SEARCHING
    assert second["messages"][-1]["content"].split("\n")[2] == "## b__fetch_report_7"


@pytest.mark.parametrize(
    ("count", "words", "tokens", "searches"),
    [
        (114, 1, 1_000_000, False),
        (115, 1, 1_000_000, True),
        (50, 200, 1_000_000, False),
        (50, 400, 1_000_000, True),
        (50, 200, 32_768, True),
        (10, 100, 4_096, False),
        (20, 100, 4_096, True),
    ],
)
async def test_it_starts_past_a_count_a_share_or_a_ceiling(box, count, words, tokens, searches):
    model = await go(tools=pond(count, "word " * words), patch=rows(window(tokens)))
    assert names(model.requests[0]) == SEARCHING if searches else len(names(model.requests[0])) == count + len(OWN)
    assert ("tool-search" in str(logged(model.session_id, "session/observed"))) == searches


async def test_a_found_tool_runs_under_its_own_name_and_the_prefix_holds(box):
    seen = []

    async def guard(call, next):
        seen.append(call.name)
        return await next(call)

    model = await go(FIND, USE, calls("lake__thing_1"), plugins=[middleware("tools/call", guard)])
    found, used, direct = model.results
    assert "## pond__count_herons\nCounts the grey birds.\nParameters: {" in found.text and '"times"' in found.text
    assert (used.text, direct.text) == ('{"times":2}', "{}")
    expected = ["search_tools", "pond__count_herons", "lake__thing_1"]
    assert seen == [each["name"] for each in logged(model.session_id, "tool/call")] == expected
    assert model.requests[-1].messages[3].tool_calls[0].name == "call_tool"  # The history has what the model wrote.
    assert_prefix_holds(model.requests)


@pytest.mark.parametrize(
    ("given", "result"),
    [
        ({"name": "pond__count_herons", "arguments": '{"times": 2}'}, '{"times":2}'),
        ({"name": "pond__count_herons", "times": 2}, '{"times":2}'),
        ({"name": "mcp__pond__count_herons", "arguments": {"times": "2"}}, '{"times":2}'),
        ({"name": "pond__count_herons", "arguments": {}, "times": 2}, "Nothing ran."),
        ({"name": "pond__count_herons", "arguments": "{"}, "Nothing ran."),
        ({"name": "Call-Tool", "arguments": USE.input}, "Nothing ran."),
    ],
)
async def test_a_sloppy_call_is_repaired_or_explained(box, given, result):
    assert (await go(calls("call_tool", **given))).results[0].text.startswith(result)


async def test_a_guessed_name_gets_the_result_of_a_search(box):
    [result] = (await go(calls("call_tool", name="count_birds", arguments={}))).results
    assert result.text.startswith("Nothing ran.") and "## pond__count_herons" in result.text


async def test_a_loop_that_does_not_unwrap_calls_still_shows_guards_the_real_tool(box):
    results = []

    def apply(ctx):
        async def step(step, next):
            reply = await next(step)
            results.append(await ctx.tools.call(step.session, ToolCall("1", "call_tool", json.dumps(USE.input))))
            return reply

        async def guard(call, next):
            raise Denied(f"Not {call.name}.")

        ctx.on("agent/step", step)
        ctx.on("tools/call", guard)

    await go(plugins=[plugin(apply, "tools")])
    assert results[0].text == "Not pond__count_herons."


def hiding(is_hidden):
    async def hide(step, next):
        kept = [each for each in step.template.tools if not is_hidden(each.name)]
        return await next(replace(step, template=replace(step.template, tools=kept)))

    return [middleware("agent/step", hide)]


async def test_a_tool_that_a_later_row_hides_is_not_found_or_carried(box):
    touch = calls("call_tool", name="bash", arguments={"command": "touch ran"})
    model = await go(FIND, USE, touch, plugins=hiding(lambda name: name.startswith(("pond", "bash"))), approve="all")
    assert model.results[0].text.startswith("No tool matches") and not Path("ran").exists()
    assert [each.text.startswith("Nothing ran.") for each in model.results[1:]] == [True, True]


@pytest.mark.parametrize(("kept", "sent"), [(("read", "pond"), ["call_tool", "read", "search_tools"]), ((), [])])
async def test_a_later_row_that_keeps_only_some_tools_need_not_know_the_search(box, kept, sent):
    model = await go(FIND, plugins=hiding(lambda name: not name.startswith(kept)))
    assert names(model.requests[0]) == sent and ("grey" in model.results[0].text) == bool(kept)


async def test_the_limit_on_repeats_counts_carried_calls_and_lets_them_poll(box):
    waiting = plugin(lambda ctx: ctx.tools.tool(lambda: "Not yet.", name="lake__wait_for_dawn"), "tools")
    polls = [calls("call_tool", name="lake__wait_for_dawn", arguments={})] * 5
    assert len((await go(*polls, plugins=[waiting], set={"limits.repeats": 2})).results) == 5
    with pytest.raises(SeamlineError, match="same result, 4 times"):
        await go(*[USE] * 5, set={"limits.repeats": 2})


async def deny_the_pond(permit, next):
    if permit.target.startswith("pond__"):
        raise Denied("It denies it.")
    return await next(permit)


@pytest.mark.parametrize("by", ["rule", "later row"])
async def test_a_denied_tool_is_not_listed_found_or_run(box, by):
    later = [middleware("sessions/permit", deny_the_pond)] * (by == "later row")
    denied = {"approvals.deny.tool": ["other__*" if later else "pond__*"]}
    model = await go(FIND, calls("search_tools", query="pond__count_herons"), USE, set=denied, plugins=later)
    assert "pond" not in str(model.requests[0].tools) and "grey" not in str(model.results)
    assert model.results[2].text.startswith("Nothing ran.")


async def test_a_tool_that_a_guard_denies_from_a_later_turn_on_is_no_longer_found(box):
    async def guard(permit, next):
        return await (deny_the_pond(permit, next) if permit.session.history.turn > 1 else next(permit))

    harness, model = scripted(FIND, "done", FIND, "done", plugins=[pond(), middleware("sessions/permit", guard)])
    async with harness, harness.session() as session:
        await session.run("one")
        await session.run("two")
    assert ["grey" in each.text for each in model.results] == [True, False]


@pytest.mark.long
async def test_approvals_and_hooks_see_the_real_call_of_a_server(box):
    hook = {"matcher": "mcp__odd__die", "hooks": [{"type": "command", "command": "cat > seen; exit 2"}]}
    box.write("hooks.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    patches = [with_servers(odd=fake_server()), rows({"name": "hooks-claude-code", "config": {"file": "hooks.json"}})]
    uses = (calls("call_tool", name=f"odd__{name}", arguments={"text": "hi"}) for name in ("echo", "env", "die"))
    model = await go(*uses, patch=patches, set={"approvals.allow.tool": ["odd__echo", "odd__die", "call_tool"]})
    allowed, unapproved, blocked = model.results
    assert allowed.text == "echo: hi" and unapproved.is_error and "odd__env" in unapproved.text and blocked.is_error
    assert json.loads(Path("seen").read_text())["tool_input"] == {"text": "hi"}


@pytest.mark.long
async def test_a_changed_list_is_searched_and_announced_without_changing_the_prefix(box):
    look = calls("search_tools", query="grown")
    grow = calls("call_tool", name="odd__grow", arguments={})
    model = await go(look, grow, look, patch=with_servers(odd=fake_server()), approve="all")
    assert "odd__grown" not in model.results[0].text and "## odd__grown" in model.results[2].text
    assert sum("now has these tools" in each.text for each in model.requests[-1].messages) == 1
    assert_prefix_holds(model.requests)


async def test_tools_that_arrive_in_a_turn_start_the_search(box):
    def apply(ctx):
        @ctx.tools.tool
        def connect(session):
            ctx.tools.lend(session, {f"late__t{number}": ctx.tools.adapter("read") for number in range(200)})

    model = await go(calls("connect"), calls("search_tools", query="late"), tools=plugin(apply, "tools"))
    assert ["search_tools" in names(each) for each in model.requests] == [False, True, True]
    assert "late__t199" in model.results[1].text


@pytest.mark.parametrize(("globs", "searches"), [(["lake__*"], True), (["lake__thing_1"], False)])
async def test_a_subagent_finds_only_the_tools_of_its_role(box, globs, searches):
    def reply(request):
        if not request.session.ancestors:
            return "done" if request.messages[1:] else calls("subagent", agent="spawn", task="Look.")
        return "done" if request.messages[1:] else [FIND, USE]

    spawn = {"id": "spawn", "name": "subagent-spawn", "config": {"tools": globs}}
    model = await go(reply, reply, patch=rows(spawn, {"name": "tool-subagent"}), approve="all")
    child = [each for each in model.requests if each.session.ancestors][-1]
    assert names(child) == (["call_tool", "search_tools"] if searches else globs)
    found, used = (each.text for each in child.messages[2:])
    assert found.startswith("No tool matches" if searches else "There is no tool") and "no tool" in used


@pytest.mark.parametrize("how", ["resume", "fork"])
async def test_a_later_run_keeps_the_search_and_its_prefix_even_with_fewer_tools(box, how):
    first = await go(FIND)
    later = await go("", "", USE, tools=pond(3), **{how: first.session_id})
    assert later.results[-1].text == '{"times":2}' and "lake (2" in later.requests[0].messages[-2].text
    assert_prefix_holds([*first.requests, *later.requests])


async def test_found_tools_outlast_each_compaction_and_the_session_replays(box, monkeypatch):
    monkeypatch.setattr(ScriptedModel, "capabilities", lambda *_: Capabilities(options=["max_tokens"]))  # As a replay.
    script = [FIND, USE, *(calls("lake__thing_1", text=f"{number} filler " * 300) for number in range(12))]

    def reply(request):
        return (script.pop(0) if script else "done") if request.is_step else "NOTES"

    keywords = {"patch": rows(window(8_192)), "profile": "base"}
    model = await go(*[reply] * 30, **keywords)
    steps = [each for each in model.requests if each.is_step]
    assert len(model.requests) - len(steps) >= 2
    assert {sum("## pond__count_herons" in each.text for each in step.messages) for step in steps[1:]} == {1}
    await assert_replays(log_of(model.session_id), plugins=[pond()], **keywords)


async def test_a_session_that_was_recorded_without_the_search_replays(box):
    model = await go(calls("lake__thing_1"), set={"tool-search.disabled": True})
    await assert_replays(log_of(model.session_id), "base", plugins=[pond()])


async def test_a_constrained_model_can_search_and_call(box):
    steps = [{"name": each.tool, "arguments": each.input} for each in (FIND, USE, calls("finish", answer="2"))]
    replies = (json.dumps({"thought": "On.", "call": each}) for each in steps)
    off = {"tool-fs.disabled": True, "tool-bash.disabled": True}
    model = await go(*replies, set=off | {"constrained-calls.always": ["*"]})
    assert logged(model.session_id, "tool/result")[-1]["content"][0]["text"] == '{"times":2}'
    assert "thing_1" not in str(model.requests[0].schema) + model.requests[0].system


@pytest.mark.long
def test_doctor_says_which_tools_are_searched(box):
    said = box.run(
        "doctor",
        "--patch",
        "mock",
        "--patch",
        with_servers(odd=fake_server({"pages": [[tool("a")]]})),
        "--set",
        "tool-search.max_tools=0",
    ).stdout
    assert "the model searches 1 tool" in said and "in every request" not in said


async def test_kept_tools_stay_in_view(box):
    model = await go(set={"tool-search.keep": ["pond__*"]})
    assert names(model.requests[0]) == sorted([*SEARCHING, "pond__count_herons"])


@pytest.mark.parametrize("cause", ["denies", "prefix"])
async def test_a_search_that_cannot_be_offered_is_reported(box, caplog, cause):
    clash = plugin(lambda ctx: ctx.tools.tool(lambda: "", name="call_tool"), "tools")
    keywords = {"plugins": [clash]} if cause == "prefix" else {"set": {"approvals.deny.tool": ["search_*"]}}
    model = await go(calls("lake__thing_1"), **keywords)
    assert len(model.requests[-1].tools) > 300 and caplog.text.count("no search") == 1 and cause in caplog.text
