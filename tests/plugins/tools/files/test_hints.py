"""An error shows the model what it needs for the next try, and a path that has one meaning finds its file."""

import os
import unicodedata

import pytest

from rig.agent import middleware, play, use
from rig.undo import edit, write
from rig.worlds import world  # noqa: F401
from seamline.testing import calls
from seamline.tools import ToolError
from seamline_plugins.tools.files.replace import Edit, replace_text

SETTINGS = "[web]\nhost = a\nport = 80\n\n[db]\nhost = a\nport = 80\n"
LONG = "".join(f"value_{number} = compute({number})\n" for number in range(3000))


def read(path, **more):
    return calls("read", path=path, **more)


def error_of(text, old, new="x"):
    with pytest.raises(ToolError) as raised:
        replace_text(text.encode(), Edit("f", old, new))
    return raised.value.message


def small_window(characters):
    async def log_window(call, next):
        call.session.append("model/window", {"result_characters": characters})
        return await next(call)

    return [middleware("tools/call", log_window)]


def test_an_ambiguous_edit_shows_each_place_with_enough_lines_to_tell_them_apart():
    problem, first, second = error_of(SETTINGS, "port = 80").split("\n\nAround ")
    assert "2 times in f (lines 3, 7)" in problem
    assert (first, second) == ("line 3:\n[web]\nhost = a\nport = 80", "line 7:\n[db]\nhost = a\nport = 80")


@pytest.mark.parametrize("text", [LONG, LONG.replace("\n", " ")], ids=["lines", "one line"])
@pytest.mark.parametrize("old", ["compute", "value_2999 = compte(2999)", ""])
def test_an_error_is_short(text, old):
    assert len(error_of(text, old)) < 1200


@pytest.mark.parametrize(
    ("text", "old", "new", "said"),
    [
        ("x = 1\ndef main():\n", "def mian():", "x", "starts at line 2:\ndef main():"),
        (SETTINGS, "[db]\nhost = b", "x", "starts at line 5:\n[db]\nhost = a"),
        (LONG, "value_2500 = compte(2500)", "x", "line 2501:\nvalue_2500 = compute(2500)"),
        (LONG, LONG[:20_000].replace("(500)", "(5)"), "x", "line 500:\nvalue_499 = compute(499)\nvalue_500"),
        ("a\nWe ship the Heron Edition on Monday at noon.\n", "heron edition", "x", "line 2:\nWe ship the Heron"),
        ("a\nserver.timeout_seconds: 30  # the wait\n", "timeout=5", "x", "line 2:\nserver.timeout_seconds"),
        ("a\nport = 8080\n", "port = 90", "port = 8080", "already at line 2"),
        ("a\nb\n", "a\\nb", "x", "a backslash and an n"),
        ("one\n", "zzz", "x", "The whole file is:\none"),
        ("", "zzz", "x", "empty, so use write"),
        (SETTINGS, "", "x", "The file ends with:\n[db]\nhost = a\nport = 80"),
        ("a\n", "a", "a", "nothing would change"),
    ],
    ids=range(12),
)
def test_a_miss_shows_the_real_text(text, old, new, said):
    assert said in error_of(text, old, new)


def test_an_empty_old_fills_an_empty_file():
    assert replace_text(b"", Edit("f", "", "a\n")).content == b"a\n"


async def test_an_error_does_not_quote_a_file_that_may_be_written_but_not_read(box):
    box.write(".env", "WORD=heron\nWORD=egret\n")
    edits = [edit(".env", old, "x") for old in ("WORD", "WORD=hero1", "")]
    results = await play(*edits, set={"approvals.allow.write": [".env"]})
    assert "appears 2 times" in results[0].text
    assert all(each.is_error and "heron" not in each.text and "egret" not in each.text for each in results)


async def test_no_hint_shows_what_a_denied_tool_would(box):
    box.write("src/plan.txt", "heron")
    missed = await use(edit("src/plan.txt", "egret", "x"), set={"approvals.deny.tool": ["read"]})
    assert "is not in" in missed.text and "heron" not in missed.text
    results = await play(read("src"), read("plan.md"), set={"approvals.deny.tool": ["glob"]})
    assert all(each.is_error and "plan.txt" not in each.text for each in results)


async def test_an_error_quotes_a_private_file_only_while_the_model_knows_what_it_holds(box):
    async def fill_in(call, next):
        if call.input.get("old") == "WORD=todo":
            box.write(".env", "WORD=heron\n")
        return await next(call)

    steps = write(".env", "WORD=todo\n"), edit(".env", "WORD=tod0", "x"), edit(".env", "WORD=todo", "x")
    rows, allowed = [middleware("tools/call", fill_in)], {"approvals.allow.write": [".env"]}
    _, known, changed = await play(*steps, plugins=rows, set=allowed)
    assert "WORD=todo" in known.text and changed.is_error and "heron" not in changed.text


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("app.py", "Did you mean src/app.py?"),
        ("project/src/app.py", "Did you mean src/app.py?"),
        ("readme.md", "Did you mean README.md?"),
        ("config.yml", "Did you mean config.yaml?"),
        ("cofig.yaml", "Did you mean config.yaml?"),
        ("env", "Did you mean .env?"),
        ("/path/to/app.py", "The workspace has src/app.py."),
        ("built.py", "Use glob"),
        ("plan.txt", "Use glob"),
    ],
)
async def test_a_missing_file_names_the_near_files_that_glob_would_list(box, path, said):
    for name in ("src/app.py", "README.md", "config.yaml", ".env", "out/built.py", "hidden/plan.txt"):
        box.write(name, "a")
    box.write(".gitignore", "out/")
    result = await use(read(path), set={"approvals.deny.read": ["hidden"]})
    assert result.is_error and said in result.text


