"""Checkpoints, and undoing a turn with them."""

import os
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import log_of, logged, middleware, patch, plugin, scripted, use
from rig.sshd import PROGRAMS, Sshd
from rig.terminal import Terminal
from seamline import SeamlineError, seamline_home
from seamline.checkpoints import copies, plan_undo
from seamline.cli import undo as command
from seamline.diffs import MOST_LINES, diff
from seamline.kernel.compose import compose
from seamline.kernel.flags import Flags
from seamline.replay import replay
from seamline.seams import SEAMS
from seamline.sessions import Session
from seamline.testing import calls
from seamline.text import inert

# Another machine, as far as undo can tell: these files, under another route and name.
FAR = """
from seamline import PluginConfig, hookimpl
from contextlib import asynccontextmanager
from seamline_plugins.fs.local import Local

inject = ["fs"]

class Config(PluginConfig):
    host: str = "one"

@hookimpl
def apply(ctx, config):
    class Far(Local):
        is_local = False
        is_started = False

        async def read(self, session, path, start, size):
            assert self.is_started
            return config.host.encode() if path == "/etc/hostname" else await super().read(session, path, start, size)

    @ctx.lifespan
    @asynccontextmanager
    async def connected():
        far.is_started = True
        yield

    ctx.fs.register(["far"], far := Far())
"""


def write(path, content):
    return calls("write", path=path, content=content)


def edit(path, old, new):
    return calls("edit", path=path, old=old, new=new)


async def record(*turns, patch=("checkpoints",), **keywords):
    """A session with a turn for each list of calls."""
    harness, _ = scripted(*(reply for turn in turns for reply in (*turn, "done")), patch=patch, **keywords)
    async with harness, harness.session() as chat:
        for number in range(len(turns)):
            await chat.run(f"task {number + 1}")
    return chat.id


async def undo(id, turn=None, *, yes=True, status=0, plugins=(), **flags):
    """What the command prints."""
    with open(seamline_home() / "printed", "w+", encoding="utf-8") as out:
        ended = await command.undo(compose(Flags("base", **flags), SEAMS, plugins), id, turn, yes, out)
        out.seek(0)
        printed = out.read()
    assert ended == status, printed
    return printed


def text(path):
    return Path(path).read_text()


def with_tool(function, **keywords):
    return [plugin(lambda ctx: ctx.tools.tool(function, **keywords), "tools")]


def append(path: str, more: str) -> None:
    """Changes a file as a command would, past `fs`."""
    Path(path).write_text(text(path) + more)


def crash_after(id, kind, count=1):
    lines = log_of(id).read_bytes().splitlines(keepends=True)
    last = [at for at, line in enumerate(lines) if f'"type":"{kind}"'.encode() in line][count - 1]
    log_of(id).write_bytes(b"".join(lines[: last + 1]))


def kept():
    return {path.read_bytes(): path for path in (seamline_home() / "checkpoints").iterdir()}


async def test_a_preview_changes_nothing_and_undo_goes_back_a_turn_at_a_time(box):
    box.write("a.txt", "one\n")
    id = await record([edit("a.txt", "one", "two")], [], [edit("a.txt", "two", "three"), edit("a.txt", "three", "4")])
    log = log_of(id).read_bytes()

    preview = await undo(id, yes=False, status=1)
    assert "Turn 3: task 3\n\nRestore a.txt\n@@ line 1\n-4\n+two\n" in preview and "--turn 3 --yes" in preview
    assert "cannot be undone" not in preview
    assert text("a.txt") == "4\n" and log_of(id).read_bytes() == log

    await undo(id)
    assert text("a.txt") == "two\n"
    await undo(id)
    assert text("a.txt") == "one\n"
    box.write("a.txt", "two\n")  # The user's own work now, though the turn once wrote the same.
    assert await undo(id, status=1) == "Nothing is left to undo.\n"


