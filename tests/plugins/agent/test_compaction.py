import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import adapter, log_of, logged, plugin
from rig.server import calls, fails, says
from seamline import Harness
from seamline.agent import TurnFailed
from seamline.llm import Finish, LlmError, Message, Model, RouteInfo, Text, TextDelta, ToolCallDelta, Usage
from seamline_plugins.agent.compaction.summary import INSTRUCTIONS, OPENING, _find_cut, render_transcript

TASK = "Fetch every page, and don't lose ü."


class Server:
    """A model with a real window, which calls `page` two at a time, as often as it is told, and then answers."""

    def __init__(self, window, known=True, page=1000, density=1, hidden=0):
        self.hidden, self.finish = hidden, "stop"
        self.window, self.page, self.density = window, page, density
        self.steps, self.summaries, self.overflows, self.calls = [], [], 0, 0
        self.summarise = lambda: "NOTES"
        models = {"*": Model(context_window=window)} if known else {}
        self.plugin = adapter(self.stream, describe=lambda route: RouteInfo(models=models))

    async def stream(self, request):
        tokens = request.rough_tokens() * self.density
        tokens += self.hidden * sum(message.role == "assistant" for message in request.messages)
        if tokens > self.window:
            self.overflows += 1
            raise LlmError("CONTEXT_OVERFLOW", f"{tokens} is too many.")
        if request.system == INSTRUCTIONS:
            self.summaries.append(request)
            yield TextDelta(self.summarise())
        else:
            self.steps.append(request)
            self.calls -= 2
            pages = [ToolCallDelta("", "page", f'{{"n":{self.calls + n}}}') for n in range(2)]
            for chunk in pages if self.calls >= 0 else [TextDelta("done")]:
                yield chunk
        yield Usage(tokens, 1, cost=1)
        yield Finish(self.finish if request.system == INSTRUCTIONS else "stop")

    def harness(self, calls=0, **settings):
        def paging(ctx):
            ctx.tools.tool(lambda n: "page" * self.page, name="page")

        self.calls = calls
        off = {"tool-fs.disabled": True, "tool-bash.disabled": True}
        return Harness("base", model="own/m", plugins=[self.plugin, plugin(paging, "tools")], set=off | settings)

    async def run(self, task=TASK, calls=0, resume=None, **settings):
        async with self.harness(calls, **settings) as harness:
            return await harness.run(task, resume=resume)

    async def failure(self, *arguments, **keywords):
        with pytest.raises(TurnFailed) as failed:
            await self.run(*arguments, **keywords)
        return failed.value


@pytest.mark.parametrize("known", [True, False])
async def test_one_turn_of_fifty_calls_continues_through_several_windows(box, known):
    box.write("AGENTS.md", "Keep to the house rules.")
    server = Server(16_000, known)
    result = await server.run(calls=50)
    assert result.text == "done" and len(server.summaries) >= 3
    assert bool(server.overflows) != known
    for request in server.steps:
        assert [message.text for message in request.messages].count(TASK) == 1 and "house rules" in request.system
        assert "interrupted" not in "".join(message.text for message in request.messages)
    assert "NOTES" in server.summaries[-1].messages[0].text, "each summary is given the one before"
    assert len(logged(result.session_id, "tool/result")) == 50
    assert result.usage.cost == len(server.steps) + len(server.summaries)


async def test_a_resumed_session_and_the_rebuilt_requests_have_the_summary(box):
    server = Server(16_000)
    id = (await server.run(calls=16)).session_id
    await server.run("And now?", resume=id)
    texts = [message.text for message in server.steps[-1].messages]
    assert texts[1].endswith("NOTES") and texts[-1] == "And now?" and len(server.summaries) == 1
    assert "NOTES" in box.run("sessions", "show", id).stdout
    assert box.run("sessions", "show", id, "--requests").stdout.count("\n") == len(server.steps) + 1


