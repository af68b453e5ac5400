"""Files of the workspace, under a full disk and under a kill that is aimed at the write."""

import os

import pytest

from faults.disk import limit_file_size
from rig import server
from rig.agent import use
from rig.box import eventually
from rig.forked import ForkedProcess
from seamline.testing import calls

both_ways = pytest.mark.parametrize("is_linked", [False, True], ids=["replaced", "in place"])


def create_file(box, content, is_linked):
    file = box.write("file", content)
    if is_linked:
        os.link(file, box.root / "second name")
    return file


@both_ways
async def test_a_write_that_does_not_fit_names_the_file_and_leaves_it_as_it_was(box, is_linked):
    file = create_file(box, old := b"MARK" + b"x" * 999_000, is_linked)
    with limit_file_size(1_000_000):
        result = await use(calls("edit", path="file", old="MARK", new="y" * 2000))
    assert result.is_error and f"File too large: '{file}'" in result.text
    assert file.read_bytes() == old and os.listdir() == ["file"]


@pytest.mark.needs("bash")
async def test_output_that_cannot_be_saved_is_still_shown_with_the_reason():
    with limit_file_size(500_000):
        result = await use(calls("bash", command="seq 100000"), approve="all")
    assert "could not be saved: File too large" in result.text and result.text.endswith("\n100000")


@pytest.mark.long
@both_ways
def test_a_kill_in_the_middle_of_a_write_leaves_a_whole_file_and_nothing_else(box, model, is_linked):
    file = create_file(box, old := b"MARK" + b"0123456789" * 1_000_000, is_linked)
    model.script(server.calls("edit", path="file", old="MARK", new="MARK!"), server.says("done"))
    with ForkedProcess([*model.flags, "go"], box.work, box.env, [os.devnull] * 3) as process:
        while os.listdir() == ["file"] and file.stat().st_size == len(old):
            assert process.poll() is None
        process.kill()
    assert eventually(lambda: os.listdir() == ["file"])
    assert eventually(lambda: file.read_bytes() in (old, old.replace(b"MARK", b"MARK!")))
