"""The session's log, on a disk that fills up, and with a line that has no end."""

import tracemalloc

import pytest

from faults.disk import limit_file_size
from rig.agent import log_of, middleware, scripted
from seamline import SeamlineError
from seamline.testing import calls


@pytest.mark.parametrize("room", [1000, 25_000])
async def test_a_session_resumes_after_the_disk_was_full_for_a_moment(box, room):
    async def on_a_full_disk(step, next):
        with limit_file_size(room + box.logs()[0].stat().st_size):
            return await next(step)

    box.write("notes", "a line of notes\n" * 2000)
    harness, _ = scripted(calls("read", path="notes"), "lost", plugins=[middleware("agent/step", on_a_full_disk)])
    async with harness:
        with pytest.raises(SeamlineError, match="STORAGE"):
            await harness.run("go")
    harness, _ = scripted("back")
    async with harness:
        assert (await harness.run("go on", resume=box.logs()[0].stem)).text == "back"


async def test_a_line_with_no_end_is_refused_in_bounded_memory(monkeypatch):
    monkeypatch.setattr("seamline_plugins.sessions.jsonl.MAX_LINE_BYTES", 1 << 20)
    harness, _ = scripted("done")
    async with harness:
        id = (await harness.run("go")).session_id
        with log_of(id).open("ab") as log:
            log.truncate(50 << 20)
        tracemalloc.start()
        try:
            with pytest.raises(SeamlineError, match="SESSION_DAMAGED"):
                await harness.run("go on", resume=id)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert peak < 10 << 20


async def test_no_line_is_written_that_could_not_be_read(box, monkeypatch):
    monkeypatch.setattr("seamline_plugins.sessions.jsonl.MAX_LINE_BYTES", 10_000)
    harness, _ = scripted("done")
    async with harness:
        with pytest.raises(SeamlineError, match=r"STORAGE.*an event is over"):
            await harness.run("long " * 2000)
        assert (await harness.run("short", resume=box.logs()[0].stem)).text == "done"
