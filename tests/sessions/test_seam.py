import asyncio
import json
import os
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import log_of, logged, middleware, plugin, run, scripted
from rig.box import parse_lines
from seamline import SeamlineError
from seamline.agent import TurnFailed
from seamline.llm import Message, Text
from seamline.testing import Fails, calls
from seamline_plugins.sessions.jsonl import JsonlStore

texts = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\u2028\x85\n\r"), min_size=1, max_size=8)
tool_calls = st.builds(calls, st.sampled_from(["glob", "absent"]), pattern=texts)
replies = st.one_of(
    texts,
    st.lists(texts | tool_calls, min_size=1, max_size=3),
    st.tuples(texts, st.builds(Fails, error=st.sampled_from(["SERVER", "AUTH"]))),
)
turns = st.tuples(texts.filter(str.strip), st.sampled_from(["resume", "fork"]), st.sampled_from(["mock/a", "mock/b"]))
meddling = st.lists(st.sampled_from(["none", "system", "tools", "drop", "add", "compact"]), min_size=1, max_size=4)


def visible(request):
    messages = [message.as_json() for message in request.messages]
    return request.route, request.model, request.system, list(request.tools), request.options, messages


def random_middleware(plan):
    async def stream(request, next):
        changes = {
            "system": {"system": f"step {len(request.messages)}"},
            "tools": {"tools": request.tools[:1]},
            "drop": {"messages": request.messages[-2:]},
            "add": {"messages": [*request.messages, Message("user", [Text("a reminder")])]},
        }
        async for chunk in next(replace(request, **changes.get(plan[len(request.messages) % len(plan)], {}))):
            yield chunk

    async def step(step, next):
        seqs = step.session.history.seqs
        if plan[step.number % len(plan)] == "compact" and len(seqs) > 2:
            summary = [Message("user", [Text("a summary")]).as_json()]
            step.session.append("history/replace", {"start": seqs[0], "end": seqs[-2], "messages": summary})
        return await next(step)

    return [middleware("llm/stream", stream), middleware("agent/step", step)]


@settings(max_examples=50)
@given(st.lists(replies, min_size=1, max_size=6), st.lists(turns, min_size=1, max_size=3), meddling)
def test_every_request_is_rebuilt_from_the_log_as_it_was_sent(script, conversation, plan):
    async def check():
        seams = []
        reader = plugin(lambda ctx: seams.append(ctx.sessions), "sessions")
        harness, model = scripted(*script, plugins=[reader, *random_middleware(plan)], max_steps=4, retries=1)
        id = None
        async with harness:
            for task, how, name in conversation:
                try:
                    id = (await harness.run(task, model=name, **{how: id})).session_id
                except TurnFailed as failed:
                    id = failed.result.session_id
            assert [visible(each) async for each in seams[0].requests(id)] == list(map(visible, model.requests))

    asyncio.run(check())


async def session(*replies, **keywords):
    harness, _ = scripted(*replies, "done", **keywords)
    async with harness:
        return (await harness.run("the first task")).session_id


async def history_after(id, how="resume", **keywords):
    """The texts that the model is shown when the session continues."""
    harness, model = scripted("again", **keywords)
    async with harness:
        await harness.run("more", **{how: id})
    return [message.text for message in model.requests[0].messages]


async def test_show_prints_the_conversation_its_events_and_its_requests(box):
    box.write("a.txt", "\x1b[2Jalpha")
    harness, model = scripted(calls("read", path="a.txt"), "It says alpha.")
    async with harness:
        id = (await harness.run("Read it")).session_id
    transcript = box.run("sessions", "show", id).stdout
    assert '> Read it\n\n→ read {"path": "a.txt"}\n  ← \\x1b[2Jalpha\nIt says alpha.\n' in transcript
    assert box.run("sessions", "show", id, "--json").stdout == log_of(id).read_text()
    rebuilt = parse_lines(box.run("sessions", "show", id, "--requests").stdout)
    assert [(each["system"], each["messages"]) for each in rebuilt] == [
        (request.system, [message.as_json() for message in request.messages]) for request in model.requests
    ]


async def test_a_header_is_logged_only_when_it_changes():
    id = await session(calls("glob", pattern="*"), calls("glob", pattern="**"))
    assert (len(logged(id, "request/header")), len(logged(id, "request/sent"))) == (1, 3)


async def test_a_fork_shares_the_past_and_leaves_the_original_alone():
    id = await session()
    before = log_of(id).read_bytes()
    assert await history_after(id, "fork") == ["the first task", "done", "more"]
    assert log_of(id).read_bytes() == before


async def test_a_resumed_session_keeps_its_model_unless_one_is_given():
    id = (await run(patch="mock", model="mock/first")).session_id
    await run(patch="mock", resume=id, set="agent-loop.keep_session_model=null")
    await run(patch="mock", resume=id, model="mock/second")
    assert [data["model"] for data in logged(id, "assistant/message")] == ["first", "first", "second"]


