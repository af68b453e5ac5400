"""Finds text that differs from a file's text only in what cannot be seen, and fits its replacement to the file.

Both texts are folded: each character becomes its plain look-alike, and spacing is reduced to the line breaks and to one
space between words. All text here has LF line endings.
"""

import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

import regex

from seamline.text import same_start
from seamline_plugins.tools.files.checks import LOOK_ALIKES
from seamline_plugins.tools.files.indentation import Indentation, indent_unit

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


class Refitter:
    """Rewrites `new` for each loose match of `old`. What `new` shares with `old` stays as the file has it."""

    def __init__(self, text: str, old: str, new: str) -> None:
        self.text, self.old, self.new, self.unit = text, old, new, indent_unit(text)

    def change(self, start: int, end: int) -> tuple[int, int, str]:
        """Return the span to replace and its replacement, or raise `UnclearIndentation`."""
        text, old, new = self.text, self.old, self.new
        if text[start:end].count("\n") < old.count("\n"):  # The file lacks its last line break, and stays so.
            old, new = old.rpartition("\n")[0], new.removesuffix("\n")
        margin = _skip_back(text, start)
        starts_line = text[margin - 1 : margin] in "\n" and bool(old.partition("\n")[0].strip(_BLANKS))
        start = margin if starts_line else start
        actual = text[start:end]
        if actual == new:
            return start, end, actual
        typed_lines, real_lines, new_lines = old.split("\n"), actual.split("\n"), new.split("\n")
        pairs = [(_split(typed), _split(real)) for typed, real in zip(typed_lines, real_lines, strict=True)]
        ends_line = text[(after := _skip(text, end)) : after + 1] in "\n"
        # A last line of spacing alone is the indentation of the text that follows the match.
        indents = [(typed[0], real[0]) for typed, real in pairs[1:] if typed[1]]
        if len(pairs) > 1 and pairs[-1][0][0] and not pairs[-1][0][1] and not ends_line:
            indents.append((pairs[-1][0][0], pairs[-1][1][0]))
        first = (pairs[0][0][0], pairs[0][1][0]) if starts_line else None
        splits = list(map(_split, new_lines))
        indentation = Indentation(first, indents, [indent for indent, body, _ in splits[1:] if body], self.unit)
        substitutes = _substitutes([(typed[1], real[1]) for typed, real in pairs], actual)

        lines = []
        for number, (source, (indent, body, tail)) in enumerate(
            zip(_pair_lines(typed_lines, new_lines), splits, strict=True)
        ):
            is_continued = number == len(splits) - 1 and not ends_line and bool(indent or not number)
            typed, real = pairs[source] if source is not None else (("", "", ""),) * 2
            # Only a first line can start in the middle of one of the file's lines.
            is_alike = source is not None and indent == typed[0] and (bool(source) == bool(number) or bool(indent))
            if is_alike and (bool(body) == bool(typed[1]) or is_continued) and (number or starts_line or not source):
                indent = real[0]
            elif not number:
                indent = indentation.of_first_line(indent) if starts_line and (body or is_continued) else indent
            elif body or is_continued:
                indent = indentation.of(indent)
            tail = real[2] if body and tail == typed[2] else tail
            lines.append(indent + _merge(typed[1], body, real[1], substitutes) + tail)
        return start, end, "\n".join(lines)


def _split(line: str) -> tuple[str, str, str]:
    """Return a line's indentation, its text, and its trailing spaces. A blank line is all indentation."""
    rest = line.lstrip(_BLANKS)
    body = rest.rstrip(_SPACES)
    return line[: len(line) - len(rest)], body, rest[len(body) :]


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


def _substitutes(bodies: list[tuple[str, str]], actual: str) -> dict[str, str]:
    """Return what was typed by mistake, such as curly quotes in code or spaces for a tab, and what the file has."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for typed, real in bodies:
        with suppress(ValueError):
            for ours, theirs in zip(_SYMBOL.findall(typed), _SYMBOL.findall(real), strict=True):
                seen[ours][theirs] += 1
    symbols = set(_SYMBOL.findall(actual))
    return {
        typed: real
        for typed, counts in seen.items()
        for real, _ in counts.most_common(1)
        if typed not in symbols and (not typed.isascii() or (len(typed) > 1 and "\t" in real))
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