async def test_undo_keeps_what_it_writes_over_in_private_and_the_log_has_no_contents(box):
    box.write(".env", "KEY=old-secret")
    id = await record([write(".env", "KEY=new")], approve="all")
    printed = await undo(id)
    assert text(".env") == "KEY=old-secret" and str(kept()[b"KEY=new"]) in printed
    assert "old-secret" not in printed + log_of(id).read_text()
    assert {stat.S_IMODE(path.stat().st_mode) for path in kept().values()} == {0o600}


async def test_new_files_go_with_the_folders_that_they_brought_unless_those_are_in_use(box):
    Path("old").mkdir()
    id = await record([write(path, "x") for path in ("old/new/deep/a", "old/new/b", "used/c", "d")])
    box.write("used/mine", "mine")
    await undo(id)
    assert sorted(map(str, Path().rglob("*"))) == ["old", "used", "used/mine"]


@pytest.mark.parametrize("content", [b"\xef\xbb\xbfa\r\nb\rc\xe9", "a\r\n".encode("utf-16"), b""])
async def test_bytes_modes_and_links_survive(box, content):
    real = box.write("real", content)
    real.chmod(0o751)
    os.link(real, "hard")
    os.symlink("real", "soft")
    await undo(await record([write("soft", "new")]))
    assert Path("hard").read_bytes() == content and real.samefile("hard") and Path("soft").is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o751


async def test_what_has_changed_since_is_left_alone_and_listed(box):
    for name in ("edited", "removed", "linked", "sub/moved", "plain"):
        box.write(name, "old")
    id = await record([write(name, "new") for name in ("edited", "removed", "linked", "sub/moved", "plain", "made")])
    box.write("edited", "mine"), box.write("made", "mine"), os.remove("removed")
    os.rename("linked", "target"), os.symlink("target", "linked")
    os.rename("sub", "elsewhere"), os.symlink("elsewhere", "sub")

    printed = await undo(id)

    assert list(map(text, ["edited", "made", "target", "elsewhere/moved"])) == ["mine", "mine", "new", "new"]
    assert text("plain") == "old" and not Path("removed").exists()
    assert (
        f"Leave edited alone: it has changed since.\n  What it held before the turn is in {kept()[b'old']}" in printed
    )
    assert "removed alone: it has been removed" in printed and printed.count("through a link") == 2


async def test_an_earlier_turn_can_be_undone_but_not_under_a_later_one(box):
    id = await record([write("a", "1"), write("b", "1")], [write("a", "2")])
    assert "Leave a alone" in await undo(id, 1)
    assert text("a") == "2" and not Path("b").exists()
    await undo(id), await undo(id)
    assert not Path("a").exists()
    with pytest.raises(SeamlineError, match=r"no turn 3\. This session has 2 turns"):
        await undo(id, 3)


async def test_a_change_between_two_edits_is_kept(box):
    box.write("a", "one")
    turn = [edit("a", "one", "two"), calls("append", path="a", more=" theirs"), edit("a", "two", "three")]
    printed = await undo(await record(turn, plugins=with_tool(append)))
    assert text("a") == "two theirs"
    assert "Only in part" in printed and str(kept()[b"one"]) in printed


async def test_a_file_is_checked_again_after_the_preview_and_the_model_is_told_the_truth(box):
    id = await record([write("a", "new"), write("b", "new")])
    tree = compose(Flags("base"), SEAMS)
    async with tree.service("sessions").open(resume=id) as session:
        events = [event async for event in tree.service("sessions").read(id)]
        planned = await plan_undo(session, events, [tree.service("fs")], lambda name: False)
        box.write("a", "mine")
        lines, is_complete = await planned.apply(session)
    assert text("a") == "mine" and not Path("b").exists()
    assert lines[0] == "Left a alone: it has changed since." and not is_complete
    assert session.history.messages[-1].text == "[These were left alone after all: a.]"


async def test_calls_that_cannot_be_undone_are_listed_and_a_turn_of_only_those_is_passed_over(box):
    box.write("log", "")
    first = [write("a", "x"), calls("read", path="a"), edit("a", "absent", "y"), calls("bash", command="refused")]
    other = calls("append", path="log", more="!")
    id = await record([*first, other], [other], plugins=with_tool(append))
    printed = await undo(id)
    assert printed.startswith("Turn 2 is passed over: 1 call cannot be undone. --turn 2 says more.\nTurn 1: task 1\n")
    assert 'cannot be undone:\n  append {"path": "log", "more": "!"}\n\nRemoved a.' in printed


