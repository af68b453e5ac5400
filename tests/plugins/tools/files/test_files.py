import os
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rig.agent import logged, play, run, scripted, use
from seamline.llm import Image
from seamline.testing import calls
from seamline_plugins.tools.files.replace import Edit, replace_text

pieces = st.lists(st.sampled_from([b"a", b"b", b"\r\n", b"\n", b"\r", b"\xe9", b"\xef\xbb\xbf"]), max_size=8).map(
    b"".join
)


def with_lf(content):
    return re.sub(rb"\r\n?", b"\n", content)


async def read_through(path):
    """The whole file, by following what each page says."""
    text, position = "", {}
    while True:
        page = (await use(calls("read", path=path, **position))).text
        assert len(page.encode()) < 51_000
        if not (note := re.search(r"(\n\[This line|\[There is more).* Go on with (.*)\.\]\Z", page)):
            return text + page
        text += page[: note.start()]
        position = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", note[2])}


@pytest.mark.parametrize(
    "text", ["".join(f"line {n}\n" for n in range(4500)), "short\n" + "€" * 60_000 + "\nend"], ids=["lines", "one-line"]
)
async def test_a_long_file_comes_in_pages_that_add_up_to_it(box, text):
    box.write("long.txt", text.encode())
    assert await read_through("long.txt") == text


async def test_a_windows_file_reads_like_a_clean_one(box):
    box.write("a b.txt", "é\r\nb\r\nc".encode("utf-8-sig"))
    assert (await use(calls("read", path="a b.txt"))).text == "é\nb\nc"
    assert (await use(calls("read", path="a b.txt", offset=2, limit=1))).text.startswith("b\n[There is more")
    assert "It has 3 lines" in (await use(calls("read", path="a b.txt", offset=9))).text


@pytest.mark.parametrize("tool", ["read", "edit"])
@pytest.mark.parametrize(("path", "said"), [("fifo", "a pipe"), ("data.bin", "binary"), ("a\0", "NUL")])
async def test_what_is_not_a_text_file_gets_a_short_refusal(box, tool, path, said):
    os.mkfifo(box.work / "fifo")
    box.write("data.bin", bytes(range(256)))
    result = await use(calls(tool, path=path, **({"old": "a", "new": "b"} if tool == "edit" else {})))
    assert result.is_error
    assert said in result.text


@pytest.mark.parametrize("content", [b"<html>", b"\x89PNG\r\n\x1a\ncut off", b""])
async def test_a_false_image_is_an_error(box, content):
    box.write("shot.png", content)
    assert "not a whole PNG" in (await use(calls("read", path="shot.png"))).text


async def test_an_image_has_the_type_of_its_content(box):
    box.write("shot.PNG", b"\xff\xd8\xff\xff\xd9")
    harness, _ = scripted(calls("read", path="shot.PNG"), "done")
    async with harness:
        id = (await harness.run("go")).session_id
    assert logged(id, "tool/result")[0]["content"] == [Image("image/jpeg", "/9j//9k=").as_json()]


@given(pieces, st.lists(st.sampled_from([b"x", b"\r\n", b"\n"]), max_size=4), pieces, st.text("xy\n", max_size=4))
def test_an_edit_leaves_every_byte_outside_it_alone(before, inside, after, new):
    old = b"<" + b"".join(inside) + b">"
    assume(with_lf(old).decode() != f"<{new}>")
    edited, count, _ = replace_text(before + old + after, Edit("f", with_lf(old).decode(), f"<{new}>"))
    assert count == 1
    assert edited.startswith(before + b"<")
    assert edited.endswith(b">" + after)
    assert with_lf(edited) == with_lf(before) + f"<{new}>".encode() + with_lf(after)


@given(
    st.text("ab\n", max_size=12), st.text("ab\n", min_size=1, max_size=3), st.text("ab\n", max_size=3), st.booleans()
)
def test_replace_all_is_that_of_python_in_the_files_own_line_endings(text, old, new, windows):
    assume(old in text and old != new and "\n" in text)

    def saved(content):
        return content.replace("\n", "\r\n" if windows else "\n").encode()

    edited = replace_text(saved(text), Edit("f", old, new, everywhere=True))
    assert edited == (saved(text.replace(old, new)), text.count(old), False)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("mode", [0o755, 0o600])
