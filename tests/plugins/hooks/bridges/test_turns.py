from itertools import pairwise
from pathlib import Path

import pytest

from rig import server
from rig.agent import log_of, plugin, scripted
from rig.web import WebServer
from seamline.agent import TurnFailed
from seamline.llm import Text
from seamline.testing import Fails, assert_replays, calls

long = pytest.mark.long


def texts(request):
    return [message.text.removeprefix("[From a hook]\n") for message in request.messages]


async def test_hooks_follow_a_session_through_a_resume_and_its_history_only_grows(hooks):
    keywords = hooks(
        SessionStart=f"{hooks.RECORD}; echo On main.",
        UserPromptSubmit=f"{hooks.RECORD}; {hooks.specific(additionalContext='Be kind.')}",
        Stop=hooks.RECORD,
        SessionEnd=hooks.RECORD,
    )
    harness, model = scripted("One.", "Two.", **keywords)
    async with harness:
        await harness.run("second", resume=(await harness.run("first")).session_id)
    keys = ("source", "prompt", "last_assistant_message", "reason")
    details = [each[key] for each in hooks.seen for key in keys if key in each]
    assert details == ["startup", "first", "One.", "other", "resume", "second", "Two.", "other"]
    first, second = model.requests
    assert texts(second) == ["first", "On main.", "Be kind.", "One.", "second", "Be kind."]
    assert (first.system, list(first.messages)) == (second.system, list(second.messages[:3]))


async def test_a_blocked_prompt_never_reaches_the_model(hooks):
    guard = "if grep -q hunter2; then echo That is a password. >&2; exit 2; fi"
    harness, model = scripted("Hello.", **hooks(UserPromptSubmit=guard))
    async with harness:
        with pytest.raises(TurnFailed, match=r"DENIED.*That is a password") as failed:
            await harness.run("Log in with hunter2")
        await harness.run("Hi", resume=failed.value.result.session_id)
    [request] = model.requests
    assert "hunter2" not in str(texts(request)) and texts(request)[-1] == "Hi"


async def test_a_stop_hook_sends_the_model_back_to_work(hooks):
    once = """if grep -q '"stop_hook_active":false'; then echo Run the tests. >&2; exit 2; fi"""
    harness, model = scripted("Done.", "Tested.", **hooks("codex", Stop=once))
    async with harness:
        assert (await harness.run("go")).text == "Tested."
    assert texts(model.requests[-1]) == ["go", "Done.", "Run the tests."]


@long
async def test_a_stop_hook_that_is_never_content_is_overruled(hooks, caplog):
    harness, model = scripted("Done.", **hooks(Stop=hooks.says(decision="block", reason="More.")))
    async with harness:
        await harness.run("go")
    assert len(model.requests) == 9 and "still objects" in caplog.text


@long
async def test_continue_false_beats_another_stop_hook(hooks):
    harness, model = scripted("Done.", **hooks(Stop=["exit 2", hooks.says(**{"continue": False})]))
    async with harness:
        await harness.run("go")
    assert len(model.requests) == 1


@long
async def test_only_a_codex_hook_can_stop_a_session_from_starting(hooks):
    halt = hooks.says(**{"continue": False, "stopReason": "Not today."})
    async with scripted("Hi.", **hooks(SessionStart=halt))[0] as harness:
        assert (await harness.run("go")).text == "Hi."
    async with scripted("Hi.", **hooks("codex", SessionStart=halt))[0] as harness:
        with pytest.raises(TurnFailed, match="Not today"):
            await harness.run("go")


@long
async def test_messages_for_the_user_are_inert_and_context_is_bounded(hooks, caplog):
    keywords = hooks(SessionStart="seq 100000", UserPromptSubmit=hooks.says(systemMessage="\x1b[2JMind out."))
    harness, model = scripted("Hi.", **keywords)
    async with harness:
        await harness.run("go")
    _, context = texts(model.requests[0])
    assert len(context) < 10_100 and "Cut short" in context and "\\x1b[2JMind out." in caplog.text


@long
async def test_a_hook_in_the_background_blocks_nothing_and_reports_later(hooks):
    late = f"until [ -e ran ]; do sleep 0.01; done; {hooks.specific(additionalContext='Late.')}"
    keywords = hooks(PreToolUse={"matcher": "Write", "command": late, "async": True})

    def until_told(request):
        return "Done." if "Late." in texts(request) else calls("bash", command="sleep 0.1")

    harness, _ = scripted(calls("write", path="ran", content=""), until_told, **keywords)
    async with harness:
        assert (await harness.run("go")).text == "Done."


