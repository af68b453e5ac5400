import asyncio
import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.agent import logged, play, plugin, scripted, use
from seamline.agent import TurnFailed
from seamline.sessions import Permit, Session
from seamline.testing import calls

long = pytest.mark.long
TOUCH = calls("bash", command="touch ran")
DENY_TOUCH = {"id": "approvals", "config": {"deny": {"command": ["touch"]}}}


def ran():
    return Path("ran").exists()


def fake_user(answer, questions):
    async def ask(session, question):
        questions.append(question.text)
        return answer

    return plugin(lambda ctx: ctx.user.register(["person"], SimpleNamespace(ask=ask)), "user")


NO_USER = {"id": "user", "disabled": True}


@pytest.mark.parametrize("agent", ["claude-code", pytest.param("codex", marks=long)])
async def test_exit_status_two_denies_and_the_model_reads_why(hooks, agent):
    result = await use(TOUCH, **hooks(agent, PreToolUse="echo Use make. >&2; exit 2", PostToolUse=hooks.RECORD))
    assert (result.text, result.is_error) == ("A PreToolUse hook denied this call.\nUse make.", True)
    assert not ran() and not hooks.seen


@long
@pytest.mark.parametrize(
    "command",
    [
        """echo '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "No."}}'""",
        """echo '{"decision": "block", "reason": "No."}'""",
        """echo '{"decision": "block", "reason": "No."}'; exit 1""",
        """printf '\\357\\273\\277{"decision": "block",\\r\\n"reason": "No."}\\r\\n'""",
        """echo '{"decision": "approve"}'; echo No. >&2; exit 2""",
    ],
)
async def test_each_way_of_saying_no_denies(hooks, command):
    result = await use(TOUCH, **hooks(PreToolUse=command))
    assert result.text == "A PreToolUse hook denied this call.\nNo." and not ran()


@long
@pytest.mark.parametrize("command", ["true", "echo Checked.", "cat", """echo '{"decision": null}'"""])
async def test_a_hook_with_no_objection_neither_blocks_nor_approves(hooks, command):
    assert "nobody has approved" in (await use(TOUCH, **hooks(PreToolUse=command, approve="ask"))).text


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ("./missing.sh", "status 127"),
        ({"command": "sleep 60", "timeout": 0.1}, "no answer within 0.1 s"),
        ("""echo '{"decision": "blo'""", "broken JSON"),
        pytest.param("./hooks.json", "status 126", marks=long),
        pytest.param("echo Traceback >&2; echo KeyError >&2; exit 1", "status 1 (KeyError)", marks=long),
        pytest.param("kill -9 $$", "signal 9", marks=long),
        pytest.param("yes", "more than 16 MiB", marks=long),
        pytest.param("a\0b", "could not be run", marks=long),
        pytest.param("""echo '{"decision": "maybe"}'""", 'cannot be "maybe"', marks=long),
        pytest.param("""echo '{"hookSpecificOutput": "deny"}'""", "wrong type", marks=long),
        pytest.param("""echo Checking; echo '{"decision": "block"}'""", "before its JSON", marks=long),
    ],
)
async def test_a_broken_guard_blocks_the_tool_and_is_not_called_a_denial(hooks, caplog, hook, cause):
    result = await use(TOUCH, **hooks(PreToolUse=[hook, hooks.says(decision="approve")]))
    assert 'guard broken in "hooks"' in result.text and cause in result.text and "hook denied" not in result.text
    assert not ran() and cause in caplog.text


async def test_the_profile_can_make_a_status_a_mere_warning(hooks, caplog):
    await use(TOUCH, **hooks(PreToolUse="echo Careful. >&2; exit 1", config={"non_blocking": [1]}))
    assert ran() and "Careful." in caplog.text


@long
async def test_a_hook_that_reads_nothing_does_not_hang_on_a_large_input(hooks):
    guards = ["head -c 300000 /dev/zero | tr '\\0' x", "sleep 600 <&0 &", "wc -c > size"]
    await use(calls("write", path="ran", content="x" * 3_000_000), **hooks(PreToolUse=guards))
    assert ran() and int(Path("size").read_text()) > 3_000_000


@long
async def test_cancelling_the_turn_kills_the_hook(hooks):
    harness, _ = scripted(TOUCH, **hooks(PreToolUse="echo $$ > p; mv p pid; exec sleep 600"))
    async with harness, harness.session() as session:
        turn = asyncio.create_task(session.run("go"))
        while not Path("pid").exists():
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.gather(turn, return_exceptions=True)
        with pytest.raises(ProcessLookupError):
            os.kill(int(Path("pid").read_text()), 0)
    assert not ran()


