import asyncio
import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rig.constrained import finish
from seamline.llm import Finish, ReasoningDelta, TextDelta, ToolSpec
from seamline_plugins.agent.constrained_calls.text_edits import (
    insert_json_member,
    merge,
    replace_line,
    rewrite,
    smallest_edit,
)
from seamline_plugins.agent.constrained_calls.translation import Decoder, Offer

CODE = "def f(a):\n    b = a + 1\n    return b\n"
LINES = st.lists(st.sampled_from(["a\n", "b\n", "  a\n", "ab\n", "\n", "c = 1\n"]), max_size=8)
TEXTS = st.builds(lambda lines, end: "".join(lines) + end, LINES, st.sampled_from(["", "a"]))


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("b = a + 1", "b = a + 2", "    b = a + 2\n"),
        ("    b = a + 1\n", "    b = a + 2\n", "    b = a + 2\n"),
        ("a + 1", "a + 2", "    b = a + 2\n"),
        ("b = a + 1", "b = a\nb += 1", "    b = a\n    b += 1\n"),
        ("b = a + 1", "b = a\n    b += 1", "    b = a\n    b += 1\n"),
        ("b = a + 1", "if a:\n    b = 1", "    if a:\n        b = 1\n"),
        ("b = a + 1", "if a:\n        b = 1", "    if a:\n        b = 1\n"),
        ("b = a + 1", "", ""),
    ],
)
def test_a_replaced_line_keeps_its_indentation(old, new, lines):
    assert replace_line(CODE, old, new) == f"def f(a):\n{lines}    return b\n"


@pytest.mark.parametrize(("old", "new"), [("b", "c"), ("", "c"), ("c = 1", "c = 2"), ("return b", "print(c)")])
def test_an_unclear_replacement_is_refused(old, new):
    assert replace_line(CODE, old, new) is None


@pytest.mark.parametrize(
    ("rewritten", "expected"),
    [
        ('{"a": {"b": 1, "c": 2}}', '{\n\t"a": {\n\t\t"b": 1,\n\t\t"c": 2\n\t}\n}\n'),
        ('{"a": {"c": 2}, "b": 1}', None),
    ],
)
def test_json_keeps_its_layout_and_its_keys(rewritten, expected):
    assert rewrite('{\n\t"a": {\n\t\t"b": 1\n\t}\n}\n', rewritten) == expected


@pytest.mark.parametrize(
    ("content", "rewritten", "added", "changed"),
    [
        (".env\n", "dist/", ".env\ndist/\n", None),
        ("flask\nrequests\n", "flask\nrich\n", "flask\nrequests\nrich\n", None),
        ("f(a)\n", "f(a, b)\n", "f(a, b)\n", "f(a, b)\n"),
        ("a = 1\n", "a = 2\n", "a = 1\na = 2\n", "a = 2\n"),
        ("recieve\n", "receive\n", "recieve\nreceive\n", "receive\n"),
    ],
)
def test_a_line_is_replaced_only_by_a_form_of_itself(content, rewritten, added, changed):
    assert (rewrite(content, rewritten, is_adding=True), rewrite(content, rewritten)) == (added, changed)


@pytest.mark.parametrize(
    ("neighbour", "new", "members"),
    [
        ('"a": 1,', '"c": 3', '"a": 1,\n  "c": 3,\n  "b": 2'),
        ('"b": 2', '"c": 3,', '"a": 1,\n  "b": 2,\n  "c": 3'),
        ('"b": 2', '"a": 3', None),
        ('"b": 2', "c = 3", None),
        ("}", '"c": 3', None),
    ],
)
def test_a_json_member_is_added_with_its_comma(neighbour, new, members):
    assert insert_json_member('{\n  "a": 1,\n  "b": 2\n}\n', neighbour, new) == (members and f"{{\n  {members}\n}}\n")


def test_a_json_member_is_not_added_beside_an_object_that_it_may_belong_in():
    assert insert_json_member('{\n  "a": {"b": 1}\n}\n', '"a": {"b": 1}', '"c": 2') is None


def test_deep_nesting_is_no_crash():
    assert rewrite('{"a": 1}', "[" * 100_000) is None


@given(TEXTS, TEXTS)
def test_an_addition_keeps_every_word(content, rewritten):
    assert set(content.split()) <= set(merge(content, rewritten, is_adding=True).split())


@given(TEXTS, TEXTS, st.booleans())
def test_a_merge_never_has_fewer_lines_and_has_every_line_of_the_new_text(content, rewritten, is_adding):
    if (merged := merge(content, rewritten, is_adding=is_adding)) is not None:
        before, new, after = ([line for line in text.splitlines() if line] for text in (content, rewritten, merged))
        assert len(after) >= len(before) and set(after) <= {*before, *new}
        remaining = iter(after)
        assert all(line in remaining for line in new)


@given(TEXTS)
def test_a_copy_that_differs_only_in_blank_lines_changes_nothing(content):
    assert merge(content, content.replace("\n\n", "\n") + "\n") == content


@given(TEXTS, TEXTS)
def test_the_smallest_edit_matches_once_and_gives_the_changed_text(content, changed):
    assume(content.strip() and content != changed)
    edit = smallest_edit(content, changed)
    assert content.find(edit["old"]) == content.rfind(edit["old"]) >= 0
    assert content.replace(edit["old"], edit["new"]) == changed


@given(st.text(max_size=30), st.text(max_size=200), st.integers(1, 9), st.booleans())
def test_a_streamed_answer_is_whole_however_it_is_split(thought, answer, size, is_escaped):
    text = json.dumps({"thought": thought, "call": finish(answer)}, ensure_ascii=is_escaped)

    async def pieces():
        for at in range(0, len(text), size):
            yield TextDelta(text[at : at + size])
        yield Finish("stop")

    async def decode():
        return [chunk async for chunk in Decoder(Offer([ToolSpec("finish", "", {})])).decode(pieces())]

    chunks = asyncio.run(decode())
    assert "".join(each.text for each in chunks if isinstance(each, ReasoningDelta)) == thought
    assert "".join(each.text for each in chunks if isinstance(each, TextDelta)) == answer