@long
async def test_a_compaction_is_heard_of_and_context_comes_back(hooks):
    def reply(request):
        if not request.is_step:
            return "Notes."
        if len(request.messages) > 3 and "Notes." not in str(texts(request)):
            return Fails(error="CONTEXT_OVERFLOW")
        return "Done." if "Notes." in str(texts(request)) else calls("bash", command="seq 4000")

    keywords = hooks(PostCompact=hooks.RECORD, SessionStart={"matcher": "compact", "command": "echo Use tabs."})
    harness, model = scripted(reply, **keywords)
    async with harness:
        await harness.run("go")
    [seen] = hooks.seen
    assert seen["trigger"] == "auto" and seen["compact_summary"].endswith("Notes.")
    assert ["Use tabs." in texts(request) for request in model.requests][-2:] == [False, True]


async def test_compacting_does_not_bring_a_blocked_prompt_back(hooks):
    keywords, found = hooks(UserPromptSubmit="if grep -q secret; then exit 2; fi"), []
    plugins = [plugin(found.append, "agent", "sessions")]
    harness, model = scripted(
        lambda request: "Long. " * 600 if request.is_step else "Notes.", plugins=plugins, **keywords
    )
    async with harness, found[0].sessions.open() as session:
        agent = found[0].agent
        assert [(await agent.run(session, [Text(task)])).outcome for task in ("go", "a secret")] == [
            "completed",
            "failed",
        ]
        assert await agent.compact(session)
        await agent.run(session, [Text("more")])
    assert "secret" not in str([texts(request) for request in model.requests])


@long
async def test_a_session_with_hooks_replays(hooks):
    keywords = hooks(
        SessionStart="echo In $CLAUDE_PROJECT_DIR.",
        UserPromptSubmit="if grep -q secret; then exit 2; fi; echo Be kind.",
        PreToolUse={"matcher": "Write", "command": "echo Not in $PWD. >&2; exit 2"},
        PostToolUse=hooks.specific(additionalContext="Seen."),
        Stop="""if grep -q 'active":false'; then exit 2; fi""",
    )
    harness, model = scripted([calls("write", path="a", content=""), calls("bash", command="pwd")], "Done.", **keywords)
    async with harness:
        id = (await harness.run("first")).session_id
        with pytest.raises(TurnFailed):
            await harness.run("a secret", resume=id)
        await harness.run("second", resume=id)
    assert all(texts(new)[: len(old.messages)] == texts(old) for old, new in pairwise(model.requests))
    await assert_replays(log_of(id), "base", **keywords)
    Path("hooks.json").write_text(Path("hooks.json").read_text().replace("Be kind.", "Be curt."))
    with pytest.raises(AssertionError, match="Be curt"):
        await assert_replays(log_of(id), "base", **keywords)


@long
def test_a_message_that_steers_passes_the_same_hooks_as_a_prompt(hooks, box, model):
    hooks(UserPromptSubmit="if grep -q hunter2; then echo That is a password. >&2; exit 2; fi; echo Checked.")
    model.script(server.calls("ask_user", question="Ready?"))
    with WebServer(box, "--patch", "hooks.yaml", *model.flags) as served:
        session = served.new("Go")
        for text in ("Use tabs", "Log in with hunter2"):
            [question] = served.state(session, lambda state: state["questions"])["questions"]
            served.post(f"{session}/messages", text=text)
            served.post(f"{session}/answers", id=question["id"], answer="Yes")
        assert "That is a password" in served.until(session)[-1]["data"]["error"]["message"]
        assert not served.state(session, lambda state: not state["is_busy"])["queue"]
    assert len(model.requests) == 2 and str(model.requests[-1]).count("Checked.") == 2
    assert "Use tabs" in str(model.requests[-1]) and "with hunter2" not in box.logs()[0].read_text()


async def test_a_prompt_whose_turn_failed_before_the_hooks_is_not_sent_later(hooks):
    second = {"id": "more", "name": "hooks-claude-code", "config": {"file": "hooks.json"}}
    harness, model = scripted("Hello.", **hooks("claude-code", second, UserPromptSubmit="! grep -q hunter2 || exit 2"))
    async with harness, harness.session() as chat:
        with pytest.raises(TurnFailed, match="MODEL_NOT_FOUND"):
            await chat.run("hunter2", model="no-such-model")
        with pytest.raises(TurnFailed, match="DENIED"):
            await chat.run("hunter2")
        await chat.run("Hi")
    assert "hunter2" not in str(texts(model.requests[0]))
