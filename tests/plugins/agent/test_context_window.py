"""The rows `context-window`, `truncation-check` and `compaction` together, on a server that acts like Ollama."""

import json
import re
from dataclasses import replace

import pytest

from rig import local_servers
from rig.agent import failure, logged, middleware, plugin, run
from rig.server import calls, chat, parallel_calls, says
from seamline import Harness
from seamline.llm import Finish, Image, Text, ToolCallDelta, ToolResult
from seamline_plugins.agent import compaction
from seamline_plugins.agent.context_window.fit import shorten

TASK = "Find the heron."
STATED = "openai-chat.routes.adhoc.models.test-model.context_window"


def count(value):
    """Count tokens as a small tokenizer does: one for each digit, and one for four other characters."""
    text = json.dumps(value)
    digits = len(re.findall(r"\d", text))
    return digits + (len(text) - digits) // 4


def counted(reply, prompt, output=5):
    body = reply["body"].replace('"prompt_tokens": 10', f'"prompt_tokens": {prompt}')
    return reply | {"body": body.replace('"completion_tokens": 5', f'"completion_tokens": {output}')}


class Ollama:
    """Loads its model for the first request. Drops the oldest messages of a long prompt, and then cuts the text."""

    def __init__(self, model, *replies, window=4096, tells=True):
        self.model, self.replies, self.window, self.tells = model, list(replies), window, tells
        self.cuts, self.summaries, self.reply_to_cut = 0, 0, says("What was the question?")
        model.pages = local_servers.ollama(None) if tells else {}
        model.script(self.answer)

    def answer(self, request):
        if self.tells:
            self.model.pages = local_servers.ollama(self.window)
        system, *messages = request["messages"]
        if (tokens := count([request.get("tools"), system, messages])) > self.window:
            self.cuts += 1
            while (tokens := count([request.get("tools"), system, messages])) > self.window and messages[1:]:
                del messages[0]
            return counted(self.reply_to_cut, min(tokens, self.window))
        if not request.get("tools"):
            self.summaries += 1
            return counted(says("The pages were read."), tokens)
        return counted(self.replies.pop(0) if self.replies else says("done"), tokens)


def page(word, times, id="call_1"):
    return calls("page", id=id, word=word, times=times)


def _paging(ctx):
    @ctx.tools.tool(read_only=True)
    def page(word: str, times: int):
        return f"first {word * times} last"


PAGING = plugin(_paging, "tools")


async def go(model, task=TASK, **keywords):
    return await run(task, plugins=[PAGING, *keywords.pop("plugins", ())], **model.keywords, **keywords)


def windows(result):
    return [(each["source"], each["tokens"]) for each in logged(result.session_id, "model/window")]


async def test_the_window_is_learnt_once_the_model_is_loaded_and_before_the_first_tool_runs(model):
    Ollama(model, page("word ", 20_000), window=16_384)
    result = await go(model)
    assert windows(result) == [("default", 4096), ("server", 16_384)]
    assert logged(result.session_id, "model/window")[-1] == {
        "format": 1,
        "model": "adhoc/test-model",
        "tokens": 16_384,
        "source": "server",
        "result_characters": 12_288,
    }
    assert 12_000 < len(shown := model.tool_result()) < 12_500
    assert re.fullmatch(r"(?s)first .*Characters 9,217 to 96,939 of 100,011 were left out.* last", shown)


async def test_a_reply_that_middleware_makes_neither_loads_the_model_nor_resets_the_count(model):
    async def own_reply(request, next):
        yield ToolCallDelta("", "page", f'{{"word": "own", "times": {len(request.messages)}}}')
        yield Finish("stop")

    async def step(step, next):
        counts.append(step.session.history.measured[1])
        template = replace(step.template, middleware=own_reply if step.number in (1, 3) else None)
        return await next(replace(step, template=template))

    counts = []
    Ollama(model, page("word ", 1), window=16_384)
    assert windows(await go(model, plugins=[middleware("agent/step", step)]))[-1] == ("server", 16_384)
    assert counts[3] == counts[2] > 0


async def test_a_cut_that_leaves_only_a_short_last_message_is_noticed(model):
    model.pages = local_servers.ollama(4096)
    model.script(page("1234567 ", 380), counted(says("What was the question?"), 60), says("Notes."), says("done"))
    assert (await go(model, set={"compaction.threshold": 1})).text == "done"


async def test_ollamas_default_is_no_reason_to_refuse_or_compact_a_prompt(model):
    server = Ollama(model, window=32_768)
    assert (await go(model, set={"agent-loop.system": "rule " * 5000})).text == "done" and not server.summaries