async def test_a_write_that_failed_is_no_change(box):
    id = await record([write("sub/a", "x"), write("sub", "over a folder")])
    assert "Leave" not in await undo(id) + await undo(id, 1, status=1)


async def test_a_session_without_checkpoints_says_how_to_get_them(box):
    printed = await undo(await record([write("a", "x")], patch=()), status=1)
    assert "has no checkpoints" in printed and "--patch checkpoints" in printed and '  write {"path": "a"' in printed


async def test_writes_to_the_scratch_folder_are_not_kept():
    def apply(ctx):
        @ctx.tools.tool
        async def note(session: Session) -> str:
            """Writes to the scratch folder."""
            await ctx.fs.write(session, path := await ctx.fs.scratch(session) + "/note", b"noted")
            return text(path)

    id = await record([calls("note")], plugins=[plugin(apply, "tools", "fs")])
    assert logged(id, "tool/result")[0]["content"][0]["text"] == "noted" and not logged(id, "checkpoint/write")


async def test_a_write_is_refused_if_no_copy_can_be_kept_and_so_is_an_undo(box):
    box.write("a", "old")
    id = await record([write("made", "new")])
    (seamline_home() / "checkpoints").write_text("in the way")
    result = await use(write("a", "new"), patch="checkpoints")
    assert result.is_error and "a was not written, since its checkpoint failed" in result.text and text("a") == "old"
    assert "could not be kept" in await undo(id, status=1) and text("made") == "new"


async def test_a_file_over_the_limit_is_written_and_a_damaged_copy_is_not_used(box):
    os.truncate(box.write("large", ""), copies.MAX_BYTES + 1)
    box.write("a", "old")
    id = await record([write("large", "small"), write("a", "new")])
    kept()[b"old"].write_text("olb")
    printed = await undo(id, status=1)
    assert (text("large"), text("a")) == ("small", "new")
    assert "large alone: no copy of it was kept (over 64 MiB)" in printed and "a alone: its copy is gone or" in printed


@pytest.mark.parametrize("on_disk", ["two", "three"], ids=["before-the-write", "after-it"])
async def test_a_crash_beside_a_write_is_undone_and_the_resumed_model_is_told(box, on_disk):
    box.write("a", "one")
    id = await record([edit("a", "one", "two"), edit("a", "two", "three")])
    crash_after(id, "checkpoint/write", 2)
    box.write("a", on_disk)
    await undo(id)
    assert text("a") == "one"

    harness, model = scripted("ok")
    async with harness:
        await harness.run("go on", resume=id)
    result, news, task = model.requests[0].messages[-3:]
    assert (result.role, task.text) == ("tool", "go on") and 'for "task 1". Restored: a.' in news.text


async def test_the_copy_and_the_event_are_on_disk_before_the_write(box):
    async def look(write, next):
        seen.append((list(kept()), len(logged(write.session.id, "checkpoint/write")), text("a")))
        await next(write)

    seen = []
    box.write("a", "old")
    await record([write("a", "new")], plugins=[middleware("fs/write", look)])
    assert seen == [([b"old"], 1, "old")]


async def test_a_return_to_the_middle_of_a_turn_is_the_users_own_edit(box):
    id = await record([write("a", "one"), write("a", "two")])
    box.write("a", "one")
    assert "has changed since" in await undo(id, status=1)


async def test_an_undo_that_crashed_goes_on(box):
    id = await record([write("a", "new"), write("b", "new")])
    await undo(id)
    crash_after(id, "checkpoint/undo", 2)
    box.write("b", "new")
    assert "Removed b" in await undo(id) and not Path("b").exists()


async def test_an_open_session_can_be_previewed_but_not_undone(box):
    harness, _ = scripted(write("a", "new"), "done", patch="checkpoints")
    async with harness, harness.session() as chat:
        await chat.run("go")
        assert "Remove a" in await undo(chat.id, yes=False, status=1)
        with pytest.raises(SeamlineError, match="SESSION_BUSY"):
            await undo(chat.id)
    assert text("a") == "new"