async def test_hooks_run_side_by_side_and_the_strictest_wins(hooks):
    meet = "touch {}; until [ -e {} ]; do sleep 0.01; done; "
    allows, denies = meet.format("a", "b") + hooks.says(decision="approve"), meet.format("b", "a") + "exit 2"
    result = await use(TOUCH, **hooks(PreToolUse=[{"command": each, "timeout": 20} for each in (denies, allows)]))
    assert result.text == "A PreToolUse hook denied this call."


@pytest.mark.parametrize(("agent", "runs"), [("claude-code", True), pytest.param("codex", False, marks=long)])
async def test_allow_stands_for_an_approval_in_claude_code_alone(hooks, agent, runs):
    await use(TOUCH, **hooks(agent, PreToolUse=hooks.specific(permissionDecision="allow"), approve="ask"))
    assert ran() == runs


@pytest.mark.parametrize("stands", ["after", pytest.param("before", marks=long)])
@pytest.mark.parametrize("event", ["PreToolUse", pytest.param("PermissionRequest", marks=long)])
async def test_allow_does_not_beat_a_deny_rule_wherever_the_policy_stands(hooks, stands, event):
    policy = {"id": "policy", "name": "approvals", "config": DENY_TOUCH["config"]}
    rows = [DENY_TOUCH] if stands == "after" else [{"id": "approvals", "disabled": True}, policy]
    allow = hooks.specific(permissionDecision="allow", decision={"behavior": "allow"})
    keywords = hooks("claude-code", *rows, approve=None, **{event: allow})
    refused, allowed = await play([TOUCH, calls("bash", command="echo hi")], **keywords)
    assert 'the rule "touch" denies it' in refused.text and not ran() and allowed.text == "hi"


@long
async def test_allow_covers_neither_a_second_permit_nor_private_files_in_a_search(hooks):
    def errand(ctx):
        @ctx.tools.tool
        async def errand(session: Session) -> None:
            for target in ("first", "second"):
                await session.permit(Permit("tool", target))

    Path(".env").write_text("KEY=1")
    keywords = hooks(PreToolUse=hooks.says(decision="approve"), approve="ask")
    searched, asked = await play(
        [calls("grep", pattern="KEY"), calls("errand")], plugins=[plugin(errand, "tools")], **keywords
    )
    assert searched.text.startswith("[Not searched. Private: .env.]") and "Not allowed to use `second`" in asked.text


async def test_ask_is_a_no_with_nobody_there_even_where_all_is_approved(hooks):
    result = await use(TOUCH, **hooks(PreToolUse=hooks.specific(permissionDecision="ask"), approve="all"))
    assert "nobody is there" in result.text and not ran()


@long
@pytest.mark.parametrize("answer", ["yes", "no"])
async def test_ask_puts_one_question_with_the_hooks_reason(hooks, answer):
    questions, ask = [], hooks.specific(permissionDecision="ask", permissionDecisionReason="It touches.")
    await use(
        TOUCH, plugins=[fake_user(answer, questions)], **hooks("claude-code", NO_USER, PreToolUse=ask, approve="ask")
    )
    [question] = questions
    assert "It touches." in question and "touch ran" in question and ran() == (answer == "yes")


async def test_updated_input_is_what_runs_and_the_log_has_both(hooks):
    update = hooks.specific(updatedInput={"command": "echo changed", "timeout": 2500, "description": "Safer"})
    harness, model = scripted(TOUCH, "done", **hooks(PreToolUse=update))
    async with harness:
        id = (await harness.run("go")).session_id
    assert model.results[0].text == "changed" and not ran()
    assert json.loads(logged(id, "tool/call")[0]["arguments"]) == {"command": "touch ran"}
    assert logged(id, "hook/ran")[0]["input"] == {"command": "echo changed", "timeout": 2.5}


@long
async def test_updated_input_meets_the_deny_rules(hooks):
    update = hooks.specific(permissionDecision="allow", updatedInput={"command": "touch ran"})
    result = await use(calls("bash", command="true"), **hooks("claude-code", DENY_TOUCH, PreToolUse=update))
    assert "denies it" in result.text and not ran()


async def test_permission_request_runs_only_where_a_person_would_be_asked(hooks):
    rule = {"id": "approvals", "config": {"allow": {"command": ["true"]}}}
    allow = f"{hooks.RECORD}; {hooks.specific(decision={'behavior': 'allow'})}"
    asked = [calls("glob", pattern="*"), calls("bash", command="true"), TOUCH]
    await play(asked, **hooks("codex", rule, PermissionRequest=allow, approve="ask"))
    assert [(each["tool_name"], each["tool_input"]) for each in hooks.seen] == [("Bash", {"command": "touch ran"})]
    assert ran()


