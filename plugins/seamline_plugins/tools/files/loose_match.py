"""Finds text that differs from a file's text only in what cannot be seen, and fits its replacement to the file.

Both texts are folded: each character becomes its plain look-alike, and spacing is reduced to the line breaks and to one
space between words. All text here has LF line endings.
"""

import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import regex

from seamline.text import same_start
from seamline_plugins.tools.files.checks import LOOK_ALIKES
from seamline_plugins.tools.files.indentation import Indentation

_PLAIN = LOOK_ALIKES | str.maketrans("\t\u2010\u2011\u2012\u2013\u2212", " -----")
_ZERO_WIDTH = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0e\ufe0f\ufeff"
_SPACES = " " + "".join(chr(code) for code, plain in _PLAIN.items() if plain == ord(" "))
_BLANKS = _SPACES + _ZERO_WIDTH
# The repeat is bounded, since the time to normalize a run of marks grows with its square.
_MARKS = rf"(?:(?![{_ZERO_WIDTH}])[\p{{M}}\p{{NFC_QC=M}}]){{1,30}}"
_FOLDED_IN_ASCII = regex.compile("([ \n]{2,})")
_FOLDED = regex.compile(rf"([ \n{_ZERO_WIDTH}]{{2,}}|[{_ZERO_WIDTH}])|[^ \n]?{_MARKS}|\p{{NFC_QC=N}}")
_SYMBOL = regex.compile(rf"[{_SPACES}][{_BLANKS}]*|.(?:{_MARKS})?[{_ZERO_WIDTH}]*")  # What looks like one character.
_WITHIN_WORD = regex.compile("[A-Za-z0-9_]{2}")

Span = tuple[int, int]


class Folded:
    """A folded text, which knows where each of its offsets lies in the original."""

    def __init__(self, original: str) -> None:
        # The end of each piece whose length changed, in the folded text and in the original.
        self._ends, self._original_ends = [0], [0]
        plain = original.translate(_PLAIN)
        self.text = (_FOLDED_IN_ASCII if plain.isascii() else _FOLDED).sub(self._fold, plain)

    def _fold(self, found: regex.Match[str]) -> str:
        piece = found[0]
        folded = "\n" * piece.count("\n") or " " * (" " in piece) if found[1] else unicodedata.normalize("NFC", piece)
        if len(folded) != len(piece):
            self._ends.append(self._ends[-1] + found.start() - self._original_ends[-1] + len(folded))
            self._original_ends.append(found.end())
        return folded

    def original_offset(self, offset: int) -> int:
        """Map an offset that is not inside spacing. It lands after any zero-width characters."""
        index = bisect_right(self._ends, offset) - 1
        return self._original_ends[index] + offset - self._ends[index]


def find_loosely(text: str, old: str, overlapping: bool) -> Iterator[Span]:
    """Yield each part of `text` that has the words and the line breaks of `old`. No part splits a word."""
    if not (core := old.strip(_BLANKS + "\n")):
        return
    before, after = old[: old.index(core[0])], old[old.rindex(core[-1]) + 1 :]
    folded, wanted = Folded(text), Folded(core).text
    at, taken, budget = folded.text.find(wanted), 0, 20 * len(text) + 1_000_000
    while at >= 0 and (budget := budget - len(wanted)) > 0:  # Repetitive text could otherwise take quadratic time.
        first, last = folded.original_offset(at), folded.original_offset(at + len(wanted))
        start, end = _extend_left(text, first, before), _extend_right(text, last, after)
        is_whole = not any(edge and _WITHIN_WORD.match(text, edge - 1) for edge in (first, last))
        if start is not None and end is not None and is_whole and (overlapping or start >= taken):
            yield start, end
            taken = end
        at = folded.text.find(wanted, at + (len(wanted) if taken == end and not overlapping else 1))


def _extend_left(text: str, at: int, spacing: str) -> int | None:
    """Move `at` back over the file's version of `spacing`. Return None if the file has none."""
    for _ in range(spacing.count("\n")):
        if not (at := _skip_back(text, at)) or text[at - 1] != "\n":
            return None
        at -= 1
    if not spacing.partition("\n")[0].strip(_ZERO_WIDTH):
        return at
    start = _skip_back(text, at)
    return start if start < at or "\n" in spacing or text[at - 1 : at] in "\n" else None


def _extend_right(text: str, at: int, spacing: str) -> int | None:
    """Move `at` on over the file's version of `spacing`. The end of the file stands in for one line break."""
    for left in reversed(range(spacing.count("\n"))):
        if (at := _skip(text, at)) == len(text) and not left:
            return at
        if text[at : at + 1] != "\n":
            return None
        at += 1
    if not spacing.rpartition("\n")[2].strip(_ZERO_WIDTH):
        return at
    end = _skip(text, at)
    return end if end > at or "\n" in spacing or text[at : at + 1] in "\n" else None


def _skip_back(text: str, at: int) -> int:
    while at and text[at - 1] in _BLANKS:
        at -= 1
    return at


def _skip(text: str, at: int) -> int:
    while at < len(text) and text[at] in _BLANKS:
        at += 1
    return at