async def test_a_fork_undoes_the_turns_that_it_inherited_in_a_workspace_that_has_moved(box, monkeypatch):
    box.write("a", "old")
    id = await record([write("a", "new")])
    harness, _ = scripted("ok")
    async with harness, harness.session(fork=id) as fork:
        pass
    monkeypatch.chdir(box.work.rename(box.root / "moved"))
    assert "is gone, so this looks in" in await undo(fork.id, patch=["checkpoints"])
    assert text("a") == "old" and len(logged(fork.id, "checkpoint/write")) == 1
    assert "Nothing is left to undo" in await undo(id, status=1)


async def test_other_files_than_the_sessions_are_refused(box):
    box.write("far.py", FAR), box.write("a", "old")
    far = patch("plugins: [{id: fs, name: ./far.py}]")
    id = await record([write("a", "new")], patch=[far, "checkpoints"])
    for flags, leads_to in (({}, '"local"'), ({"patch": [far], "set": ["fs.host=two"]}, "two:")):
        with pytest.raises(SeamlineError, match=f'USAGE.* in one:.*"far".* leads to .*{leads_to}.*--patch'):
            await undo(id, **flags)
    assert text("a") == "new"
    await undo(id, patch=[far])
    assert text("a") == "old"


async def test_with_two_routes_on_one_fs_it_warns_and_guesses_at_neither(box):
    box.write("far.py", FAR)
    both = patch("""
        plugins:
          - name: ./far.py
          - {id: tool-fs, config: {fs: local}}
          - {id: tool-bash, disabled: true}
          - {id: instructions, disabled: true}
          - {id: same-world, disabled: true}
    """)
    assert "exactly one fs route" in str(compose(Flags("base", [both, "checkpoints"]), SEAMS).profile.notices.lines())
    result = await use(write("a", "new"), patch=[both, "checkpoints"])
    assert "exactly one fs route" in result.text and not Path("a").exists()


@pytest.mark.long
def test_doctor_says_when_no_copy_can_be_kept(box):
    command = "doctor", "--patch", "mock", "--patch", "checkpoints"
    assert "copies are kept in" in box.run(*command).stdout
    seamline_home().mkdir(exist_ok=True)
    (seamline_home() / "checkpoints").write_text("in the way")
    assert "edits are refused" in box.run(*command, status=1).stdout


async def test_a_branch_is_undone_in_its_own_world_and_nothing_else_is_started(box):
    box.write("far.py", FAR)
    rows = "[{name: ./far.py}, {id: far-tools, name: tool-fs}, {id: far-checkpoints, name: checkpoints}]"
    branch = patch(f"plugins: [{{id: there, isolate: [fs], prefix: far_, plugins: {rows}}}]")
    id = await record([write("a", "x"), calls("far_write", path="b", content="x")], patch=[branch, "checkpoints"])
    with pytest.raises(SeamlineError, match=r'branch "there".* no such branch'):
        await undo(id)
    broken = plugin(lambda ctx: ctx.lifespan(lambda: 1 / 0))
    printed = await undo(id, patch=[branch], plugins=[broken])
    assert "Removed a." in printed and "Removed b (in there)." in printed and "cannot be undone" not in printed
    assert not (Path("a").exists() or Path("b").exists())


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [(b'"format":1,"turn"', b'"format":2,"turn"', "FORMAT"), (b'"after":"', b'"after":"../', "DAMAGED")],
)
async def test_a_checkpoint_that_is_not_understood_stops_undo(box, old, new, code):
    id = await record([write("a", "new")])
    log_of(id).write_bytes(log_of(id).read_bytes().replace(old, new))
    with pytest.raises(SeamlineError, match=f"SESSION_{code}"):
        await undo(id)


async def test_names_and_contents_cannot_steer_the_terminal(box):
    printed = await undo(await record([write("a\x1b[2J\n+b", "\x1b]0;title\x07")]))
    assert "Remove a\\x1b[2J\\n+b\n" in printed and "-\\x1b]0;title\\x07\n" in printed


