"""Undoing a turn."""

import os
import stat
from pathlib import Path

import pytest

from rig.agent import log_of, middleware, plugin, scripted
from rig.terminal import Terminal
from rig.undo import edit, record, rewrite, saved_copies, text, undo, write
from seamline import Harness, SeamlineError
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.checkpoints import plan_undo
from seamline.machine.writing import write_if_unchanged
from seamline.testing import calls


def with_tool(function, **keywords):
    return [plugin(lambda ctx: ctx.tools.tool(function, **keywords), "tools")]


def append(path: str, more: str) -> None:
    """Changes a file as a command would, bypassing `fs`."""
    Path(path).write_text(text(path) + more)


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


async def test_new_files_go_with_the_folders_that_they_brought_unless_those_are_in_use(box):
    Path("old").mkdir()
    id = await record([write(path, "x") for path in ("old/new/deep/a", "old/new/b", "used/c", "d")])
    box.write("used/mine", "mine")
    await undo(id)
    assert sorted(map(str, Path().rglob("*"))) == ["old", "used", "used/mine"]


@pytest.mark.parametrize("content", [b"\xef\xbb\xbfold\r\nb\rc\xe9", b"old"])
async def test_bytes_modes_and_links_survive(box, content):
    real = box.write("real", content)
    real.chmod(0o751)
    os.link(real, "hard")
    os.symlink("real", "soft")
    os.setxattr("real", "user.origin", b"here")
    await undo(await record([edit("soft", "old", "new")]))
    assert os.getxattr("real", "user.origin") == b"here"
    assert Path("hard").read_bytes() == content and real.samefile("hard") and Path("soft").is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o751


async def test_what_has_changed_since_is_left_alone_and_listed(box):
    for name in (names := ("edited", "removed", "linked", "sub/moved", "plain")):
        box.write(name, "old")
    id = await record([*(edit(name, "old", "new") for name in names), write("made", "new")])
    box.write("edited", "mine"), box.write("made", "mine"), os.remove("removed")
    os.rename("linked", "target"), os.symlink("target", "linked")
    os.rename("sub", "elsewhere"), os.symlink("elsewhere", "sub")

    printed = await undo(id, status=1)

    assert list(map(text, ["edited", "made", "target", "elsewhere/moved"])) == ["mine", "mine", "new", "new"]
    assert text("plain") == "old" and not Path("removed").exists()
    copy = saved_copies()[b"old"]
    assert f"Leave edited alone: it has changed since.\n  What it held before the turn is in {copy}" in printed
    assert "removed alone: it has been removed" in printed and printed.count("through a link") == 2
    assert printed.endswith("The undo is only partial. Left alone: edited, removed, linked, sub/moved, made.\n")


async def test_an_earlier_turn_can_be_undone_but_not_under_a_later_one(box):
    id = await record([write("a", "1"), write("b", "1")], [write("a", "2")])
    assert "Leave a alone" in await undo(id, 1, status=1)
    assert text("a") == "2" and not Path("b").exists()
    await undo(id), await undo(id)
    assert not Path("a").exists()
    with pytest.raises(SeamlineError, match=r"no turn 3\. This session has 2 turns"):
        await undo(id, 3)


async def test_a_change_between_two_edits_is_kept(box):
    box.write("a", "one")
    turn = [edit("a", "one", "two"), calls("append", path="a", more=" theirs"), edit("a", "two", "three")]
    printed = await undo(await record(turn, plugins=with_tool(append)), status=1)
    assert text("a") == "two theirs"
    assert "Only in part" in printed and str(saved_copies()[b"one"]) in printed


async def test_an_edit_that_had_to_start_again_is_undone_completely_and_the_other_change_stays(box):
    async def change_first(write, next):
        if text("a") == "one":
            append("a", " theirs")
        await next(write)

    box.write("a", "one")
    await undo(await record([edit("a", "one", "two")], plugins=[middleware("fs/write", change_first)]))
    assert text("a") == "one theirs"


@pytest.mark.parametrize("call", [edit("a", "old", "new"), write("b", "new")])
async def test_a_change_that_comes_just_before_the_restore_is_kept(box, monkeypatch, call):
    def change_first(path, *rest):
        Path(path).write_text("mine")
        write_if_unchanged(path, *rest)

    box.write("a", "old")
    id = await record([call])
    monkeypatch.setattr("seamline.machine.files.write_if_unchanged", change_first)
    assert "alone: it has changed since" in await undo(id, status=1) and "mine" in map(text, os.listdir())


