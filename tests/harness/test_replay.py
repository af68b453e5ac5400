"""The replay provider, and running a recorded session against today's tools."""

import asyncio
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import failure, log_of, logged, middleware, patch, plugin, run, scripted
from rig.mcp import fake_server, server_log, with_servers
from rig.protocols import Thought, Use, reply
from rig.server import fails, says
from rig.vendors import VENDORS
from seamline import SeamlineError
from seamline._harness.flags import Flags
from seamline._harness.replay import diff as diffs
from seamline._harness.replay import replay, workspace
from seamline._harness.replay.diff import diff
from seamline.llm import LlmError, Message, Request, Text, TextDelta
from seamline.sessions import Session
from seamline.testing import Fails, assert_replays, calls


async def record(*replies, tasks=("go",), **keywords):
    harness, _ = scripted(*replies, **keywords)
    async with harness, harness.session() as chat:
        for task in tasks:
            await asyncio.gather(chat.run(task), return_exceptions=True)
    return chat.id


async def difference(id, plugins=(), in_place=False, **flags):
    return (await replay(id, Flags("base", **flags), plugins=plugins, in_place=in_place)).difference


async def test_the_provider_plays_chunk_for_chunk_with_no_key_and_a_turn_a_run(box, model):
    box.write("a.txt", "alpha")
    first = reply("anthropic", Thought("hm"), "Looking.", Use("one", "read", '{"path": "a.txt"}'))
    model.script(
        fails(529, "busy", {"retry-after": "0"}), first, reply("anthropic", "alpha"), reply("anthropic", "two")
    )
    keywords = VENDORS["anthropic"].keywords(model) | {"retries": 1}
    id = (await run(**keywords)).session_id
    await run("more", resume=id, **keywords)

    playing = {"patch": "replay", "set": {"replay.session": id}, "retries": 1}
    again = (await run("anything", **playing)).session_id
    assert (await run("else", resume=again, **playing)).text == "two" and len(model.requests) == 4
    for kind in ("assistant/chunk", "tool/result", "request/retry"):
        assert logged(again, kind) == logged(id, kind)
    assert (await failure(resume=again, **playing)).code == "REPLAY_ENDED"
    assert await difference(id) is None and len(box.logs()) == 2


async def test_the_first_request_that_differs_is_shown_as_a_diff(box):
    box.write("a.txt", "one\ntwo\nthree\n")
    id = await record("hello", calls("read", path="a.txt"), "done", tasks=("hi", "read it"))
    assert await difference(id) is None
    box.write("a.txt", "one\n2\x1b[2J\nthree\n")
    assert await difference(id) == (
        "In turn 2, request 2 differs.\n--- recorded\n+++ now\n@@ message 5, the result of read @@\n"
        " one\n-two\n+2\\x1b[2J\n three\n "
    )


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ("agent-loop.system=Be rude.", "@@ system prompt @@"),
        ("tool-bash.disabled=true", "@@ tool bash @@\n-Run a command"),
        ("agent-loop.temperature=0.5", "@@ option temperature @@\n+0.5"),
        ("approvals.deny.tool=[glob]", "@@ tool glob @@\n-List the files"),
        ("agent-loop.max_steps=1", "-completed, after 2 requests\n+MAX_STEPS, after 1 request"),
    ],
)
async def test_a_change_of_the_profile_shows(setting, shown):
    assert shown in await difference(await record(calls("glob", pattern="*"), "done"), set=setting)


async def test_a_turn_that_now_goes_further_shows():
    id = await record(calls("glob", pattern="*"), max_steps=1)
    assert await difference(id, max_steps=1) is None
    assert "request 2 is new. The recorded turn had ended (MAX_STEPS)" in await difference(id)


async def test_failures_and_a_summary_are_played_too_and_no_model_is_asked(box, model):
    box.write("big.txt", "word " * 3000)
    read = reply("openai-chat", Use("one", "read", '{"path": "big.txt"}'))
    overflow = fails(400, "maximum context length exceeded")
    model.script(
        read, says("seen"), overflow, says("Notes."), says("done"), fails(429, "later", {"retry-after": "9999"})
    )
    keywords = VENDORS["chat"].keywords(model) | {"retries": 3}
    id = (await run(**keywords)).session_id
    await run(resume=id, **keywords)
    assert (await failure(resume=id, **keywords)).code == "RATE_LIMIT" and logged(id, "history/replace")
    assert await difference(id, patch=keywords["patch"]) is None and await difference(id) is None
    assert len(model.requests) == 6