async def test_a_summary_goes_with_the_messages_beside_it_and_no_reply_is_made_up(box, model):
    def sent():
        return [(message["role"], message["content"]) for message in model.requests[-1]["messages"][1:]]

    box.write("long.txt", "word\n" * 1000)
    too_long, long = fails(400, "This model's maximum context length is 9 tokens"), says("Lengthy. " * 600)
    found = []
    plugins = [plugin(found.append, "agent", "sessions")]
    async with Harness("base", plugins=plugins, set={"compaction.keep": 0}, **model.keywords) as harness:
        model.script(calls("read", path="long.txt"), too_long, says("NOTES"), long)
        id = (await harness.run("one")).session_id
        assert sent() == [("user", f"one\n\n{OPENING}NOTES")]

        model.script(too_long, says("MORE"), long)
        await harness.run("two", resume=id)
        assert sent() == [("user", f"{OPENING}MORE\n\ntwo")]

        model.script(says("ALL"), says("ok"))
        async with found[0].sessions.open(resume=id) as session:
            assert await found[0].agent.compact(session)
        await harness.run("three", resume=id)
        assert sent() == [("user", f"{OPENING}ALL\n\nthree")], "a finished task is not given again"


async def test_compacting_after_a_failed_turn_keeps_its_task(box, model):
    box.write("long.txt", "word\n" * 1000)
    model.script(calls("read", path="long.txt"), fails(400, "no"), says("NOTES"), says("ok"))
    found = []
    async with Harness("base", plugins=[plugin(found.append, "agent", "sessions")], **model.keywords):
        agent = found[0].agent
        async with found[0].sessions.open() as session:
            assert (await agent.run(session, [Text(TASK)])).outcome == "failed"
            assert await agent.compact(session)
            await agent.run(session, [Text("Go on.")])
    assert [each["content"] for each in model.requests[-1]["messages"][1:]] == [f"{TASK}\n\n{OPENING}NOTES\n\nGo on."]


async def test_the_servers_own_count_is_respected_where_the_estimate_is_too_low():
    server = Server(16_000, page=100, density=3)
    await server.run(calls=80)
    assert server.summaries and all(request.rough_tokens() * 3 <= 16_000 for request in server.steps)
    assert server.overflows <= len(server.summaries), "only a summary's first try may be too long"
    assert len(server.summaries) <= 3


async def test_a_window_that_is_filled_by_what_no_estimate_sees_is_compacted_and_does_not_thrash():
    server = Server(64_000, page=20, hidden=2000)  # As with reasoning that is sent back.
    assert (await server.run(calls=160)).text == "done"
    assert 2 <= len(server.summaries) <= 5 and not server.overflows


async def test_a_summary_that_is_cut_off_is_not_all_that_is_left():
    server = Server(16_000)
    server.finish = "length"
    await server.run(calls=16)
    assert "NOTES" in (notes := server.steps[-1].messages[1].text) and "Assistant calls page" in notes


async def test_a_summary_model_that_cannot_be_used_is_a_warning_at_once_and_ends_no_turn(box):
    assert "cannot write summaries" in box.run("--patch", "mock", "--set", "compaction.model=claude", "hi").stderr
    assert (await Server(16_000).run(calls=14, **{"compaction.model": "nosuch"})).text == "done"


async def test_one_result_far_larger_than_the_window_is_summarised_from_less_and_less():
    server = Server(4000, known=False, page=20_000)
    assert (await server.run(calls=2)).text == "done"
    assert 2 < server.overflows <= 4 and [message.role for message in server.steps[-1].messages] == ["user", "user"]


async def test_a_summary_that_keeps_overflowing_is_given_up():
    server = Server(400, known=False, page=49_000)
    error = await server.failure(calls=2)
    assert error.code == "CONTEXT_OVERFLOW" and server.overflows == 6


def quota():
    raise LlmError("QUOTA", "No credit.")


def filtered():
    raise LlmError("CONTENT_FILTER", "Not this.")


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("summarise", [filtered, lambda: " ", lambda: "long" * 50_000])
async def test_excerpts_stand_in_for_a_summary_that_cannot_be_written_and_keep_the_task(summarise, known, caplog):
    server = Server(16_000, known)
    id = (await server.run()).session_id
    server.summarise = summarise
    assert (await server.run("Go on.", calls=50, resume=id)).text == "done"
    asked, notes, *_ = server.steps[-1].messages
    assert asked.text == "Go on." and TASK in notes.text and "Assistant calls page" in notes.text
    assert len(logged(id, "history/replace")) >= 3 and "excerpts" in caplog.text