async def test_links_and_modes_survive_a_change(box, link, mode):
    real = box.write("real", "one two")
    real.chmod(mode)
    link(real, "link")
    await use(calls("edit", path="link", old="one ", new=""))
    assert real.read_text() == "two"
    await play(calls("read", path="link"), calls("write", path="link", content="three four"))
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("three four", mode)
    assert os.path.samefile("link", real)
    assert sorted(os.listdir()) == ["link", "real"]


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nc\n", b"\xef\xbb\xbfa\r\nc\r\n"),
        (b"a\r\nb\n", "a\nc\n", b"a\nc\n"),
        (b"caf\xe9\n", "caf\ufffd!\n", b"caf\xe9\n"),
        (b"caf\xe9\n", "café\n", b"caf\xe9\n"),
    ],
)
async def test_a_file_that_is_read_and_written_back_loses_nothing_that_read_did_not_show(box, before, content, after):
    file = box.write("a.txt", before)
    _, written = await play(calls("read", path="a.txt"), calls("write", path="a.txt", content=content))
    assert file.read_bytes() == after and written.is_error == (before == after)
    assert ("keeps its CRLF line endings and its byte-order mark" in written.text) == (b"\r" in after)


async def test_an_edit_does_not_make_a_stale_reading_fresh(box):
    file = box.write("a.txt", "one\n")
    by_the_user = calls("bash", command="echo mine >> a.txt")
    edit, write = calls("edit", path="a.txt", old="one", new="two"), calls("write", path="a.txt", content="three\n")
    *_, written = await play(calls("read", path="a.txt"), by_the_user, edit, write, approve="all")
    assert written.is_error and file.read_text() == "two\nmine\n"


async def test_two_edits_in_one_reply_both_land_in_order(box):
    edits = [calls("edit", path="new/a", old=old, new=new) for old, new in (("1", "2"), ("2", "3"))]
    await play([calls("write", path="new/a", content="1"), *edits])
    assert (box.work / "new/a").read_text() == "3"


async def test_a_file_that_the_user_changed_since_it_was_read_is_not_overwritten_even_after_a_resume(box):
    path = box.write("a", "first")
    write, read = "{tool: write, input: {path: a, content: mine}}", "{tool: read, input: {path: a}}"
    script = {"patch": "mock", "set": f"mock.replies=[{read}, ok, {write}, ok, {read}, {write}, ok]"}
    id = (await run(**script)).session_id
    path.write_text("the user's")
    await run(resume=id, **script)
    assert path.read_text() == "the user's"
    await run(resume=id, **script)
    assert path.read_text() == "mine"


@pytest.fixture
def project(box):
    box.write(".gitignore", b"build/\r\n*.log\r\n!keep.log\r\n")
    for name in (
        "a.py",
        "src/b.py",
        "src/deep/c.txt",
        "build/d.py",
        "e.log",
        "keep.log",
        ".git/f",
        ".env",
        ".env.example",
    ):
        box.write(name, b"first\r\nneedle 1\r\n")
    box.write("blob", b"needle\0")
    (box.work / "out").symlink_to(box.write("../outside/g.py", "needle").parent)
    (box.work / "link.py").symlink_to(box.work / ".env")


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("input", "found"),
    [
        ({"pattern": r"needle \d$"}, ".env.example a.py keep.log src/b.py src/deep/c.txt"),
        ({"pattern": "(?i)NEEDLE", "include": "*.py"}, "a.py src/b.py"),
        ({"pattern": "needle", "path": "build"}, "build/d.py"),
        ({"pattern": "needle", "path": "a.py"}, "a.py"),
    ],
)
async def test_grep_skips_what_is_ignored_private_binary_or_outside(input, found):
    lines = (await use(calls("grep", **input))).text.split("\n")
    assert [line for line in lines if line[0] != "["] == [f"{name}:2:needle 1" for name in found.split()]


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("**/*.py", "a.py link.py src/b.py"),
        ("src/*", "src/b.py src/deep/"),
        ("./*.{log,c}", "keep.log"),
        ("src/deep/*.c", "No matches."),
    ],
)
async def test_glob_lists_as_git_sees(pattern, found):
    assert (await use(calls("glob", pattern=pattern))).text.partition("\n[")[0].split() == found.split()


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    "call", [calls("glob", pattern="../*"), calls("glob", pattern="out/*"), calls("grep", pattern=".", path="out")]
)
async def test_searching_outside_the_workspace_needs_approval(call):
    assert "outside the workspace" in (await use(call)).text


async def test_searches_are_capped(box, monkeypatch):
    monkeypatch.setattr("seamline_plugins.fs.local.SECONDS_PER_SEARCH", 0.05)
    box.write("many", "x\n" * 1000 + "y" * 100_000 + "z\n" + "a" * 60 + "!")
    many, wide, slow, bad = await play([calls("grep", pattern=each) for each in ("x", "z", r"(a|aa)+\1$", "(")])
    assert many.text.count("\n") == 200
    assert re.fullmatch("many:1001:…y{399}z", wide.text)
    assert "too long" in slow.text
    assert "not a valid regular expression" in bad.text