async def test_a_file_is_checked_again_after_the_preview_and_the_model_is_told_the_truth(box):
    id = await record([write("a", "new"), write("b", "new")])
    tree = compose(Flags("base"))
    async with tree.service("sessions").open(resume=id) as session:
        events = [event async for event in tree.service("sessions").read(id)]
        planned = await plan_undo(session, events, [tree.service("fs")], lambda name: False)
        box.write("a", "mine")
        lines, is_complete = await planned.apply(session)
    assert text("a") == "mine" and not Path("b").exists()
    assert lines[0] == "Left a alone: it has changed since." and not is_complete
    assert session.history.messages[-1].text == "[These were left alone after all: a.]"


async def test_calls_that_cannot_be_undone_are_listed_and_a_turn_of_only_those_is_skipped(box):
    box.write("log", "")
    first = [write("a", "x"), calls("read", path="a"), edit("a", "absent", "y"), calls("bash", command="refused")]
    other = calls("append", path="log", more="!")
    id = await record([*first, other], [other], plugins=with_tool(append))
    printed = await undo(id, status=1)
    assert printed.startswith("Turn 2 is skipped: 1 call cannot be undone. --turn 2 says more.\nTurn 1: task 1\n")
    assert 'cannot be undone:\n  append {"path": "log", "more": "!"}\n\nRemoved a.' in printed
    assert printed.endswith("partial. Not undone: whatever 1 call of append changed. Skipped: turn 2.\n")


async def test_a_write_that_failed_is_no_change(box):
    id = await record([write("sub/a", "x"), write("sub", "over a folder")])
    assert "Leave" not in await undo(id) + await undo(id, 1, status=1)


async def test_a_session_without_checkpoints_says_how_to_get_them(box):
    printed = await undo(await record([write("a", "x")], patch=()), status=1)
    assert "has no checkpoints" in printed and "--patch checkpoints" in printed and '  write {"path": "a"' in printed


async def test_a_return_to_the_middle_of_a_turn_is_the_users_own_edit(box):
    id = await record([write("a", "one"), write("a", "two")])
    box.write("a", "one")
    assert "has changed since" in await undo(id, status=1)


async def test_an_open_session_can_be_previewed_but_not_undone(box):
    harness, _ = scripted(write("a", "new"), "done", patch="checkpoints")
    async with harness, harness.session() as chat:
        await chat.run("go")
        assert "Remove a" in await undo(chat.id, yes=False, status=1)
        with pytest.raises(SeamlineError, match="SESSION_BUSY"):
            await undo(chat.id)
    assert text("a") == "new"


async def test_names_and_contents_cannot_control_the_terminal(box):
    printed = await undo(await record([write("a\x1b[2J\n+b", "\x1b]0;title\x07")]))
    assert "Remove a\\x1b[2J\\n+b\n" in printed and "-\\x1b]0;title\\x07\n" in printed


async def test_a_replay_with_checkpoints_shows_no_difference(box):
    box.write("a", "old")
    id = await record([edit("a", "old", "new"), calls("read", path="a")])
    await undo(id)
    assert (await replay(id, Flags("base", ["checkpoints"]))).difference is None
    assert text("a") == "old"


async def test_an_undo_after_a_crash_leaves_the_last_request_as_it_was_sent(box, model):
    id = await record([write("a", "new")])
    async with Harness("base", **model.keywords) as harness:
        await harness.run("two", resume=id)
        lines = log_of(id).read_text().splitlines(keepends=True)
        last = max(at for at, line in enumerate(lines) if '"request/sent"' in line)
        log_of(id).write_text("".join(lines[: last + 1]))
        await undo(id)
        await harness.run("three", resume=id)
    before, after = (request["messages"] for request in model.requests)
    assert after[: len(before)] == before and "The user undid" in str(after)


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
    id = await record([*rewrite("a", "new"), calls("bash", command=commit)], approve="all")
    git = {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}
    assert 'bash {"command": "git init' in box.run("sessions", "undo", id, "--yes", status=1).stdout
    assert text("a") == "old" and git
    assert git == {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}
