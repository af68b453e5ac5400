"""An edit that differs from the file only in what cannot be seen."""

import re
import unicodedata

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rig.agent import use
from seamline.testing import calls
from seamline.tools import ToolError
from seamline_plugins.tools.files.loose_match import Folded
from seamline_plugins.tools.files.replace import Edit, replace_text


def edited(text, old, new, everywhere=False):
    return replace_text(text.encode(), Edit("f", old, new, everywhere)).content.decode()


def attempt(*arguments):
    """Return the edited text, or else the error's message."""
    try:
        return edited(*arguments), None
    except ToolError as error:
        return None, error.message


CASES = {
    "spaces for a tab": ("if x {\n\tgo(1)\n}\n", "    go(1)", "    go(2)\n    end()", "if x {\n\tgo(2)\n\tend()\n}\n"),
    "a deeper new line": (
        "f {\n\tgo()\n}\n",
        "    go()",
        "    if a {\n        go()\n    }",
        "f {\n\tif a {\n\t\tgo()\n\t}\n}\n",
    ),
    "a tab for spaces": ("if a:\n    b\n", "if a:\n\tb", "if a:\n\tif c:\n\t\tb", "if a:\n    if c:\n        b\n"),
    "two spaces for four": ("if a:\n    b\n", "if a:\n  b", "if a:\n  if c:\n    b", "if a:\n    if c:\n        b\n"),
    "four spaces for two": ("a:\n  b: 1\n", "a:\n    b: 1", "a:\n    b:\n        c: 1", "a:\n  b:\n    c: 1\n"),
    "eight spaces for a tab": ("a\n\tb\n", "a\n        b", "a\n        b\n                c", "a\n\tb\n\t\tc\n"),
    "a block moved left": (
        "class A:\n    def f():\n        x\n",
        "def f():\n    x\n",
        "def f():\n    if y:\n        x\n\ndef g():\n    z\n",
        "class A:\n    def f():\n        if y:\n            x\n\n    def g():\n        z\n",
    ),
    "a start at the first word": (
        "f {\n\tif a {\n\t\tb\n\t}\n}\n",
        "if a {\n        b",
        "if a {\n        b\n    } else {\n        c",
        "f {\n\tif a {\n\t\tb\n\t} else {\n\t\tc\n\t}\n}\n",
    ),
    "a removed block": ("if a:\n    b\n    c\n    d\n", "b\nc\n", "", "if a:\n    d\n"),
    "a removed first line": ("f:\n\tif a:\n\t\tb\n", "    if a:\n        b", "    b", "f:\n\tb\n"),
    "a line before": ("f:\n\ta\n\tb\n", "a\nb", "z\na\nb", "f:\n\tz\n\ta\n\tb\n"),
    "alignment": ("f {\n\t/*\n\t */\n", "    /*\n     */", "    /*\n     * a\n     */", "f {\n\t/*\n\t * a\n\t */\n"),
    "tabs and spaces at one depth": ("\ta\n    b\n", "    a\n    b", "    A\n    B", "\tA\n    B\n"),
    "the next line's indentation": ("f\n\ta\n\tb\n", "    a\n    ", "    a\n    z\n    ", "f\n\ta\n\tz\n\tb\n"),
    "trailing spaces stay": ("a  \nb\t\nc \n", "a\nb\nc", "a\nB\nC", "a  \nB\t\nC \n"),
    "typed trailing spaces": ("a\nb\n", "a \nb ", "a \nc ", "a\nc\n"),
    "spaces on a blank line": ("a\n  \nb\n", "a\n\nb", "a\n\nc", "a\n  \nc\n"),
    "no last line break": ("a\nb", "b\n", "b\nc\n", "a\nb\nc"),
    "CRLF": ("a\r\n\tb\r\n", "a\n    b\n", "a\n    b\n    c\n", "a\r\n\tb\r\n\tc\r\n"),
    "a no-break space": ("10\u00a0km far\n", "10 km far", "10 km away", "10\u00a0km away\n"),
    "curly quotes": ("It\u2019s “fine” hre.\n", 'It\'s "fine" hre', 'It\'s "fine" here', "It\u2019s “fine” here.\n"),
    "curly quotes in code": ('a = "x"\n', "a = “x”", "a = “x”\nb = “y”", 'a = "x"\nb = "y"\n'),
    "decomposed accents": ("cafe\u0301 noir\n", "caf\u00e9 noir", "caf\u00e9 vert", "cafe\u0301 vert\n"),
    "composed Hangul": ("한 1\n", unicodedata.normalize("NFD", "한 1"), unicodedata.normalize("NFD", "한 2"), "한 2\n"),
    "a zero-width space": ("to\u200bken = 1\n", "token = 1", "token = 2", "to\u200bken = 2\n"),
    "columns": ("a\t1\n", "a    1", "a    2\nb    3", "a\t2\nb\t3\n"),
    "a byte-order mark": ("\ufeffa\n\tb\n", "a\n  b", "z\na\n  b", "\ufeffz\na\n\tb\n"),
}


@pytest.mark.parametrize(("before", "old", "new", "after"), CASES.values(), ids=CASES)
def test_the_edit_is_made_in_the_style_of_the_file(before, old, new, after):
    assert edited(before, old, new) == after