class Line(NamedTuple):
    indent: str  # A blank line is all indentation.
    body: str
    tail: str  # The trailing spaces.

    @classmethod
    def of(cls, line: str) -> "Line":
        rest = line.lstrip(_BLANKS)
        body = rest.rstrip(_SPACES)
        return cls(line[: len(line) - len(rest)], body, rest[len(body) :])


def refit(text: str, span: Span, old: str, new: str, unit: str | None) -> tuple[int, int, str]:
    """Return the span to replace for a loose match, and `new` in the file's style. Or raise `UnclearIndentation`.

    What `new` shares with `old` stays as the file has it. `unit` is the file's unit of indentation.
    """
    start, end = span
    if text.count("\n", start, end) < old.count("\n"):  # The file lacks its last line break, and stays so.
        old, new = old.rpartition("\n")[0], new.removesuffix("\n")
    margin, after = _skip_back(text, start), _skip(text, end)
    starts_line = text[margin - 1 : margin] in "\n" and bool(old.partition("\n")[0].strip(_BLANKS))
    start = margin if starts_line else start
    if (actual := text[start:end]) == new:
        return start, end, actual
    typed, real, wanted = ([Line.of(line) for line in each.split("\n")] for each in (old, actual, new))
    # Where the match ends inside a line, a last line of spacing alone is the indentation of the text that follows.
    is_continued = text[after : after + 1] not in "\n" and not old.endswith("\n")

    def has_text(lines: list[Line], index: int) -> bool:
        return bool(lines[index].body or (is_continued and index == len(lines) - 1))

    indentation = Indentation(
        (typed[0].indent, real[0].indent) if starts_line else None,
        [(typed[index].indent, real[index].indent) for index in range(1, len(typed)) if has_text(typed, index)],
        [wanted[index].indent for index in range(1, len(wanted)) if has_text(wanted, index)],
        unit,
    )
    lines, substitutes = [], _substitutes(typed, real, actual)
    for index, source in enumerate(_pair_lines(old.split("\n"), new.split("\n"))):
        indent, body, tail = wanted[index]
        was, kept = (Line("", "", ""),) * 2 if source is None else (typed[source], real[source])
        # The first line and the last line of a match may be parts of lines, so their spacing fits nowhere else.
        is_like_source = source is not None and (index == 0) == (source == 0)
        if is_like_source and indent == was.indent and has_text(wanted, index) == has_text(typed, source or 0):
            indent = kept.indent
        elif has_text(wanted, index) and (index or starts_line):
            indent = indentation.of(indent) if index else indentation.of_first_line(indent)
        if body and tail == was.tail and (index == len(wanted) - 1) == (source == len(typed) - 1):
            tail = kept.tail
        lines.append(indent + _merge(was.body, body, kept.body, substitutes) + tail)
    return start, end, "\n".join(lines)


def _pair_lines(old: list[str], new: list[str]) -> list[int | None]:
    """For each new line, return the index of the old line that it repeats or changes, if there is one."""
    head = same_start(old, new)
    tail = same_start(old[head:][::-1], new[head:][::-1])
    places: dict[str, deque[int]] = defaultdict(deque)
    for index in range(head, len(old) - tail):
        places[old[index].strip(_BLANKS)].append(index)
    middle = new[head : len(new) - tail]
    sources = [found.popleft() if (found := places.get(line.strip(_BLANKS))) else None for line in middle]
    free, following = {index for found in places.values() for index in found}, head
    for number, source in enumerate(sources):
        if source is None and following in free:
            free.remove(following)
            sources[number] = source = following
        following = following if source is None else source + 1
    return [*range(head), *sources, *range(len(old) - tail, len(old))]


def _substitutes(typed_lines: list[Line], real_lines: list[Line], actual: str) -> dict[str, str]:
    """Return what was typed by mistake, such as curly quotes in code or spaces for a tab, and what the file has."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for typed, real in zip(typed_lines, real_lines, strict=True):
        with suppress(ValueError):
            for ours, theirs in zip(_SYMBOL.findall(typed.body), _SYMBOL.findall(real.body), strict=True):
                seen[ours][theirs] += 1
    symbols = set(_SYMBOL.findall(actual))
    return {
        ours: theirs
        for ours, counts in seen.items()
        for theirs, _ in counts.most_common(1)
        if ours not in symbols and (not ours.isascii() or (len(ours) > 1 and "\t" in theirs))
    }


def _merge(old: str, new: str, actual: str, substitutes: dict[str, str]) -> str:
    """Change one line of the file from `old` to `new`. The start and the end that they share come from `actual`."""
    if old == new:
        return actual
    typed, wanted, real = (_SYMBOL.findall(each) for each in (old, new, actual))
    head = same_start(typed, wanted) if len(typed) == len(real) else 0
    tail = same_start(typed[head:][::-1], wanted[head:][::-1]) if len(typed) == len(real) else 0
    middle = (substitutes.get(each, each) for each in wanted[head : len(wanted) - tail])
    return "".join([*real[:head], *middle, *real[len(real) - tail :]])