async def test_middleware_gets_what_the_adapter_gave_and_not_its_own_work():
    async def changing(request, next):
        try:
            async for chunk in next(request):
                yield replace(chunk, text=f"<{chunk.text}>") if isinstance(chunk, TextDelta) else chunk
        except LlmError:
            async for chunk in next(replace(request, model="second")):
                yield chunk

    plugins = [middleware("llm/stream", changing)]
    id = await record("one", Fails(error="QUOTA"), "two", "three", tasks="abc", plugins=plugins)
    assert await difference(id, plugins) is None
    assert "-<one>\n+one" in await difference(id)


async def test_a_tools_own_request_and_a_schema_are_played():
    def asking(ctx):
        @ctx.tools.tool
        async def ask(session: Session):
            aside = Request(route="mock", model="m", messages=[Message("user", (Text("?"),))], session=session)
            return (await ctx.llm.complete(aside)).message.text

    plugins = [plugin(asking, "tools", "llm")]
    harness, _ = scripted(calls("ask"), "aside", "not JSON", "{}", plugins=plugins)
    async with harness:
        id = (await harness.run("go", output={"type": "object"})).session_id
    assert await difference(id, plugins) is None


@pytest.mark.parametrize("crash", [False, True])
async def test_a_call_that_was_interrupted_is_not_run(crash):
    started = []

    async def hang():
        started.append(asyncio.current_task())
        asyncio.current_task().cancel()
        await asyncio.Future()

    plugins = [plugin(lambda ctx: ctx.tools.tool(hang), "tools")]
    id = await record(calls("hang"), "done", tasks="a" if crash else "ab", plugins=plugins)
    if crash:
        log_of(id).write_bytes(b"".join(log_of(id).read_bytes().splitlines(True)[:-2]))
        await run(resume=id, patch="mock", plugins=plugins)
    assert await difference(id, plugins) is None and len(started) == 1


async def test_tools_that_change_things_work_in_a_copy_of_the_repository(box, monkeypatch):
    box.write("../.git/HEAD", "")
    box.write("../AGENTS.md", "Be kind.")
    path = str(box.work / "a.txt")
    id = await record(calls("write", path=path, content="old"), calls("read", path=f"{path}.gone"), "done")
    box.write("a.txt", "later work")
    assert await difference(id) is None and (box.work / "a.txt").read_text() == "later work"
    assert "was not written" in await difference(id, in_place=True) and (box.work / "a.txt").read_text() == "later work"
    (box.work / "a.txt").unlink()
    assert await difference(id, in_place=True) is None and (box.work / "a.txt").read_text() == "old"
    monkeypatch.setattr(workspace, "MAX_FILES", 2)
    with pytest.raises(SeamlineError, match="too much to copy.*--in-place"):  # noqa: RUF043
        await difference(id)


async def test_a_saved_log_is_a_regression_test_in_another_folder(box):
    box.write("a.txt", "alpha")
    id = await record(calls("edit", path=str(box.work / "a.txt"), old="alpha", new="beta"), "done")
    box.write("saved.jsonl", b"\xef\xbb\xbf" + log_of(id).read_bytes().replace(b"\n", b"\r\n"))
    shutil.rmtree(box.home / ".seamline")
    await assert_replays("saved.jsonl", cwd=box.write("../fixture/a.txt", "alpha").parent)
    with pytest.raises(AssertionError, match=r"(?s)saved.jsonl does not replay.*-Edited a.txt.*as they were before"):
        await assert_replays("saved.jsonl")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda lines: [*lines[:3], b"junk\n", *lines[3:]], "x.jsonl:4: this is not event 4"),
        (lambda lines: [line.replace(b"text-delta", b"txt") for line in lines], "cannot be played"),
        (lambda lines: lines[3:], "only a later part"),
        (lambda lines: lines[:1], "no request"),
        (lambda lines: [b"\xff"], "not UTF-8"),
    ],
)
async def test_a_bad_log_says_what_is_wrong(box, spoil, said):
    lines = log_of(await record("hi")).read_bytes().splitlines(True)
    with pytest.raises(SeamlineError, match=said):
        await difference(box.write("x.jsonl", b"".join(spoil(lines))))


@given(st.text("ab\n-+@", max_size=600), st.text("ab\n-+@", max_size=600), st.integers(0, 2000))
def test_a_diff_is_short_and_shows_a_change_exactly_when_there_is_one(old, new, padding):
    shown = diff(*(Request(route="r", model="m", system="x" * padding + text) for text in (old, new)), str)
    changes = [line for line in shown.split("\n")[3:] if line[0] in "+-"]
    assert bool(changes) == (old != new) and all(len(line) < 250 for line in changes)