@pytest.mark.parametrize(
    ("before", "old", "new", "said"),
    [
        ("a\n\tgo()\nb\n\t\tgo()\n", "    go()", "    stop()", "appears 2 times"),
        ("if a:\n  x\ny\n", "if a:\n  x\n  y", "if a:\n  x\n  z", "other indentation.*\nif a:\n  x\ny"),
        ("a:\n    b:\n        c\n        d\n", "    c\n    d", "    c\ne", "other indentation"),
        ("max  = 10\n", "x = 1", "x = 2", "is not in f"),
        ("a b\n", "ab", "c", "is not in f"),
        ("a\n\nb\n", "a\nb", "c", "is not in f"),
        ("un cafe\u0301\n", "un  cafe", "c", "is not in f"),
        ("it\u2019s\n", "it's", "it\u2019s", "already has your new text"),
        ("if a:\n    x\n", "if a:\n  x", "if a:\n    x", "already has your new text"),
    ],
    ids=["two", "nesting", "depth", "within words", "no space", "blank line", "accent", "done", "indented"],
)
def test_a_difference_that_can_be_seen_or_has_two_readings_is_refused(before, old, new, said):
    with pytest.raises(ToolError, match=said):
        edited(before, old, new)


def test_an_exact_match_wins_and_is_replaced_as_typed():
    assert edited("\tgo()\n  go()\n", "  go()", "  a\n     b") == "\tgo()\n  a\n     b\n"


def test_replace_all_fits_each_place():
    assert edited("a\n\tgo()\n\t\tgo()\n", "    go()", "    b\n    c", True) == "a\n\tb\n\tc\n\t\tb\n\t\tc\n"


def test_a_legacy_file_keeps_the_bytes_that_would_be_look_alikes_in_utf8():
    content = b"\xe9 \xc2\xa0\n\tb\n"
    assert replace_text(content, Edit("f", "    b", "    c")).content == content.replace(b"b", b"c")


def test_repetitive_text_ends_in_an_error():
    with pytest.raises(ToolError, match="is not in f"):
        edited("aa  " * 50_000, "a " + "aa " * 20_000, "b")


async def test_the_model_is_told_that_the_match_was_loose(box):
    file = box.write("f", b"\ta\n")
    result = await use(calls("edit", path="f", old="    a", new="    b"))
    assert file.read_text() == "\tb\n" and result.text.startswith("Edited f. It keeps its own spacing")


UNITS = st.sampled_from(["\t", "  ", "    "])
STEPS = st.lists(st.integers(-2, 1), min_size=2, max_size=8)


@given(STEPS, UNITS, UNITS, st.data())
def test_an_edit_in_any_style_gives_the_file_that_an_edit_in_its_own_style_would(steps, unit, typed_unit, data):
    depths = [0, 1]
    for step in steps:
        depths.append(max(0, depths[-1] + step))
    lines = [(depth, f"it's line{number}é") for number, depth in enumerate(depths)]
    start = data.draw(st.integers(0, len(lines) - 2))
    end = data.draw(st.integers(start + 2, len(lines)))
    at = data.draw(st.integers(start, end - 1))
    depth = lines[at][0]
    change = data.draw(
        st.sampled_from([[(depth, "other")], [lines[at], (depth + 1, "in")], [lines[at], (depth, "on")]])
    )
    new = [*lines[start:at], *change, *lines[at + 1 : end]]
    ending = data.draw(st.sampled_from(["\n", "\r\n"]))

    def saved(lines):
        fancy = (
            (depth, text.replace("'s ", "\u2019s\u00a0").replace("é", "e\u0301\u200b \t")) for depth, text in lines
        )
        return "".join(unit * depth + text + ending for depth, text in fancy)

    def typed(lines):
        return "".join(f"{typed_unit * depth}{text}\n" for depth, text in lines)

    result, error = attempt(saved(lines), typed(lines[start:end]), typed(new))
    if error:
        assert "other indentation" in error
        assume(False)
    assert result.replace("other \t", "other") == saved([*lines[:start], *new, *lines[end:]])


SYMBOLS = ["a", "b", " ", "\t", "\n", "\u00a0", "\u2019", "'", "\u200b", "é", "e\u0301", "\u0301", "."]
texts = st.lists(st.sampled_from(SYMBOLS), max_size=8).map("".join)


@given(texts, texts, texts, texts, st.booleans())
def test_a_loose_edit_changes_only_its_match_and_gives_the_words_of_new(before, inside, after, new, everywhere):
    def words(text):
        return re.sub(r"\s+", " ", Folded(text).text)

    old = "<" + Folded(inside).text.replace(" ", "   ") + ">"
    result, error = attempt(f"{before}.<{inside}>.{after}", old, f"<{new}>", everywhere)
    if error:
        assert re.search("indentation|nothing would change", error)
    else:
        assert result.startswith(before + ".<") and result.endswith(">." + after)
        assert words(result[len(before) + 1 : len(result) - len(after) - 1]) == words(f"<{new}>")


@given(texts, texts, texts, st.booleans())
def test_any_edit_is_made_or_explained(text, old, new, everywhere):
    result, error = attempt(f"<\n{text}\n>", old, new, everywhere)
    assert error or (result.startswith("<") and result.endswith(">") and result != f"<\n{text}\n>")