@long
@pytest.mark.parametrize(
    ("decision", "text"),
    [
        ({"behavior": "deny", "message": "No."}, "denied this call.\nNo."),
        ({"behavior": "allow", "updatedInput": {"command": "echo $((6 * 7))"}}, "42"),
        ({"behavior": "perhaps"}, "guard broken"),
        (None, "nobody has approved"),
    ],
)
async def test_permission_request_can_deny_change_break_or_pass(hooks, decision, text):
    result = await use(TOUCH, **hooks(PermissionRequest=hooks.specific(decision=decision), approve="ask"))
    assert text in result.text and not ran()


@long
@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
async def test_continue_false_ends_the_turn_and_the_next_one_is_free(hooks, event):
    halt = hooks.says(**{"continue": False, "stopReason": "Enough."})
    keywords = hooks(**{event: {"matcher": "Glob", "command": halt}})
    harness, model = scripted([calls("glob", pattern="*"), TOUCH], TOUCH, "done", **keywords)
    async with harness, harness.session() as session:
        with pytest.raises(TurnFailed, match=r"DENIED.*Enough\."):
            await session.run("go")
        assert len(model.requests) == 1 and not ran()
        await session.run("again")
    assert ran()


@long
async def test_hooks_run_in_the_world_of_their_row_and_see_the_tools_of_its_branch(hooks):
    Path("there.py").write_text(
        "from dataclasses import replace\n"
        "from seamline import hookimpl\n"
        "inject = ['shell', 'subprocess']\n"
        "class There:\n"
        "    async def spawn(self, session, command, launch):\n"
        "        launch = replace(launch, env={'AT': 'there'})\n"
        "        return await self.subprocess.spawn(session, ['sh', '-c', command], launch)\n"
        "@hookimpl\n"
        "def apply(ctx):\n"
        "    ctx.shell.register(['there'], shell := There())\n"
        "    shell.subprocess = ctx.subprocess\n"
    )
    guard = hooks.file({"PreToolUse": {"matcher": "Bash", "command": "echo from $AT >&2; exit 2"}}, "inner.json")
    rows = [
        {"name": "./there.py"},
        {"id": "far-bash", "name": "tool-bash"},
        {"name": "hooks-codex", "config": {"file": guard}},
    ]
    branch = {"id": "far", "isolate": ["shell"], "prefix": "far_", "plugins": rows}
    keywords = hooks("claude-code", branch, PreToolUse={"matcher": "Bash", "command": hooks.RECORD})
    near, far = await play([calls("bash", command="echo near"), calls("far_bash", command="echo far")], **keywords)
    assert near.text == "near" and far.text.endswith("from there")
    assert [each["tool_input"]["command"] for each in hooks.seen] == ["echo near", "echo far"]


@long
@pytest.mark.needs("bwrap")
async def test_in_the_sandbox_hooks_are_confined_and_ask_still_asks(hooks, tmp_path):
    ask = f"touch {tmp_path}/escaped; {hooks.specific(permissionDecision='ask')}"
    hooks(PreToolUse=ask, SessionEnd="mktemp && touch ended")
    result = await use(TOUCH, patch=["sandbox", "hooks.yaml"])
    assert "nobody is there" in result.text and not ran()
    assert Path("ended").exists() and not (tmp_path / "escaped").exists()


@long
async def test_a_guard_sees_the_whole_of_a_line_that_is_typed_in_pieces(hooks):
    hooks(PreToolUse={"matcher": "Bash", "command": """if grep -q '"touch made"'; then exit 2; fi"""})
    sends = [
        ({"text": "touch", "keys": ["space"]}, False),
        ({"text": "made"}, True),
        ({"text": "mx", "keys": ["backspace"]}, False),
        ({"text": "ade", "id": 1}, True),
        ({"text": "a\\"}, False),
        ({"text": "de"}, True),
        ({"keys": ["ctrl-c"]}, False),
        ({"text": "de"}, False),
        ({"text": "q", "keys": []}, False),
        ({"text": "touch made"}, True),
    ]
    asked = [calls("terminal", action="send", timeout=0.1, **input) for input, _ in sends]
    _, *results = await play(
        [calls("terminal", action="open"), *asked], patch=["terminals", "hooks.yaml"], approve="all"
    )
    assert ["hook denied" in result.text for result in results] == [is_denied for _, is_denied in sends]
    assert not Path("made").exists()


@long
async def test_a_guard_on_bash_applies_to_the_shipped_terminals_and_jobs(hooks):
    hooks(PreToolUse={"matcher": "Bash", "command": "exit 2"})
    asked = [
        calls("persistent_bash", command="touch ran"),
        calls("job", action="start", command="touch ran"),
        calls("terminal", action="open", command="touch ran"),
        calls("terminal", action="send", text="touch ran"),
    ]
    results = await play(asked, patch=["terminals", "jobs", "hooks.yaml"], approve="all")
    assert [result.text for result in results] == ["A PreToolUse hook denied this call."] * 4