lines = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"\xe9", b"\x1b", b"c" * 200]), max_size=50).map(b"".join)


@given(lines, lines)
def test_a_diff_is_short_and_inert_and_empty_only_if_nothing_differs(now, then):
    shown = diff(now, then)
    assert bool(shown) == (now != then) and len(shown) <= MOST_LINES + 1
    assert all(line == inert(line) and "\n" not in line and len(line) < 700 for line in shown)


def test_a_diff_of_a_long_file_shows_only_what_changes():
    rows = [b"%d\n" % number for number in range(1, 9000)]
    shown = diff(b"".join(rows), b"".join([*rows[:4999], b"new\n", *rows[4999:]]))
    assert shown == ["@@ line 4998", " 4998", " 4999", "+new", " 5000", " 5001"]
    assert diff(b"".join(rows), b"".join([b"new\n", *rows[:-1]])) == ["@@ line 1", "+new", " 1", " 2", "[and more]"]


async def test_a_replay_with_checkpoints_shows_no_difference(box):
    box.write("a", "old")
    id = await record([edit("a", "old", "new"), calls("read", path="a")])
    await undo(id)
    assert (await replay(id, Flags("base", ["checkpoints"]))).difference is None
    assert text("a") == "old"


async def test_a_replay_undoes_what_the_user_undid_between_turns(box):
    box.write("a", "old")
    id = await record([edit("a", "old", "new"), write("sub/b", "new")])
    await undo(id)
    harness, model = scripted(*[""] * 3, [calls("read", path="a"), calls("glob", pattern="**")], "done")
    async with harness:
        await harness.run("look", resume=id)
    assert "old" in model.results[2].text
    assert (await replay(id, Flags("base", ["checkpoints"]))).difference is None


@pytest.mark.long
@pytest.mark.parametrize(("typed", "status"), [("Y\n", 0), ("\n", 1), ("\x04", 1), ("\x03", 130)])
async def test_on_a_terminal_it_asks(box, typed, status):
    terminal = Terminal(box, "sessions", "undo", await record([write("a", "new")]))
    terminal.answer("Undo turn 1? [y/N]", typed)
    assert terminal.finish() == status and Path("a").exists() == bool(status)


@pytest.mark.long
@pytest.mark.needs("git", "bash")
async def test_git_is_left_as_it_was(box):
    box.write("a", "old")
    commit = "git init -q && git add a && git -c user.name=t -c user.email=t@example.com commit -qm new"
    id = await record([write("a", "new"), calls("bash", command=commit)], approve="all")
    git = {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}
    assert 'bash {"command": "git init' in box.run("sessions", "undo", id, "--yes").stdout
    assert text("a") == "old" and git
    assert git == {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}


@pytest.mark.long
@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(("ran", "undone"), [(["sandbox"], []), ([], ["sandbox"])])
async def test_the_sandbox_and_this_machine_are_the_same_files(box, ran, undone):
    box.write("a", "old")
    await undo(await record([write("a", "new"), write("sub/b", "new")], patch=[*ran, "checkpoints"]), patch=undone)
    assert text("a") == "old" and not Path("sub").exists()


@pytest.mark.long
@pytest.mark.needs(*PROGRAMS)
async def test_over_ssh_it_restores_there_and_only_in_the_workspace_of_the_turn(box):
    there, twin = box.write("there/a", "old").parent, box.write("twin/a", "new").parent
    with Sshd(box.root / "sshd", box.home):
        far = ["ssh.host=far", f"ssh.workspace={there}"]
        id = await record([write("a", "new"), write("sub/b", "new")], patch=["ssh", "checkpoints"], set=far)
        for wrong in ({}, {"patch": ["ssh"], "set": [*far, f"ssh.workspace={twin}"]}):
            with pytest.raises(SeamlineError, match="that the session ran with"):
                await undo(id, **wrong)
        await undo(id, patch=["ssh"], set=far)
    assert (text("there/a"), text("twin/a")) == ("old", "new") and not (there / "sub").exists()