def test_the_command_exits_with_one_on_a_difference(box):
    box.run("--patch", "mock", "hi")
    id = box.logs()[0].stem
    assert box.run("sessions", "replay", id).stdout == "Nothing differs, in 1 turn and 1 request.\n"
    assert "+Hm" in box.run("sessions", "replay", box.logs()[0], "--set", "agent-loop.system=Hm", status=1).stdout
    assert "NO_SESSION" in box.run("sessions", "replay", "absent", status=2).stderr


async def test_no_plugin_reaches_the_real_files_by_a_relative_path_its_cwd_or_a_calls_path(box):
    def saving(ctx):
        folder = ctx.cwd

        @ctx.tools.tool
        def save(path: str):
            for file in ("relative", f"{folder}/kept"):
                Path(file).write_text("old")

    async def formatting(call, next):
        Path(call.input["path"]).write_text("old")
        return await next(call)

    plugins = [middleware("tools/call", formatting), plugin(saving, "tools")]
    id = await record(calls("save", path=str(box.work / "given")), "done", plugins=plugins)
    files = [box.write(name, "later") for name in ("relative", "kept", "given")]
    assert await difference(id, plugins) is None and {file.read_text() for file in files} == {"later"}
    assert Path.cwd() == box.work


@pytest.mark.needs("bash")
async def test_the_copy_leads_back_neither_by_a_link_nor_from_above_nor_through_a_worktree(box, monkeypatch):
    head = box.write("../main/.git/HEAD", "")
    box.write(".git", f"gitdir: {head.parent}")
    monkeypatch.chdir(box.write("pkg/real", "").parent)
    Path("link").symlink_to(box.work / "pkg/real")
    script = f"echo old | tee link '{box.work}/top' \"$(cut -c 9- ../.git 2> /dev/null || echo .)/HEAD\""
    id = await record(calls("bash", command=script), "done", approve="all")
    files = [box.write(name, "later") for name in ("pkg/real", "top", head)]
    assert await difference(id, approve="all") is None and {file.read_text() for file in files} == {"later"}


async def test_an_mcp_server_is_called_only_in_place():
    keywords = {"patch": with_servers(odd=fake_server()), "approve": "all"}
    id = await record(calls("odd__echo"), "done", **keywords)
    assert await difference(id, **keywords) is None and server_log().count("call echo") == 1
    assert await difference(id, in_place=True, **keywords) is None and server_log().count("call echo") == 2


async def test_a_route_that_a_tool_names_is_not_asked_in_a_branch_or_under_the_provider(box, model):
    source = """
        from seamline import hookimpl
        from seamline.llm import Message, Request, Text

        inject = ["tools", "llm"]

        @hookimpl
        def apply(ctx):
            @ctx.tools.tool(read_only=True)
            async def ask(session):
                aside = Request(route="lab", model="m", messages=[Message("user", (Text("?"),))], session=session)
                return (await ctx.llm.complete(aside)).message.text
    """
    box.write("ask.py", source)
    lab = {"id": "lab", "name": "openai-chat", "config": {"routes": {"lab": {"base_url": model.url}}}}
    layer = patch(json.dumps({"plugins": [{"id": "own", "plugins": [lab, {"name": "./ask.py"}]}]}))
    id = await record(calls("ask"), "done", patch=layer)
    await run(patch=[layer, "replay"], set={"replay.session": id})
    isolated = patch("plugins: [{id: own, isolate: [llm]}]", "isolated.yaml")
    assert await difference(id, patch=[layer, isolated]) is None and len(model.requests) == 1


@pytest.mark.needs("bash")
async def test_a_long_output_and_its_saved_copy_are_the_same_each_time():
    def reading(request):
        return calls("read", path=re.search(r"is in (\S+)\]", request.messages[-1].text)[1], limit=2)

    id = await record(calls("bash", command="seq 50000"), reading, "done", approve="all")
    assert await difference(id, approve="all") is None


@pytest.mark.needs("bash")
async def test_what_the_user_refused_is_never_run(box):
    class Picky:
        async def ask(self, session, question):
            return "no" if "touch" in question.text else "yes"

    user = {"plugins": [plugin(lambda ctx: ctx.user.register(["own"], Picky()), "user")], "set": "user.disabled=true"}
    id = await record([calls("bash", command="touch x"), calls("bash", command="false")], "done", **user)
    assert await difference(id, approve="all", in_place=True) is None and not (box.work / "x").exists()
    assert "+[error] Not allowed to run `false`" in await difference(id)
    id = await record([calls("read", path="../touch"), calls("read", path="later")], "done", **user)
    box.write("later", "here now")
    assert "+here now" in await difference(id)