async def test_odd_characters_save_reload_and_send():
    id = await session("a\u2028b\x85c\ud800d")
    assert (await history_after(id))[1] == "a\u2028b\x85c\ufffdd"


async def test_events_of_a_plugin_that_is_gone_are_kept_and_skipped():
    recalled = []

    async def append_note(step, next):
        recalled.append(list(step.session.history.recall("notes/added")))
        step.session.append("notes/added", {"n": len(recalled)})
        return await next(step)

    id = await session(plugins=[middleware("agent/step", append_note)])
    assert await history_after(id) == ["the first task", "done", "more"]
    await history_after(id, plugins=[middleware("agent/step", append_note)])
    assert recalled == [[], [{"n": 1}]]


async def test_a_session_resumes_wherever_its_log_was_cut(box):
    id = await session([calls("write", path="a", content="x"), calls("glob", pattern="*")])
    whole = log_of(id).read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == 10]
    for cut in sorted({0, *ends, *(end - 5 for end in ends[::3])}):
        (box.work / "a").unlink(missing_ok=True)
        log_of(id).write_bytes(whole[:cut])
        assert (await history_after(id))[-1] == "more"
        events = parse_lines(log_of(id).read_text())
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert len(logged(id, "turn/start")) == len(logged(id, "turn/end"))
        assert not (box.work / "a").exists()
    assert whole[ends[2] + 1 : ends[3] - 5] in log_of(id).with_suffix(".torn").read_bytes()


@pytest.mark.parametrize(
    "damage", [b"garbage\n", b"", b"\0\0\0\n", b'{"seq":3,"time":1,"type":"user/message","data":{}}\n']
)
async def test_damage_is_named_and_repaired_into_a_copy(box, damage):
    id = await session()
    lines = log_of(id).read_bytes().splitlines(keepends=True)
    log_of(id).write_bytes(damaged := b"".join([*lines[:2], damage, *lines[3:]]))
    with pytest.raises(SeamlineError, match=rf"SESSION_DAMAGED: .*(jsonl:|event )3: .*sessions repair {id}"):
        await history_after(id)
    copy = box.run("sessions", "repair", id).stdout.split()[-1]
    assert await history_after(copy) == ["done", "more"]
    assert log_of(id).read_bytes() == damaged


async def test_a_log_of_a_later_format_is_refused():
    id = await session()
    log_of(id).write_text(log_of(id).read_text().replace('"format":1', '"format":2'))
    with pytest.raises(SeamlineError, match="Upgrade Seamline"):
        await history_after(id)


async def test_a_second_writer_is_told_who_holds_the_session_and_can_fork():
    seams = []
    harness, _ = scripted("hi", plugins=[plugin(lambda ctx: seams.append(ctx.sessions), "sessions")])
    id = await session()
    async with harness, seams[0].open(resume=id):
        with pytest.raises(SeamlineError, match=f"process {os.getpid()} has .* --fork {id}"):
            await harness.run("me too", resume=id)
        assert (await harness.run("me too", fork=id)).session_id != id


async def test_sessions_of_a_renamed_folder_are_listed_searched_and_resumed(box):
    old = box.write("old/a.txt", "alpha").parent
    id = await session(cwd=old)
    await session()
    os.utime(log_of(id), (0, 0))
    new = shutil.move(old, box.work / "new")
    assert box.run("sessions", "list").stdout.splitlines()[1].startswith(id)
    assert json.loads(box.run("sessions", "list", "/OLD", "--json").stdout)["id"] == id
    await history_after(id, cwd=new)
    assert json.loads(box.run("sessions", "list", "/new", "--json").stdout)["id"] == id


@pytest.mark.parametrize("flags", [("--continue",), ("--resume", "../config"), ("--fork", "absent")])
def test_a_session_that_is_not_there_is_a_usage_error(box, flags):
    assert "seamline sessions list" in box.run("--patch", "mock", *flags, "hi", status=2).stderr
    assert not box.logs()


async def test_a_home_that_cannot_hold_a_log_says_so(box, monkeypatch):
    monkeypatch.setenv("SEAMLINE_HOME", str(box.write("a-file", "")))
    with pytest.raises(SeamlineError, match=r"STORAGE.*SEAMLINE_HOME"):
        await session()


async def test_a_reader_does_not_take_a_line_that_is_being_written_for_damage():
    id = await session()
    whole = log_of(id).read_bytes()
    log_of(id).write_bytes(whole[:-1])
    events = []
    async for event in JsonlStore(log_of(id).parent).read(id):
        events.append(event)
        if len(events) == whole.count(b"\n"):
            log_of(id).write_bytes(whole + b"garbage\n")
    assert events[-1].type == "turn/end"
