import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.text import Text

from seamline.text import inert
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.markdown import MarkdownStream, markdown
from seamline_plugins.faces.chat.drawing.rows import as_ansi
from seamline_plugins.faces.chat.drawing.splitter import MAX_CODE_LENGTH, MAX_TABLE_ROWS, Splitter
from seamline_plugins.faces.chat.drawing.tables import table

# Capitals mark the text that must never be lost. The language of a fence may be lost.
SYNTAX = ["\n", "\n", "\n\n", " ", "    ", "\t", "\n```\n", "\n```python\n", "\n~~~\n", "`", "*", "**", "_", "~~", "|"]
SYNTAX += ["\n| A | B |\n|---|---|\n", "\n| C | D | E |", "\n- ", "\n1. ", "\n> ", "\n# ", "\n---\n", "\\", "\r\n"]
WORDS = [
    "WORD ",
    "X",
    "漢字",
    "<B>",
    "<!-- C -->",
    '[L](U "T")',
    "![I](P)",
    "\n[R]: Q\n",
    "[/BOLD]",
    "&#x202e;",
    "\x1b[2J",
]
WORDS += ["\u202e", "\x07", "LONG " * 90, "Z" * 450]
TEXTS = st.lists(st.sampled_from(SYNTAX + WORDS), max_size=25).map("".join)
CUTS = st.lists(st.integers(0, 1500), max_size=8).map(sorted)
quickly = settings(max_examples=60)


def chunks(text, cuts):
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def shown(text, width=40):
    return [row.plain.rstrip() for row in markdown(text, width)]


@quickly
@given(TEXTS, CUTS)
def test_the_pieces_add_up_to_the_text(text, cuts):
    splitter = Splitter()
    pieces = [piece for chunk in chunks(text, cuts) for piece in splitter.feed(chunk)] + splitter.rest()
    assert "".join(piece.text for piece in pieces) == text


@quickly
@given(TEXTS, CUTS)
def test_neither_chunks_nor_looks_at_the_rest_change_the_rows(text, cuts):
    stream, rows = MarkdownStream(), []
    for chunk in chunks(text, cuts):
        rows += stream.feed(chunk, 40)
        stream.rest(40)
    assert rows + stream.rest(40) == markdown(text, 40)


@quickly
@given(TEXTS, st.sampled_from([12, 40, 100]))
def test_no_word_is_lost_and_all_is_inert(text, width):
    written = "\n".join(as_ansi(row, True) for row in markdown(text, width))
    plain = re.sub(r"\x1b\[[\d;]*m", "", written)
    assert plain == inert(plain)
    without_languages = re.sub(r"(```|~~~)\s*\S+", "", text.replace("\n", " \0 "))
    assert not Counter(re.findall("[A-Z漢字]", without_languages)) - Counter(plain)


@pytest.mark.parametrize(
    ("opening", "unit"),
    [("", "word "), ("", "x"), ("```\n", "code\n"), ("```\n", "x"), ("|a|\n|-|\n", "|b|\n"), ("|", "x"), ("`", "a ")],
)
def test_what_waits_is_bounded_however_long_the_block(opening, unit):
    splitter = Splitter()
    splitter.feed(opening)
    for _ in range(300):
        splitter.feed(unit * 100)
        assert sum(len(piece.text) for piece in splitter.rest()) <= MAX_CODE_LENGTH


def test_a_long_paragraph_wraps_as_if_it_had_come_whole():
    rows = shown("- " + "one **two** `three four` " * 100, 52)
    assert rows == ["• " + "one two three four " * 2 + "one two", *rows[1:]]
    assert " ".join(rows).split()[1:] == ["one", "two", "three", "four"] * 100
    assert all(45 < len(row) <= 52 and row.startswith("  ") for row in rows[1:-1])


def test_the_usual_markup_is_drawn():
    source = """

# Plan
1. Read *all* of the `file`, and then think about it
   - see [docs](http://x.y/z)


> <b>quoted</b>
```sh
ls   *.py *.md # a line that is longer than the window
```
| Name | Size |
|:--|--:|
| a \\| b | 10 |

    __init__
"""
    assert shown(source) == [
        "Plan",
        "1. Read all of the file, and then think",
        "   about it",
        "   • see docs (http://x.y/z)",
        "",
        "│ <b>quoted</b>",
        "",
        "  ls   *.py *.md # a line that is longer than the window",
        "",
        "Name    Size",
        "─────   ────",
        "a | b     10",
        "",
        "    __init__",
    ]


def test_a_fence_in_a_longer_fence_is_code():
    assert shown("````md\n```\n*a*\n```\n````\n*b*") == ["  ```", "  *a*", "  ```", "", "b"]


def test_a_string_keeps_its_colour_over_several_lines():
    *_, inside, _, outside = markdown('```python\n"""\n' + "import\n" * 40 + '"""\nimport\n```', 40)
    assert inside.plain == outside.plain and as_ansi(inside, True) != as_ansi(outside, True)


def test_half_a_surrogate_pair_waits_for_the_other():
    stream = MarkdownStream()
    assert [row.plain for chunk in ("\ud83d", "\ude00\n") for row in stream.feed(chunk, 40)] == ["😀"]


def test_a_tall_table_continues_under_its_heading():
    rows = shown("| Name |\n|---|\n" + "| x |\n" * (MAX_TABLE_ROWS + 5))
    assert (rows.count("Name"), rows.count("x")) == (2, MAX_TABLE_ROWS + 5)


def test_a_table_too_wide_for_the_window_becomes_records():
    rows = table([Text(name) for name in ("First", "Second", "Third")], [[Text("a"), Text("b"), Text("c")]], 15)
    assert [row.plain for row in rows] == ["First: a", "Second: b", "Third: c"]


def test_a_change_has_the_line_numbers_of_the_file():
    lines = ["@@ line 9", " a", "+b", "@@ line 20", "-c", " d", "[and more]"]
    rows = [row.plain.split() for row in blocks.change(lines, 40)]
    assert rows == [["9", "a"], ["10", "+", "b"], ["⋮"], ["20", "-", "c"], ["21", "d"], ["[and", "more]"]]
