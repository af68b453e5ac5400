"""Two contents as a few lines that a person can read, and that a terminal will not obey."""

import re
from collections.abc import Iterator
from itertools import islice
from os.path import commonprefix

from seamline.text import counted, inert

MOST_LINES = 30
WIDEST_LINE = 160
_CONTEXT = 2
_MOST_COMPARED = 2000  # difflib takes time that grows with the square of this.


def diff(now: bytes | None, then: bytes | None) -> list[str]:
    now, then = now or b"", then or b""
    if b"\0" in now or b"\0" in then:
        return [f"[not UTF-8 text: {counted(len(now), 'byte')} now, and {len(then):,} after undo]"]
    old, new = _lines(now), _lines(then)
    if old == new:
        return ["[only the ends of lines differ]"] * (now != then)
    lines = list(islice(_hunks(old, new), MOST_LINES + 1))
    return [*lines[:MOST_LINES], "[and more]"] if lines[MOST_LINES:] else lines


def _lines(content: bytes) -> list[str]:
    lines = re.split("\r?\n", content.decode(errors="backslashreplace"))
    return lines if lines[-1] else lines[:-1]


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    from difflib import SequenceMatcher

    start = max(0, len(commonprefix([old, new])) - _CONTEXT)
    same_end = max(0, len(commonprefix([old[start:][::-1], new[start:][::-1]])) - 2 * _CONTEXT)
    old, new = old[start : len(old) - same_end], new[start : len(new) - same_end]
    hunks = list(SequenceMatcher(None, old[:_MOST_COMPARED], new[:_MOST_COMPARED]).get_grouped_opcodes(_CONTEXT))
    is_cut = max(len(old), len(new)) > _MOST_COMPARED
    for hunk in hunks[:-1] if is_cut and hunks[1:] else hunks:  # The last may be only the work of the cut.
        yield f"@@ line {start + hunk[0][1] + 1}"
        for kind, old_from, old_to, new_from, new_to in hunk:
            gone, come = old[old_from:old_to], [] if kind == "equal" else new[new_from:new_to]
            column = len(commonprefix([gone[0], come[0]])) if gone and come else 0
            yield from ((" " if kind == "equal" else "-") + _clipped(line, column) for line in gone)
            yield from ("+" + _clipped(line, column) for line in come)
    yield from ["[and more]"] * is_cut


def _clipped(line: str, column: int) -> str:
    """A long line is shown around `column`."""
    start = max(0, min(column - WIDEST_LINE // 2, len(line) - WIDEST_LINE))
    return "…" * bool(start) + inert(line[start : start + WIDEST_LINE]) + "…" * (len(line) > start + WIDEST_LINE)
