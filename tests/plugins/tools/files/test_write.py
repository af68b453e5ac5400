"""`write` and `edit` lose nobody's work."""

import asyncio
import fcntl
import os
import re
import struct

import pytest

from rig.agent import middleware, play, run, scripted, use
from rig.undo import edit, write
from rig.worlds import world  # noqa: F401
from seamline.testing import calls
from seamline_plugins.fs.local import Local

NOBODY = 0xFFFFFFFF
ENTRIES = [(1, 6, NOBODY), (2, 6, 1234), (4, 0, NOBODY), (0x10, 6, NOBODY), (0x20, 0, NOBODY)]  # u::rw,u:1234:rw
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in ENTRIES)


def read(path="f", **more):
    return calls("read", path=path, **more)


def change_before_write(*changes):
    """Each is made after a tool has looked at the file, and before it writes."""

    async def change_first(write, next):
        if left:
            left.pop(0)()
        await next(write)

    left = list(changes)
    return [middleware("fs/write", change_first)]


def change_unnoticeably(file, content):
    before = file.stat()
    file.write_text(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(params=["its own check", "the seam's check"])
def provider(request, monkeypatch):
    if request.param == "the seam's check":
        monkeypatch.delattr(Local, "write_if_unchanged")


async def test_runs_that_edit_one_file_all_succeed(box, world):  # noqa: F811
    file = box.write("f", "".join(f"{who}{n}=old\n" for who in "ABC" for n in range(8)))
    edits = ([edit("f", f"{who}{n}=old", f"{who}{n}=new") for n in range(8)] for who in "ABC")
    results = await asyncio.gather(*(play(each, **keys) for each, keys in zip(edits, (world, {}, {}), strict=True)))
    assert {result.text for each in results for result in each} == {"Edited f."}
    assert file.read_text().count("=new") == 24 and os.listdir() == ["f"]


@pytest.mark.usefixtures("provider")
async def test_an_edit_keeps_a_change_that_comes_just_before_it(box):
    file = box.write("f", "a b")
    await use(edit("f", "a", "A"), plugins=change_before_write(lambda: change_unnoticeably(file, "a B")))
    assert file.read_text() == "A B"


@pytest.mark.usefixtures("provider")
@pytest.mark.parametrize("exists", [True, False])
async def test_a_write_gives_way_to_a_change_that_comes_just_before_it(box, exists):
    if exists:
        box.write("f", "ours")
    _, result = await play(read(), write("f", "new"), plugins=change_before_write(lambda: box.write("f", "mine")))
    assert result.is_error and "Read it" in result.text and (box.work / "f").read_text() == "mine"


async def test_a_change_that_keeps_the_size_and_the_time_is_noticed(box):
    file = box.write("f", "ours")
    harness, model = scripted(read(), "ok", write("f", "new"), "ok")
    async with harness, harness.session() as chat:
        await chat.run("look")
        change_unnoticeably(file, "mine")
        await chat.run("write")
    assert "has changed since you read it" in model.results[-1].text and file.read_text() == "mine"


async def test_a_file_that_another_program_keeps_locked_is_not_waited_for_forever(box, monkeypatch):
    monkeypatch.setattr("seamline.machine.writing.LOCK_SECONDS", 0.02)
    with box.write("f", "a").open() as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        assert "Another program has it locked" in (await use(edit("f", "a", "b"))).text


@pytest.mark.parametrize(
    ("content", "first", "advice"),
    [
        (b"a\nb\n", [], "Read it first"),
        (b"a\nb\n", [calls("grep", pattern="."), edit("f", "a", "a\n"), edit("f", "a\n", "a")], "Read it first"),
        (b"a\nb\n", [read(limit=1)], "offset=2,"),
        (b"a\nb\n", [read(offset=2)], "offset=1,"),
        (b"a\nb\n", [read(column=2)], "offset=1,"),
        (b"a" * 60_000, [read()], "offset=1, column=50001"),
        ("a\n".encode("utf-16-le"), [read()], "move it away"),
        ("a\nb\n".encode("utf-16"), [read(limit=1)], "offset=2,"),
        (b"caf\xe9\n", [read()], "not UTF-8"),
    ],
    ids=["unread", "grepped and edited", "limit", "offset", "column", "long line", "no mark", "UTF-16", "Latin-1"],
)
async def test_write_does_not_replace_what_the_model_has_not_seen(box, content, first, advice):
    file = box.write("f", content)
    *_, result = await play(*first, write("f", "new"), approve="all")
    assert result.is_error and advice in result.text and file.read_bytes() == content


async def test_following_the_refusals_gets_a_long_file_replaced(box):
    file = box.write("f", "a line\n" * 2500)
    _, refused, _, _, written = await play(
        read(), write("f", "new"), read(offset=2001), edit("f", "a line\n" * 2500, "short"), write("f", "new")
    )
    assert "offset=2001" in refused.text and not written.is_error and file.read_text() == "new"


async def test_a_read_counts_only_from_the_next_reply(box):
    box.write("f", "mine")
    _, blind, informed = await play([read(), write("f", "guess")], [write("f", "mine and more")])
    assert "before you saw" in blind.text and not informed.is_error


async def test_nothing_is_lost_of_an_empty_file_or_the_same_content_or_the_models_own(box):
    box.write("empty", ""), box.write("same", "x")
    results = await play([write("empty", "x"), write("same", "x"), write("own", "1"), write("own", "2")])
    assert not any(result.is_error for result in results)


async def test_what_another_session_has_read_does_not_count(box):
    box.write("f", "mine")
    harness, model = scripted(read(), "ok", write("f", "new"), "ok")
    async with harness, harness.session() as chat:
        await chat.run("look")
        model.replies = write("f", "new"), "ok"
        await harness.run("write")
    assert "have not read it" in model.results[-1].text


async def test_a_key_that_was_masked_is_not_written_over(box, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-dummy-0123456789abcdefghijklmnopqrstuv")
    file = box.write("f", f"key={key}\n")
    _, result = await play(read(), write("f", "key=<masked>\nmore\n"))
    assert "Use edit" in result.text and key in file.read_text()


async def test_a_part_that_was_read_is_still_only_a_part_after_a_resume(box):
    file = box.write("f", "a\nb\n")
    first, rest = "{tool: read, input: {path: f, limit: 1}}", "{tool: read, input: {path: f, offset: 2}}"
    replace = "{tool: write, input: {path: f, content: new}}"
    script = {"patch": "mock", "set": f"mock.replies=[{first}, ok, {replace}, ok, {rest}, {replace}, ok]"}
    id = (await run(**script)).session_id
    await run(resume=id, **script)
    assert file.read_text() == "a\nb\n"
    await run(resume=id, **script)
    assert file.read_text() == "new"


async def test_acls_and_attributes_are_kept_and_the_folders_default_is_not_gained(box, world):  # noqa: F811
    def attributes(file):
        return file.stat().st_mode, {name: os.getxattr(file, name) for name in os.listxattr(file)}

    files = [box.write(name, "old") for name in ("shared", "noted")]
    os.setxattr("shared", "system.posix_acl_access", ACL)
    os.setxattr("noted", "user.origin", b"here")
    os.setxattr(".", "system.posix_acl_default", ACL)
    before = list(map(attributes, files))
    await play(edit("shared", "old", "new"), read("noted"), write("noted", "new"), **world)
    assert [file.read_text() for file in files] == ["new", "new"] and list(map(attributes, files)) == before


@pytest.mark.parametrize(
    ("content", "old", "new"),
    [
        ("café\nname\n".encode("latin-1"), "name", "Müller"),
        ("café\n".encode("latin-1"), "café", "tea"),
        ("名前\nname\n".encode("shift-jis"), "name", "名"),
        ("表\n".encode("shift-jis"), "\\", "/"),
        ("名前\nname\n".encode("iso-2022-jp"), "name", "名"),
        (b"#!/bin/python\n# -*- coding: latin-1 -*-\nname\n", "name", "Müller"),
        (b'<?xml version="1.0" encoding="windows-1252"?><name/>', "name", "Müller"),
    ],
)
async def test_an_edit_does_not_put_utf8_into_another_encoding(box, content, old, new):
    file = box.write("f", content)
    assert re.search("not UTF-8|declares", (await use(edit("f", old, new))).text) and file.read_bytes() == content


async def test_ascii_can_be_edited_in_any_encoding_and_read_says_that_it_is_not_utf8(box):
    file = box.write("f", "café\nname\n".encode("latin-1"))
    _, shown = await play(edit("f", "name", "Miller"), read())
    assert file.read_text("latin-1") == "café\nMiller\n" and "Miller\n[This file is not UTF-8." in shown.text


async def test_lines_that_end_in_cr_are_lines(box):
    file = box.write("f", b"a\rb\rc\r")
    page, found, _, _ = await play(read(offset=2), calls("grep", pattern="^b$"), read(), write("f", "a\nd\n"))
    assert (page.text, found.text, file.read_bytes()) == ("b\nc\n", "f:2:b", b"a\rd\r")


@pytest.mark.parametrize(
    ("change", "is_seen"),
    [
        (lambda call, text: call.result(text, is_error=True), False),
        (lambda call, text: call.result("Withheld."), False),
        (lambda call, text: call.result(text[:5]), False),
        (lambda call, text: 1 / 0, False),
        (lambda call, text: call.result("> " + text.replace("\n", "\n> ")), True),
    ],
    ids=["error", "replaced", "cut", "broken", "quoted"],
)
async def test_a_read_counts_only_if_middleware_lets_the_model_see_it(box, change, is_seen):
    async def changing(call, next):
        result = await next(call)
        return change(call, result.text) if call.name == "read" else result

    file = box.write("a.py", "one\ntwo\n")
    steps = calls("read", path="a.py"), calls("write", path="a.py", content="new\n")
    await play(*steps, plugins=[middleware("tools/call", changing)])
    assert file.read_text() == ("new\n" if is_seen else "one\ntwo\n")