@pytest.mark.parametrize(("stated", "expected"), [(8192, [("catalog", 8192)]), (200_000, [])])
async def test_a_stated_window_needs_no_probe_and_is_logged_if_it_is_small(model, stated, expected):
    assert windows(await go(model, set={STATED: stated})) == expected and not model.probes


async def test_a_small_window_ends_with_its_model(model):
    id = (await go(model, set={STATED: 4096})).session_id
    model.script(page("word ", 20_000), says("done"))
    await run(resume=id, plugins=[PAGING], base_url=model.url, model="larger")
    assert len(model.tool_result()) > 100_000


async def test_a_server_that_was_restarted_with_a_larger_window_is_followed_from_the_next_turn(model):
    model.pages = local_servers.vllm(4096)
    async with Harness("base", **model.keywords) as harness, harness.session() as session:
        await session.run("one")
        await session.run("two")
        model.pages = local_servers.vllm(8192)
        assert windows(await session.run("three")) == [("server", 4096), ("server", 8192)]


async def test_the_calls_of_one_reply_share_the_room(model):
    server = Ollama(model, parallel_calls(*[("page", {"word": "word ", "times": 5000})] * 3))
    assert (await go(model)).text == "done" and not server.cuts and not server.summaries
    assert [each["role"] for each in model.requests[-1]["messages"]].count("tool") == 3


def test_shortening_keeps_images_and_errors_and_leaves_a_fitting_result_alone():
    image = Image("image/png", "AAAA")
    result = ToolResult("c", (Text("a" * 900), image, Text("z" * 900)), is_error=True)
    assert shorten(result, 1800) is result
    short = shorten(result, 100)
    assert short.is_error and image in short.content and re.fullmatch(r"a{75}\n\[.*\]\nz{25}", short.content[0].text)


async def test_a_task_that_fits_the_default_window_is_not_compacted(model):
    server = Ollama(model, *(page("some words\n", 100 + n, f"c{n}") for n in range(5)))
    await go(model)
    assert count(model.requests[-1]) > 2500 and not server.summaries


@pytest.mark.parametrize("word", ["word ", "31415926 "])
async def test_a_long_task_is_never_cut_in_the_default_window(model, word):
    server = Ollama(model, *(page(word, 5000 + n, f"c{n}") for n in range(8)))
    assert (await go(model)).text == "done" and server.summaries and not server.cuts
    steps = [request["messages"] for request in model.requests if request.get("tools")]
    assert all(TASK in json.dumps(messages) for messages in steps)
    assert word != "word " or all(messages[-1]["role"] == "tool" for messages in steps[1:]), "it sees each result"


CUTS = {
    "in its text": ([page("word ", 6000)], {"context-window.disabled": True}, True),
    "by a server that tells nothing": ([page("word ", 6000)], {}, False),
    "below a wrong setting": ([page("word ", 6000)], {STATED: 100_000}, True),
    "message by message": ([page("word ", 500 + n, f"c{n}") for n in range(9)], {}, False),
}


@pytest.mark.parametrize(("replies", "settings", "tells"), CUTS.values(), ids=CUTS)
async def test_a_cut_prompt_is_reported_compacted_and_asked_again(model, caplog, replies, settings, tells):
    server = Ollama(model, *replies, tells=tells)
    result = await go(model, set=settings)
    assert result.text == "done" and server.cuts and server.summaries
    assert "the server cut the prompt" in caplog.text and 3000 < windows(result)[-1][1] <= 4096
    assert TASK in (last := json.dumps(model.requests[-1])) and "What was the question" not in last


async def test_the_calls_in_a_reply_to_a_cut_prompt_do_not_run(box, model):
    server = Ollama(model, page("word ", 6000), tells=False)
    server.reply_to_cut = calls("write", id="c2", path="guess.txt", content="wrong")
    assert (await go(model, approve="all")).text == "done" and server.cuts == 1
    assert not (box.work / "guess.txt").exists()


@pytest.mark.parametrize("settings", [{}, {"compaction.disabled": True}])
async def test_a_task_that_is_too_long_fails_and_the_session_goes_on(model, settings):
    Ollama(model)
    error = await failure("word " * 6000, set=settings, **model.keywords)
    assert error.code == "CONTEXT_OVERFLOW" and "cut the prompt to 4,096" in error.message and not error.result.text
    assert (await go(model, resume=error.result.session_id)).text == "done"


