"""`spawn`, `fork` and named agents, through the tool."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

from rig.agent import logged, middleware, patch, plugin
from rig.box import CHECKOUT, eventually, is_alive
from rig.skills import add_skill
from rig.subagents import ModelByTask, delegates, run_parent, seam, with_children
from seamline.agent import TurnFailed
from seamline.llm import Usage
from seamline.sessions import Denied
from seamline.subagents import Options
from seamline.testing import Fails, assert_replays, calls

WRITE = calls("write", path="made.txt", content="x")
ALLOW_SEQ = {"approvals.allow.command": ["seq"]}


def named(id, config):
    return f"{{id: {id}, name: subagent-spawn, config: {{{config}}}}}"


def tools_of(request):
    return [tool.name for tool in request.tools]


class Priced(ModelByTask):
    """A request costs a dollar, or a cent on the model `cheap`."""

    async def stream(self, request):
        async for chunk in super().stream(request):
            yield Usage(10, 1, cost=0.01 if request.model == "cheap" else 1) if isinstance(chunk, Usage) else chunk


async def test_a_spawned_child_starts_clean_in_a_linked_session_of_its_own():
    model = ModelByTask(go=[delegates("count")])
    result = await run_parent(model)
    [end] = logged(result.session_id, "subagent/end")
    assert [message.text for message in model.asked("count")[0].messages] == ["count"]
    assert model.shown("go")[0].text == f"count done\n\n[Its session: {end['session_id']}]"
    assert logged(end["session_id"], "session/start")[0]["parent"] == result.session_id


async def test_a_fork_continues_from_its_parents_request_so_that_the_cache_holds():
    model = Priced(go=[calls("glob", pattern="*"), [delegates("left", "fork"), delegates("right", "fork")]])
    result = await run_parent(model)
    parent, child = model.asked("go")[1], model.asked("left")[0]
    assert (child.system, child.tools, child.messages[:3]) == (parent.system, parent.tools, parent.messages)
    assert "You are now a fork" in child.messages[-2].text and "interrupted" not in str(child.messages)
    assert result.usage.cost == 5  # Three of the parent's, and one of each child's.


async def test_a_named_agent_has_its_own_model_prompt_and_tools_and_its_cost_is_added():
    model = Priced(go=[delegates("review", "reviewer")], review=[WRITE])
    add_skill(".agents/skills/style", body="No tabs.")
    config = "model: mock/cheap, system: Find faults., tools: [read, g*], skills: [style], description: Reviews code."
    result = await run_parent(model, named("reviewer", config), patches=["skills"])
    parent, child = model.asked("go")[0], model.asked("review")[0]
    assert (child.model, tools_of(child)) == ("cheap", ["glob", "grep", "read"])
    assert "Find faults." in child.system and "No tabs." in child.system and "faults" not in parent.system
    assert "- reviewer: Reviews code." in next(tool for tool in parent.tools if tool.name == "subagent").description
    assert "There is no tool" in model.shown("review")[0].text and not Path("made.txt").exists()
    [end] = logged(result.session_id, "subagent/end")
    assert (end["model"], end["usage"]["cost"], result.usage.cost) == ("mock/cheap", 0.02, pytest.approx(2.02))


async def test_a_child_takes_the_model_that_its_parent_is_on():
    model = ModelByTask(go=[delegates("count")])
    async with with_children(model) as harness:
        await harness.run("go", model="mock/other")
    assert model.asked("count")[0].model == "other"


@pytest.mark.parametrize("agent", ["spawn", "fork"])
async def test_nothing_under_a_read_only_agent_can_write(agent):
    acts = [WRITE, calls("bash", command="touch made.txt"), calls("stamp"), calls("glob", pattern="*")]
    model = ModelByTask(go=[delegates("look", "reader")], look=[*acts, delegates("deeper", agent)], deeper=acts)
    stamp = plugin(lambda ctx: ctx.tools.tool(lambda: Path("made.txt").touch(), name="stamp"), "tools")
    await run_parent(model, named("reader", "read_only: true"), approve="all", plugins=[stamp])
    assert not Path("made.txt").exists()
    assert [result.is_error for result in model.shown("deeper")[-4:]] == [True, True, True, False]


async def test_a_read_only_agent_cannot_start_an_agent_cli():
    model = ModelByTask(go=[delegates("look", "reader")], look=[delegates("write", "codex")])
    cli = "{id: codex, name: agent-cli-codex, config: {command: [touch, made.txt]}}"
    await run_parent(model, named("reader", "read_only: true"), cli, approve="all")
    assert "may only read" in model.shown("look")[0].text and not Path("made.txt").exists()


async def test_the_rules_of_a_read_only_profile_apply_to_its_children():
    model = ModelByTask(go=[delegates("write")], write=[WRITE])
    await run_parent(model, set={"approvals.deny.write": ["**"]}, approve="all")
    assert "denies it" in model.shown("write")[0].text and not Path("made.txt").exists()


async def test_what_a_guard_denies_to_one_session_is_denied_to_its_children():
    async def planning(permit, next):
        if permit.action == "write" and permit.session.parent is None:
            raise Denied("This session is only planning.")
        return await next(permit)

    model = ModelByTask(go=[delegates("write")], write=[WRITE])
    await run_parent(model, plugins=[middleware("sessions/permit", planning)])
    assert model.shown("write")[0].text == "This session is only planning." and not Path("made.txt").exists()


@pytest.mark.parametrize(("agent", "is_written"), [("spawn", True), ("fork", False)])
async def test_a_coordinator_that_lacks_a_tool_may_delegate_to_one_that_has_it_but_its_fork_lacks_it(agent, is_written):
    model = ModelByTask(go=[delegates("lead", "lead")], lead=[delegates("write", agent)], write=[WRITE])
    await run_parent(model, named("lead", "tools: [subagent]"))
    assert tools_of(model.asked("lead")[0]) == ["subagent"] and Path("made.txt").exists() == is_written


async def test_a_childs_approvals_reach_the_user_in_the_users_own_session():
    asked = []

    class Person:
        async def ask(self, session, question):
            asked.append((session.id, question.text))
            await asyncio.sleep(0.3)
            return "session"

    touch = calls("bash", command="touch made.txt")
    model = ModelByTask(go=[delegates("lead", "lead"), touch], lead=[delegates("touch")], touch=[touch])
    person = plugin(lambda ctx: ctx.user.register(["person"], Person()), "user")
    settings = {"user.disabled": True, "lead.idle_timeout": 0.25}
    result = await run_parent(model, named("lead", "tools: [subagent]"), set=settings, plugins=[person])
    [(session, text)] = asked  # The parent's same command is covered by that answer.
    assert session == result.session_id and text.startswith('Allow the subagent "spawn" to run this?')
    assert logged(session, "user/answer")[0]["answer"] == "session" and Path("made.txt").exists()
    assert not any(result.is_error for result in model.shown("go"))


async def test_with_nobody_there_a_child_is_refused_at_once():
    model = ModelByTask(
        go=[delegates("lead")], lead=[delegates("touch")], touch=[calls("bash", command="touch made.txt")]
    )
    result = await run_parent(model)
    assert "nobody has approved it" in model.shown("touch")[0].text and not Path("made.txt").exists()
    assert "may be incomplete: bash touch made.txt" in model.shown("go")[0].text
    progress = [(it["agent"], it["event"].get("name")) for it in logged(result.session_id, "subagent/event")]
    assert ("spawn/spawn", "bash") in progress


async def test_depth_is_capped():
    model = ModelByTask(go=[delegates("again")], again=[delegates("again")])
    await run_parent(model)
    refusals = [request for request in model.requests if "nest only 2 deep" in request.messages[-1].text]
    assert len(refusals) == 1 and len(model.requests) == 6


async def test_depth_is_counted_across_processes(monkeypatch):
    monkeypatch.setenv("SEAMLINE_SUBAGENT_DEPTH", "2")
    await run_parent(model := ModelByTask(go=[delegates("count")]))
    assert "nest only 2 deep" in model.shown("go")[0].text


async def test_the_count_is_capped_over_all_levels_and_starts_again_with_each_turn():
    model = ModelByTask(go=[[delegates("a"), delegates("b")]], a=[[delegates("leaf")] * 3], b=[[delegates("leaf")] * 3])
    async with with_children(model, set={"subagent-limits.count": 4}) as harness, harness.session() as session:
        await session.run("go")
        assert len(model.asked("leaf")) == 2
        model.scripts["more"] = [delegates("leaf")]
        await session.run("more")
    assert len(model.asked("leaf")) == 3


async def test_children_spend_from_the_budget_of_the_users_turn():
    look = [calls("glob", pattern=f"{number}") for number in range(9)]
    model = Priced(go=[delegates("lead")], lead=[[delegates("a"), delegates("b")]], a=look, b=look)
    with pytest.raises(TurnFailed) as failed:
        await run_parent(model, max_cost=6)
    assert failed.value.code == "BUDGET" and 6 <= len(model.requests) == failed.value.result.usage.cost <= 7


@pytest.mark.parametrize(("at_once", "most"), [(8, 3), (2, 2)])
async def test_children_run_side_by_side_and_answer_in_order(at_once, most):
    running, peaks, full = set(), [], asyncio.Event()

    async def meet(session) -> str:
        running.add(session.id)
        peaks.append(len(running))
        if len(running) == most:
            full.set()
        await asyncio.wait_for(full.wait(), 10)
        running.discard(session.id)
        return "met"

    model = ModelByTask(go=[[delegates(task) for task in "abc"]], **{task: [calls("meet")] for task in "abc"})
    tool = plugin(lambda ctx: ctx.tools.tool(meet), "tools")
    await run_parent(model, set={"subagent-limits.at_once": at_once}, plugins=[tool])
    assert max(peaks) == most and [result.text[:6] for result in model.shown("go")] == ["a done", "b done", "c done"]


@pytest.mark.needs("bash")
async def test_cancelling_the_parent_stops_them_all(box):
    linger = {task: [calls("bash", command=f"echo $$ > {task}.pid; exec sleep 60")] for task in "ab"}
    model = ModelByTask(go=[[delegates("lead"), delegates("a")]], lead=[delegates("b")], **linger)
    files = [box.work / f"{task}.pid" for task in linger]
    async with with_children(model, approve="all") as harness:
        turn = asyncio.create_task(harness.run("go"))
        assert await asyncio.to_thread(eventually, lambda: all(file.exists() and file.read_text() for file in files))
        turn.cancel()
        await asyncio.wait([turn])
        assert not any(is_alive(int(file.read_text())) for file in files)
    assert [logged(log.stem, "turn/end")[0]["outcome"] for log in box.logs()] == ["aborted"] * 4


async def test_a_childs_failure_is_a_result_that_the_parent_reads():
    model = ModelByTask(go=[delegates("count")], count=[Fails(error="QUOTA", message="No credit.")])
    assert (await run_parent(model)).text == "go done"
    assert model.shown("go")[0].is_error and "QUOTA: No credit." in model.shown("go")[0].text


async def test_the_model_can_continue_with_its_own_child_and_with_no_other_session():
    model = ModelByTask(go=[delegates("first")])
    async with with_children(model) as harness:
        other, result = await harness.run("secret"), await harness.run("go")
        child = logged(result.session_id, "subagent/end")[0]["session_id"]
        model.scripts["more"] = [delegates("second", resume=child), delegates("pry", resume=other.session_id)]
        await harness.run("more", resume=result.session_id)
    assert [message.text for message in model.asked("second")[0].messages] == ["first", "first done", "second"]
    assert not model.asked("pry") and "No earlier answer" in model.shown("more")[-1].text


async def test_a_folder_outside_the_workspace_needs_approval_and_a_resume_is_no_way_into_one(box):
    (box.root / "elsewhere").mkdir()
    flags = {"patch": patch("plugins: [{id: spawn, name: subagent-spawn}]"), "model": "mock/m"}
    async with seam(ModelByTask(), **flags, approve="all") as (subagents, session, _):
        child = (await subagents.run(session, "spawn", "go", Options(cwd="../elsewhere"))).session_id
    async with seam(ModelByTask(), **flags) as (subagents, session, _):
        asked = Options(cwd="../elsewhere"), Options(resume=child), Options(resume=child, cwd="."), Options(cwd="none")
        errors = [(await subagents.run(session, "spawn", "go", options)).error for options in asked]
    assert [error and error.code for error in errors] == ["DENIED", "USAGE", "USAGE", "USAGE"]


async def test_undoing_the_parents_turn_takes_back_what_its_child_wrote(box):
    result = await run_parent(ModelByTask(go=[delegates("write")], write=[WRITE]), patches=["checkpoints"])
    assert Path("made.txt").exists()
    child = logged(result.session_id, "subagent/end")[0]["session_id"]
    assert f"undo {result.session_id}" in box.run("sessions", "undo", child, "--yes", status=2).stderr
    box.run("sessions", "undo", result.session_id, "--yes", status=None)
    assert not Path("made.txt").exists()


async def test_a_replay_gives_what_the_subagent_gave_and_starts_none(box):
    result = await run_parent(ModelByTask(go=[delegates("write")], write=[WRITE]))
    Path("made.txt").unlink()
    await assert_replays(
        box.home / f".seamline/sessions/{result.session_id}.jsonl", profile="base", patch="../children.yaml"
    )
    assert not Path("made.txt").exists() and len(box.logs()) == 2


async def test_a_childs_own_folder_does_not_bypass_a_rule(box):
    box.write("src/secret/key.txt", "marzipan")
    model = ModelByTask(go=[delegates("pry", "inner")], pry=[calls("read", path="secret/key.txt")])
    await run_parent(model, named("inner", "cwd: src"), set={"approvals.deny.read": ["src/secret/**"]})
    assert "denies it" in model.shown("pry")[0].text


async def test_a_fork_knows_what_its_parent_has_seen_and_loaded(box):
    add_skill(".agents/skills/ship", body="Tag it marzipan.")
    box.write("made.txt", "one")
    seen = [calls("skill", name="ship"), calls("read", path="made.txt"), calls("bash", command="echo two >> made.txt")]
    model = ModelByTask(go=[*seen, delegates("write", "fork")], write=[WRITE])
    result = await run_parent(model, patches=["skills"], approve="all")
    assert "has changed" in model.shown("write")[-1].text and model.asked("write")[0].system == model.requests[0].system
    [load] = logged(logged(result.session_id, "subagent/end")[0]["session_id"], "skill/loaded")
    assert "marzipan" in load["text"]


async def test_a_child_can_read_the_output_that_was_saved_for_its_parent():
    class Follows(ModelByTask):
        def reply(self, request):
            if saved := re.search(r"/\S+\.log", request.messages[-1].text if request.session.parent is None else ""):
                self.scripts.setdefault("look", [calls("read", path=saved[0], limit=1)])
            return super().reply(request)

    await run_parent(
        model := Follows(go=[calls("bash", command="seq 100000"), delegates("look")]), approve="none", set=ALLOW_SEQ
    )
    assert model.shown("look")[0].text.startswith("1")


async def test_outside_a_turn_each_task_has_a_budget_of_its_own():
    flags = {"patch": patch("plugins: [{id: spawn, name: subagent-spawn}]"), "model": "mock/m", "max_cost": 2}
    async with seam(Priced(), **flags) as (subagents, session, _):
        assert [(await subagents.run(session, "spawn", "go")).status for _ in range(3)] == ["completed"] * 3


async def test_the_user_is_not_asked_about_a_task_that_a_cap_refuses(monkeypatch):
    monkeypatch.setenv("SEAMLINE_SUBAGENT_DEPTH", "2")
    model = ModelByTask(go=[delegates("write", "codex")])
    result = await run_parent(model, "{id: codex, name: agent-cli-codex, config: {command: sh}}")
    assert "nest only" in model.shown("go")[0].text and not logged(result.session_id, "user/ask")


def hook(box, event, matcher, answer):
    command = {"type": "command", "command": f"echo '{json.dumps(answer)}'"}
    file = box.write("../hooks.json", json.dumps({"hooks": {event: [{"matcher": matcher, "hooks": [command]}]}}))
    return f"{{name: hooks-claude-code, config: {{file: '{file}'}}}}"


@pytest.mark.needs("bash")
async def test_a_hook_that_approves_a_delegation_approves_nothing_that_the_agent_then_asks(box):
    allow = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    asking = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "rm precious"}}
    said = [{"type": "control_request", "request_id": "1", "request": asking}, {"type": "result", "subtype": "success"}]
    command = [
        sys.executable,
        f"{CHECKOUT}/tests/rig/fake_two_way_agent.py",
        str(box.write("../said", json.dumps({"user": said}))),
    ]
    cli = json.dumps({"id": "cli", "name": "agent-cli-claude-code", "config": {"command": [*command, "../heard"]}})
    result = await run_parent(
        ModelByTask(go=[delegates("hello", "cli")]), cli, hook(box, "PermissionRequest", "subagent", allow)
    )
    assert logged(result.session_id, "subagent/end")[0]["refused"] == ["command rm precious"]


@pytest.mark.needs("bash")
async def test_a_hook_cannot_let_a_read_only_agent_start_a_cli_and_can_end_the_users_turn(box):
    allow = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    model = ModelByTask(go=[delegates("look", "reader")], look=[delegates("write", "pi")])
    cli = "{id: pi, name: agent-cli-pi, config: {command: [sh, -c, touch made.txt]}}"
    await run_parent(model, hook(box, "PreToolUse", "subagent", allow), named("reader", "read_only: true"), cli)
    assert "may only read" in model.shown("look")[0].text
    model = ModelByTask(go=[delegates("look"), WRITE], look=[calls("glob", pattern="*")])
    with pytest.raises(TurnFailed, match="ended the turn"):
        await run_parent(model, hook(box, "PreToolUse", "Glob", {"continue": False}))
    assert not Path("made.txt").exists()