async def test_an_edit_of_a_missing_file_or_a_folder_says_what_to_do(box):
    box.write("src/app.py", "a")
    near, absent, folder = await play(edit("app.py", "a", "b"), edit("new.txt", "", "b"), edit("src", "a", "b"))
    assert "src/app.py?" in near.text and "use write" in absent.text and "a folder" in folder.text


async def test_read_lists_a_folder_without_its_denied_names(box):
    for name in ("src/a.py", "src/deep/b.py", "src/plan.txt", "src/.env"):
        box.write(name, "a")
    listed, outside = await play(read("src"), read(".."), set={"approvals.deny.read": ["plan.txt"]})
    assert listed.text == "[src is a folder. It has:]\nsrc/.env\nsrc/a.py\nsrc/deep/"
    assert outside.is_error and "outside the workspace" in outside.text


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("at 9.41\u202fAM.txt", "at 9.41 AM.txt"),
        ("v 2.txt", "v\u00a02.txt"),
        (unicodedata.normalize("NFD", "résumé/a.txt"), "résumé/a.txt"),
        ("Ann\u2019s/Bob\u2019s.log", "Ann's/Bob's.log"),
    ],
)
async def test_a_name_that_looks_the_same_is_read_edited_and_written(box, stored, typed):
    box.write(".gitignore", "*.log")
    file = box.write(stored, "one")
    before = sorted(box.work.rglob("*"))
    shown, _, _ = await play(read(typed), edit(typed, "one", "two"), write(typed, "three"))
    assert (shown.text, file.read_text(), sorted(box.work.rglob("*"))) == ("one", "three", before)


async def test_a_write_says_that_it_made_no_copy_under_the_name_that_looks_the_same(box):
    box.write("a\u00a0b", "one")
    alike, exact = await play(write("a b", "one"), write("a\u00a0b", "one"))
    assert r"'a\xa0b', which only looks like" in alike.text and exact.text == "Wrote a\u00a0b."


async def test_a_new_file_goes_into_the_folder_that_looks_the_same(box, world):  # noqa: F811
    box.write("Ann\u2019s/a", "")
    _, listed = await play(write("Ann's/new one", "x"), read("Ann's"), **world)
    assert os.listdir() == ["Ann\u2019s"] and listed.text.endswith("Ann\u2019s/a\nAnn\u2019s/new one")


async def test_two_names_that_look_the_same_are_both_named_and_an_exact_name_wins(box):
    box.write("a\u00a0b", "one"), box.write("a\u202fb", "two")
    refused, exact = await play(write("a b", "x"), read("a\u202fb"))
    assert refused.is_error and r"'a\xa0b', 'a\u202fb'" in refused.text
    assert exact.text == "two" and len(os.listdir()) == 2


async def test_the_rules_for_the_real_name_apply_and_a_refusal_does_not_reveal_it(box):
    file = box.write("a\u00a0b", "heron")
    box.write("../outside/c\u00a0d", "heron")
    steps = edit("a b", "heron", "x"), read("../outside/c d"), read("../outside/e f")
    denied, there, absent = await play(*steps, set={"approvals.deny.write": ["a\u00a0b"]})
    assert denied.is_error and file.read_text() == "heron"
    assert there.text.replace("c d", "e f") == absent.text
    assert (await use(read("../outside/c d"), approve="all")).text == "heron"


async def test_a_look_alike_behind_a_link_with_a_private_name_is_private(box):
    (box.work / ".ssh").symlink_to(box.write("real/a\u00a0b", "heron").parent)
    assert "may hold secrets" in (await use(read(".ssh/a b"))).text


async def test_a_position_of_zero_is_the_start(box):
    box.write("f", "a\nb\n")
    first, whole = await play(read("f", offset=0, limit=1), read("f", limit=0, column=0))
    assert (first.text, whole.text) == ("a\n[There is more. Go on with offset=2.]", "a\nb\n")


async def test_pages_and_errors_fit_a_small_window(box):
    box.write("f", LONG), box.write("wide", "é".encode("latin-1") * 5000)
    page, wide, error = await play(read("f"), read("wide"), edit("f", "compute", "x"), plugins=small_window(1000))
    text, note = page.text.rsplit("\n", 1)
    assert LONG.startswith(text) and note == f"[There is more. Go on with offset={len(text.splitlines()) + 1}.]"
    assert all(500 < len(each.text) <= 1000 for each in (page, wide, error))