def fresh_only(requests):
    return count(requests[-1]) - (count(requests[-2]) if requests[1:] else 0)


HONEST = {
    "cached tokens left out": ("word ", fresh_only),
    "many characters in a token": (" " * 16, lambda requests: 1500 + 150 * len(requests)),
    "a placeholder": ("word ", lambda requests: 1),
}


@pytest.mark.parametrize(("word", "prompt"), HONEST.values(), ids=HONEST)
async def test_a_low_count_with_another_cause_is_no_cut(model, word, prompt):
    def answer(request):
        reply = page(word, 2000 + len(model.requests), f"c{len(model.requests)}")
        return counted(reply if len(model.requests) < 5 else says("done"), prompt(model.requests))

    model.script(answer)
    result = await go(model)
    assert result.text == "done" and not windows(result)


async def test_messages_that_middleware_leaves_out_are_no_cut(model):
    def only_the_task(request, next):
        return next(replace(request, messages=request.messages[:1]))

    Ollama(model, page("word ", 6000), tells=False)
    assert not windows(await go(model, plugins=[middleware("llm/stream", only_the_task)]))


async def test_a_reply_that_a_full_window_cuts_off_is_asked_again_after_a_summary(model):
    cut = counted(chat({"content": "The total is"}, "length"), 6000, 2192)
    model.script(page("word ", 1000), page("term ", 1000, "c2"), cut, says("Notes."), says("done"))
    assert (await go(model, set={STATED: 8192})).text == "done"
    assert "Notes." in (last := json.dumps(model.requests[-1])) and "The total is" not in last


async def test_a_summary_does_not_get_the_middleware_of_the_steps_request(model):
    def note(request, next):
        seen.append(request.is_step)
        return next(request)

    async def step(step, next):
        return await next(replace(step, template=replace(step.template, middleware=note)))

    def compact_inside(ctx):
        ctx.on("agent/step", compaction.Compaction(ctx.llm, compaction.Config()))

    seen, server = [], Ollama(model, *(page("word ", 5000 + n, f"c{n}") for n in range(4)))
    rows = [PAGING, middleware("agent/step", step), plugin(compact_inside, "agent", "llm")]
    await run(TASK, plugins=rows, set={"compaction.disabled": True}, **model.keywords)
    assert server.summaries and seen == [True] * 5


async def test_a_reply_that_reaches_its_own_limit_is_not_compacted(model):
    model.script(counted(chat({"content": "The total is"}, "length"), 8000, 100))
    assert (await failure(set={STATED: 8192, "agent-loop.max_tokens": 100}, **model.keywords)).code == "MAX_TOKENS"


def test_a_reply_that_outgrows_the_window_runs_no_call_and_is_asked_again(box, model):
    box.write("ledger.txt", "entry of a ledger\n" * 150)
    model.pages = local_servers.ollama(4096)
    guess = counted(calls("write", id="c2", path="guess.txt", content="wrong"), 2000, 3000)
    model.script(calls("read", path="ledger.txt"), guess, says("Notes."), says("done"))
    ran = box.run(*model.flags, TASK)
    assert ran.stdout == "done\n" and "outgrew the context window of 4,096" in ran.stderr
    assert not (box.work / "guess.txt").exists()
    box.run("sessions", "replay", box.logs()[0].stem)


async def test_an_answer_that_outgrows_the_window_is_no_success(model):
    model.pages = local_servers.ollama(4096)
    model.script(counted(says("What was the question?"), 1500, 3000))
    error = await failure(TASK, **model.keywords)
    assert error.code == "CONTEXT_OVERFLOW" and "outgrew" in error.message and not error.result.text


@pytest.mark.parametrize("tells", [True, False])
def test_a_replay_follows_the_log_and_asks_no_server(box, model, tells):
    box.write("ledger.txt", "".join(f"entry {number} of a long ledger\n" for number in range(1900)))
    reads = (calls("read", id=f"c{n}", path="ledger.txt", offset=1 + 200 * n) for n in range(4))
    server = Ollama(model, *reads, window=6000, tells=tells)
    box.run(*model.flags, TASK)
    server.window, server.replies = 8192, [calls("read", path="ledger.txt")]
    model.pages = local_servers.ollama(8192) if tells else {}
    box.run(*model.flags, "--continue", "Again.")
    assert server.summaries and bool(server.cuts) != tells
    model.pages, model.probes = local_servers.ollama(2048), []
    box.run("sessions", "replay", box.logs()[0].stem, *model.flags)
    box.run("sessions", "replay", box.logs()[0].stem)
    assert not model.probes