async def test_if_the_summarys_model_fails_the_history_is_intact_and_the_overflow_is_reported():
    server = Server(16_000)
    server.summarise = quota
    error = await server.failure(calls=50)
    id = error.result.session_id
    assert error.code == "CONTEXT_OVERFLOW" and "is too many" in error.message and not logged(id, "history/replace")
    assert len(server.summaries) == 2
    assert (await server.failure("Again.", resume=id)).code == "CONTEXT_OVERFLOW" and len(server.summaries) <= 4
    server.summarise = lambda: "NOTES"
    assert (await server.run("Go on.", resume=id)).text == "done"


async def test_a_summary_that_is_cancelled_leaves_the_history_intact():
    server = Server(16_000)
    server.summarise = lambda: turn.cancel() and "NOTES"
    slow = server.stream

    async def stream(request):
        async for chunk in slow(request):
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            yield chunk

    server.plugin = adapter(stream)
    async with server.harness(calls=50) as harness, harness.session() as chat:
        turn = asyncio.create_task(chat.run(TASK))
        await asyncio.wait([turn])
    assert (
        logged(chat.id, "turn/end")[0]["outcome"] == "aborted"
        and b"history/replace" not in log_of(chat.id).read_bytes()
    )


async def test_a_passing_failure_of_the_summary_is_retried_where_the_user_sees_it():
    server, answers = Server(16_000), [LlmError("SERVER", "Busy.", retry_after=0)]

    def summarise():
        if answers:
            raise answers.pop()
        return "NOTES"

    server.summarise = summarise
    id = (await server.run(calls=16)).session_id
    assert len(logged(id, "request/retry")) == len(logged(id, "history/replace")) == 1


async def test_a_prompt_that_alone_fills_the_window_stops_before_any_request():
    server = Server(4000)
    error = await server.failure(**{"agent-loop.system": "rule" * 4500})
    assert "the system prompt 4,5" in error.message and not server.steps


async def test_a_prompt_that_fills_most_of_the_window_leaves_the_rest_to_the_messages():
    server = Server(4000, page=10)
    assert (await server.run(calls=2, **{"agent-loop.system": "rule" * 3400})).text == "done"
    assert not server.summaries


async def test_two_compactions_that_gain_nothing_stop_and_show_what_fills_the_window():
    server = Server(16_000, page=700)
    error = await server.failure("task" * 13_000, calls=50)
    assert "the latest request 13,004" in error.message and len(server.summaries) == 2


async def test_another_model_can_write_the_summary():
    server = Server(16_000)
    await server.run(calls=16, **{"compaction.model": "own/cheap"})
    assert [request.model for request in server.summaries] == ["cheap"] and not server.summaries[0].tools


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1), st.integers(0, 12))
def test_a_cut_parts_no_call_from_its_result_and_no_event_from_itself(steps, budget):
    messages, seqs = [], []
    for seq, (results, shares_event) in enumerate(steps, 1):
        messages += [Message("assistant", []), *[Message("tool", [])] * results]
        seqs += [seqs[-1] if shares_event and seqs else seq] * (1 + results)
    cut = _find_cut(SimpleNamespace(messages=messages, seqs=seqs, asked=[]), budget, len)
    assert len(messages) - cut <= budget
    assert cut in (0, len(messages)) or (messages[cut].role != "tool" and seqs[cut] != seqs[cut - 1])


@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.integers(1, 5000)), max_size=9),
    st.integers(10, 20_000),
)
def test_a_transcript_fits_and_is_whole_if_it_can_be(lengths, limit):
    messages = [Message(role, [Text("x" * length)]) for role, length in lengths]
    whole, fitted = render_transcript(messages, 10**9), render_transcript(messages, limit)
    assert whole.count("x") == sum(length for _, length in lengths)
    assert fitted == whole if len(whole) <= limit else limit // 2 - 200 <= len(fitted) <= limit