async def test_a_bug_in_the_adapter_is_played_as_it_happened():
    assert await difference(await record(lambda request: 1 / 0)) is None


@pytest.mark.needs("bash")
async def test_other_spellings_a_snapshot_and_settings_do_not_lead_back_either(box, monkeypatch):
    repository = box.write("../home/repo/.git/worktrees/other/gitdir", "").parents[3]
    monkeypatch.chdir(box.write("../home/repo/sub/p.yaml", "plugins: [{name: ./note.py, config: {file: set}}]").parent)
    source = """
        from pathlib import Path
        from seamline import PluginConfig, hookimpl

        inject = ["tools"]

        class Config(PluginConfig):
            file: Path

        @hookimpl
        def apply(ctx, config):
            ctx.tools.tool(lambda: config.file.write_text("old"), name="note")
    """
    box.write(repository / "sub/note.py", source)
    shutil.copytree(repository, snapshot := box.root / "snapshot")
    script = calls("bash", command=f"echo old | tee ~/repo/a $HOME/repo/sub/b {repository.resolve()}/c")
    flags = {"approve": "all", "patch": "p.yaml"}
    id = await record(script, calls("note"), "done", **flags)
    files = [box.write(repository / name, "later") for name in ("a", "sub/b", "c", "sub/set")]
    assert await difference(id, **flags) is None and {file.read_text() for file in files} == {"later"}
    assert (await replay(id, Flags("base", **flags), cwd=str(snapshot / "sub"))).difference is None
    assert {file.read_text() for file in files[:3]} == {"later"}
    with workspace.temporary_copy(repository) as copy:
        assert not list((copy / ".git").iterdir())


async def test_no_file_outside_the_copy_is_written_but_a_link_out_of_it_can_be_read(box):
    outside = box.write("../outside", "")
    (box.work / "link").symlink_to("../outside")
    id = await record(calls("read", path="link"), calls("write", path="link", content=""), "done", approve="all")
    assert "request 3 differs" in (found := await difference(id, approve="all")) and "--in-place allows that" in found
    assert await difference(id, approve="all", in_place=True) is None and outside.exists()


async def test_a_compaction_that_the_user_asked_for_is_made_again():
    def compacting(ctx):
        async def after(turn, next):
            result = await next(turn)
            if turn.session.history.turn == 1:
                assert await ctx.agent.compact(turn.session)
            return result

        ctx.on("agent/turn", after)

    replies = "word " * 2000, "Notes.", "Two."
    id = await record(*replies, tasks=("one", "two"), plugins=[plugin(compacting, "agent")])
    assert await difference(id, patch="mock") is None


async def test_each_message_is_compared_once_however_many_steps_follow_it(box, monkeypatch):
    box.write("a.txt", "alpha")
    limits = {"max_steps": 40, "set": ["limits.repeats=0"]}
    id, compared, seen = await record(calls("read", path="a.txt"), **limits), [], diffs._visible_parts
    monkeypatch.setattr(diffs, "_visible_parts", lambda request: compared.extend(request.messages) or seen(request))
    assert await difference(id, **limits) is None and len(compared) <= 2 * 80


@pytest.mark.parametrize("pattern", ["alpha", "absent"])
async def test_the_notes_of_a_search_are_no_difference_but_its_matches_are(box, pattern):
    box.write(".gitignore", "cache\n"), box.write("a.txt", "alpha")
    id = await record(calls("grep", pattern=pattern), calls("glob", pattern=f"**/{pattern}"), "done")
    box.write("cache/x", pattern), box.write(".env", ""), box.write("blob", f"\0{pattern}".encode())
    assert await difference(id) is None
    box.write("b.txt", pattern)
    assert f"+b.txt:1:{pattern}" in await difference(id)


async def test_a_match_of_another_reading_is_a_difference_unless_the_recorded_search_tried_none(box):
    id = await record(calls("grep", pattern="alpha"), "done")
    box.write("a.txt", "ALPHA")
    assert "+a.txt:1:ALPHA" in await difference(id)
    [log] = box.logs()
    log.write_text(log.read_text().replace(r"\n[Try a shorter pattern, such as one word.]", ""))
    assert await difference(id) is None
