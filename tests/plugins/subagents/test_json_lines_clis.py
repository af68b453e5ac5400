"""The agent CLIs that print JSON lines, each faked by a script that prints a fixture."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from rig.agent import patch
from rig.box import CHECKOUT, is_alive
from rig.subagents import seam
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import Options, Started, ToolOutput, ToolUse

FIXTURES = Path(__file__).with_name("fixtures")


@asynccontextmanager
async def fake_agent(fixture, **settings):
    """Yield the seam and a session. The fixture's name starts with the name of the agent."""
    agent = fixture.partition("-")[0]
    command = ["sh", str(CHECKOUT / "tests/rig/fake_one_way_agent.sh"), str(FIXTURES / f"{fixture}.txt")]
    row = {"id": agent, "name": f"agent-cli-{agent}", "config": {"command": command, **settings}}
    async with seam(patch=[patch(json.dumps({"plugins": [row]}), "../agent.yaml")]) as (subagents, session, _):
        yield subagents, session


async def run_fixture(fixture, on_event=None, settings=(), **options):
    async with fake_agent(fixture, **dict(settings)) as (subagents, session):
        [agent] = subagents.routes
        return await subagents.run(session, agent, "--look", Options(**options), on_event=on_event, is_approved=True)


def arguments(box):
    return (box.home / "arguments").read_text().splitlines()


async def test_cursor_is_seen_to_use_its_tools_and_to_be_refused_one(box, caplog):
    events = []
    outcome = await run_fixture("cursor-tool", events.append, model="composer-2")

    assert events == [
        Started("chat-1", "Composer 2"),
        ReasoningDelta("The notes, then."),
        TextDelta("I will look."),
        ToolUse("a", "read", {"path": "notes.txt"}),
        ToolOutput("a", "heron"),
        ToolUse("b", "shell", {"command": "rm notes.txt"}),
        ToolOutput("b", "Not allowed.", is_error=True),
        TextDelta("It says heron."),
        Usage(60, 20, 40, 5),
    ]
    assert (outcome.status, outcome.answer, outcome.refused) == ("completed", "It says heron.", ["shell rm notes.txt"])
    assert "set cursor.bypass_permissions" in caplog.text
    assert arguments(box) == ["--print", "--output-format=stream-json", f"--workspace={box.work}", "--model=composer-2"]
    assert (box.home / "task").read_text() == "--look"


async def test_cursor_resumes_a_session_and_has_the_bypass_if_the_profile_says_so(box):
    outcome = await run_fixture("cursor-resume", settings={"bypass_permissions": True}, resume="chat-1")

    assert (outcome.answer, outcome.session_id, outcome.usage) == ("Still heron.", "chat-1", Usage(7, 3))
    assert {"--resume=chat-1", "--force", "--trust"} <= set(arguments(box))


async def test_cancelling_cursor_ends_its_command(box):
    is_busy = asyncio.Event()
    running = asyncio.create_task(
        run_fixture("cursor-cancel", lambda event: isinstance(event, ToolUse) and is_busy.set())
    )
    await asyncio.wait_for(is_busy.wait(), 20)

    running.cancel()
    await asyncio.wait([running])

    assert running.cancelled() and not is_alive(int((box.home / "pid").read_text()))


async def test_cursor_lists_its_models():
    async with fake_agent("cursor-models") as (subagents, session):
        assert await subagents.list_models(session, "cursor") == ["auto", "composer-2"]


@pytest.mark.parametrize(
    ("fixture", "options", "code", "words"),
    [
        ("cursor-failure", {}, "RATE_LIMIT", "slow down"),
        ("cursor-no-login", {}, "AUTH", "CURSOR_API_KEY"),
        ("cursor-untrusted", {}, "DENIED", "add --trust"),
        ("cursor-resume", {"resume": "chat-2"}, "SUBAGENT", "has no session chat-2"),
        ("copilot-abort", {}, "SUBAGENT", "interrupted"),
        ("gemini-loop", {}, "SUBAGENT", "Loop detected"),
        ("gemini-untrusted", {}, "DENIED", "add --skip-trust"),
        ("opencode-rejected", {}, "DENIED", "set opencode.bypass_permissions"),
        ("pi-refused-key", {}, "AUTH", "no such key"),
        ("openclaw-sessions", {"resume": "two"}, "SUBAGENT", "has no session two"),
    ],
)
async def test_a_failure_is_told_with_its_cause_whatever_the_exit_status(fixture, options, code, words):
    outcome = await run_fixture(fixture, **options)

    assert (outcome.status, outcome.error.code) == ("failed", code) and words in outcome.error.message
