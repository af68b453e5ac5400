import asyncio

import pytest

from rig.agent import middleware
from rig.subagents import provider, seam
from seamline import SeamlineError
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.sessions import Permit
from seamline.subagents import AgentInfo, Options, Started, ToolOutput, ToolUse, progress_line


async def outcome_of(run, options=None, *, info=None, plugins=(), **keywords):
    own = provider(run, describe=lambda agent: info or AgentInfo(concern=None))
    async with seam(own, *plugins) as (subagents, session, events):
        return await subagents.run(session, "own", "go", options, **keywords), events


def ends(events):
    return [event.data for event in events if event.type == "subagent/end"]


async def idle(job):
    return "fine"


async def test_events_are_passed_on_logged_and_added_up():
    sent = [
        Started("s1"),
        TextDelta("Looking."),
        ToolUse("1", "shell", {"command": "ls\x1b[2J"}),
        ToolOutput("1", "x" * 9000),
        Usage(5, 1, cost=0.5),
        ReasoningDelta("Hm."),
        Started(model="m"),
        TextDelta("Two "),
        TextDelta("files.\n"),
        Usage(7, 2, cost=0.25),
    ]

    async def run(job):
        for event in sent:
            job.emit(event)

    seen = []
    outcome, events = await outcome_of(run, on_event=seen.append)
    assert seen == sent
    assert (outcome.status, outcome.answer, outcome.session_id, outcome.model) == ("completed", "Two files.", "s1", "m")
    assert outcome.usage == Usage(12, 3, cost=0.75)
    logged = [event.data["event"] for event in events if event.type == "subagent/event"]
    assert len(logged) == len(sent) and len(logged[3]["text"]) == 4000
    assert list(filter(None, map(progress_line, events))) == [
        r"  own: → shell ls\x1b[2J",
        "  own: uses m",
        "  own: completed, 12 tokens in, 3 out, $0.7500, session s1",
    ]


async def test_an_option_that_is_not_honoured_is_reported_and_never_reaches_the_provider(caplog):
    async def run(job):
        return " ".join(job.options.given())

    info = AgentInfo(options=["model", "thinking"], thinking=["low", "high"], concern=None)
    outcome, events = await outcome_of(run, Options(model="m", max_turns=3, thinking="max", timeout=9), info=info)
    assert (outcome.status, outcome.answer) == ("completed", "model timeout")
    assert outcome.ignored == {
        "max_turns": "it has no such option",
        "thinking": 'it has no level "max", only low, high',
    }
    assert ends(events)[0]["ignored"] == outcome.ignored and "without the option max_turns" in caplog.text


@pytest.mark.parametrize("asked_by", ["caller", "profile"])
async def test_strict_makes_that_an_error_before_anything_runs(asked_by):
    info = AgentInfo(defaults=Options(strict=asked_by == "profile"), concern=None)
    outcome, _ = await outcome_of(idle, Options(model="m", strict=asked_by == "caller"), info=info)
    assert (outcome.status, outcome.error.code, outcome.answer) == ("failed", "UNSUPPORTED", "")


async def test_options_override_the_defaults_and_lists_add_up():
    async def run(job):
        return f"{job.options.model} {job.options.system} {job.options.extra_args}"

    defaults = Options(model="usual", system="Be brief.", extra_args=["-a"])
    info = AgentInfo(options=["model", "system", "extra_args"], defaults=defaults, concern=None)
    outcome, _ = await outcome_of(run, Options(model="other", extra_args=["-b"]), info=info)
    assert outcome.answer == "other Be brief. ['-a', '-b']"


async def test_a_provider_that_declares_nothing_needs_approval():
    async with seam(provider(idle)) as (subagents, session, _):
        assert (await subagents.run(session, "own", "go")).error.code == "DENIED"
        assert (await subagents.run(session, "own", "go", is_approved=True)).answer == "fine"
    async with seam(provider(idle), set={"approvals.allow.tool": ["subagent__own"]}) as (subagents, session, _):
        assert (await subagents.run(session, "own", "go")).answer == "fine"
    async with seam(provider(idle), set={"approvals.deny.tool": ["subagent__*"]}) as (subagents, session, _):
        assert (await subagents.run(session, "own", "go", is_approved=True)).error.code == "DENIED"


@pytest.mark.parametrize(("limit", "words"), [("timeout", "not done in 0.05 s"), ("idle_timeout", "silent for 0.05 s")])
async def test_a_timeout_waits_for_the_cleaning_up_and_keeps_what_was_said(limit, words):
    cleaned = []

    async def run(job):
        job.emit(TextDelta("So far"))
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    outcome, _ = await outcome_of(run, Options(**{limit: 0.05}), info=AgentInfo(options=[limit], concern=None))
    assert (outcome.status, outcome.answer, cleaned) == ("timeout", "So far", [True]) and words in outcome.error.message
    assert outcome.usage.cost is None


async def test_a_person_who_takes_long_to_decide_is_no_silence():
    async def ponder(permit, next):
        await asyncio.sleep(0.3 if permit.action == "command" else 0)
        return True

    async def run(job):
        await job.permit(Permit("command", "make"))
        return "made"

    info, slow = AgentInfo(options=["idle_timeout"], concern=None), middleware("sessions/permit", ponder)
    outcome, _ = await outcome_of(run, Options(idle_timeout=0.1), info=info, plugins=[slow])
    assert outcome.answer == "made"


async def test_a_second_cancellation_does_not_cut_the_cleaning_up_short():
    running, cleaning, cleaned = asyncio.Event(), asyncio.Event(), []

    async def run(job):
        try:
            running.set()
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await asyncio.sleep(0.02)
            cleaned.append(True)

    async with seam(provider(run)) as (subagents, session, events):
        task = asyncio.create_task(subagents.run(session, "own", "go", is_approved=True))
        for moment in (running, cleaning):
            await moment.wait()
            task.cancel()
        await asyncio.wait([task])
    assert task.cancelled() and cleaned and ends(events)[0]["status"] == "cancelled"


async def test_a_provider_that_crashes_has_failed():
    async def run(job):
        raise KeyError("oops")

    outcome, _ = await outcome_of(run)
    assert (outcome.status, outcome.error.code) == ("failed", "INTERNAL") and "oops" in outcome.error.message


@pytest.mark.parametrize(("agent", "task", "said"), [("onw", "go", 'Did you mean "own"?'), ("own", " ", "is empty")])
async def test_a_mistake_of_the_caller_is_raised(agent, task, said):
    async with seam(provider(idle)) as (subagents, session, _):
        with pytest.raises(SeamlineError, match=said):
            await subagents.run(session, agent, task)
