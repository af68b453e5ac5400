"""What is kept before a write, and what a crash leaves."""

import os
import stat
from pathlib import Path

import pytest

from rig.agent import log_of, logged, middleware, plugin, scripted, use
from rig.undo import edit, record, rewrite, saved_copies, text, undo, write
from seamline import SeamlineError, seamline_home
from seamline.checkpoints import store
from seamline.sessions import Session
from seamline.testing import calls


def crash_after(id, kind, count=1):
    lines = log_of(id).read_bytes().splitlines(keepends=True)
    last = [at for at, line in enumerate(lines) if f'"type":"{kind}"'.encode() in line][count - 1]
    log_of(id).write_bytes(b"".join(lines[: last + 1]))


async def test_the_copy_and_the_event_are_on_disk_before_the_write(box):
    async def look(write, next):
        seen.append((list(saved_copies()), len(logged(write.session.id, "checkpoint/write")), text("a")))
        await next(write)

    seen = []
    box.write("a", "old")
    await record(rewrite("a", "new"), plugins=[middleware("fs/write", look)])
    assert seen == [([b"old"], 1, "old")]


async def test_undo_keeps_what_it_writes_over_in_private_and_the_log_has_no_contents(box):
    box.write(".env", "KEY=old-secret")
    id = await record([edit(".env", "KEY", "NEW")], approve="all")
    printed = await undo(id)
    assert text(".env") == "KEY=old-secret" and str(saved_copies()[b"NEW=old-secret"]) in printed
    assert "old-secret" not in printed + log_of(id).read_text()
    assert {stat.S_IMODE(path.stat().st_mode) for path in saved_copies().values()} == {0o600}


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
    result = await use(edit("a", "old", "new"), patch="checkpoints")
    assert result.is_error and "a was not written, since its checkpoint failed" in result.text and text("a") == "old"
    assert "could not be saved" in await undo(id, status=1) and text("made") == "new"


async def test_no_tool_writes_over_a_file_that_is_too_large_to_copy(box):
    def apply(ctx):
        @ctx.tools.tool
        async def empty(session: Session) -> None:
            """Empties the large file."""
            await ctx.fs.write(session, str(large), b"")

    os.truncate(large := box.write("large", ""), store.MAX_BYTES + 1)
    result = await use(calls("empty"), patch="checkpoints", plugins=[plugin(apply, "tools", "fs")])
    assert "no copy can be kept for undo (over 64 MiB)" in result.text and large.stat().st_size


async def test_a_damaged_copy_is_not_used(box):
    box.write("a", "old")
    id = await record([edit("a", "old", "new")])
    saved_copies()[b"old"].write_text("olb")
    assert "a alone: its copy is gone or" in await undo(id, status=1) and text("a") == "new"


@pytest.mark.long
def test_doctor_says_when_no_copy_can_be_kept(box):
    command = "doctor", "--patch", "mock", "--patch", "checkpoints"
    assert "copies are kept in" in box.run(*command).stdout
    seamline_home().mkdir(exist_ok=True)
    (seamline_home() / "checkpoints").write_text("in the way")
    assert "edits are refused" in box.run(*command, status=1).stdout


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


async def test_an_undo_that_crashed_can_be_continued(box):
    id = await record([write("a", "new"), write("b", "new")])
    await undo(id)
    crash_after(id, "checkpoint/undo", 2)
    box.write("b", "new")
    assert "Removed b" in await undo(id) and not Path("b").exists()


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [(b'"format":1,"turn"', b'"format":2,"turn"', "FORMAT"), (b'"after":"', b'"after":"../', "DAMAGED")],
)
async def test_a_checkpoint_that_is_not_understood_stops_undo(box, old, new, code):
    id = await record([write("a", "new")])
    log_of(id).write_bytes(log_of(id).read_bytes().replace(old, new))
    with pytest.raises(SeamlineError, match=f"SESSION_{code}"):
        await undo(id)
