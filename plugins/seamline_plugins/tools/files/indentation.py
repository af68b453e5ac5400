"""Translates the indentation that the model typed into the indentation that a file uses."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

_UNITS = ("\t", "    ", "  ", "   ")
_SAMPLE_CHARACTERS = 200_000

Pair = tuple[str, str]  # The indentation of one line, as typed and as in the file.


class UnclearIndentation(Exception):
    """The typed lines are nested in another way than the file's lines, or a new line could have several depths."""


class Reading(NamedTuple):
    """A rule: each `typed_unit` stands for one `real_unit`, and the block is `shift` levels deeper in the file."""

    typed_unit: str
    real_unit: str
    shift: int

    def apply(self, indent: str) -> str | None:
        levels, rest = _levels(indent, self.typed_unit)
        return self.real_unit * (levels + self.shift) + rest if levels + self.shift >= 0 else None


def indent_unit(text: str) -> str | None:
    """Return what a file most often adds to indent a line, or None if the file does not show it."""
    indents = re.findall(r"(?m)^([ \t]*+)\S", text[:_SAMPLE_CHARACTERS])
    steps = Counter(deeper.removeprefix(outer) for outer, deeper in pairwise(indents) if deeper.startswith(outer))
    return max((unit for unit in _UNITS if steps[unit]), key=steps.__getitem__, default=None)


class Indentation:
    """What the typed indentation means in one match.

    `first` is the pair of the first line, unless the match starts in the middle of a line. `later` has the pairs of the
    other lines. `wanted` has the indentation of the new text's lines after its first.
    """

    def __init__(self, first: Pair | None, later: list[Pair], wanted: list[str], unit: str | None) -> None:
        self.first, self.wanted, self.unit = first, wanted, unit
        self.pairs = later
        # A first line without indentation may belong to a block that was moved left, or merely start at its first word.
        if first and (first[0] or not first[1]):
            self.pairs = [first, *later]
        if not any(_is_nested_alike(self.pairs, tab) for tab in (4, 8, 2)):
            raise UnclearIndentation
        self.known = dict(self.pairs)
        self.is_literal = all(typed == real for typed, real in self.pairs)
        self._readings: list[Reading] | None = None

    def of(self, indent: str) -> str:
        """Return the file's indentation for a new line that was typed with `indent`."""
        if indent not in self.known:
            if self._readings is None:
                self._readings = self._best_readings()
            results = {reading.apply(indent) for reading in self._readings}
            if len(results) != 1 or (result := results.pop()) is None:
                raise UnclearIndentation
            self.known[indent] = result
        return self.known[indent]

    def of_first_line(self, indent: str) -> str:
        assert self.first
        typed, real = self.first
        if indent == typed:
            return real
        return self.of(indent) if self.first in self.pairs else real + self.of(indent).removeprefix(self.of(""))

    def _best_readings(self) -> list[Reading]:
        """Return the readings that explain every line of the match, and that fit the new lines best."""
        pairs = set(self.pairs) or {("", "")}
        indented = [real for _, real in pairs if real]
        if self.is_literal and (indented or not self.unit):
            return [Reading(" ", " ", 0)]
        has_tabs = any("\t" in real for real in indented)
        real_units = ["\t"] if has_tabs else [self.unit] if self.unit and (self.unit != "\t" or not indented) else None
        candidates = [(typed, real) for typed in _UNITS for real in real_units or _UNITS[1:]]
        readings = _readings_that_fit([*candidates, *[(" " * 8, "\t")] * has_tabs], pairs)
        if not (readings := [each for each in readings if len(each.typed_unit) < 8 or not each.shift]):
            return _readings_that_fit([(" ", " "), ("\t", "\t")], pairs)
        ranks = {reading: self._rank(reading) for reading in readings}
        return [reading for reading in readings if ranks[reading] == min(ranks.values())]

    def _rank(self, reading: Reading) -> tuple[int, ...]:
        """Lower is likelier: lines lie on whole levels, and each line is at most one level deeper than the last."""
        typed = [each for each, _ in self.pairs]
        blocks = [[_levels(each, reading.typed_unit) for each in block] for block in (typed, typed[:1] + self.wanted)]
        fits_first = bool(self.first and reading.apply(self.first[0]) == self.first[1])
        if fits_first and self.first not in self.pairs:
            blocks = [[(0, ""), *block] for block in blocks]
        is_same_kind = (reading.typed_unit == "\t") == (reading.real_unit == "\t")
        return (
            sum(reading.apply(each) is None for each in self.wanted),
            sum(bool(rest) for block in blocks for _, rest in block),
            not fits_first,
            sum(max(0, inner - outer - 1) for block in blocks for (outer, _), (inner, _) in pairwise(block)),
            bool(reading.shift) and not is_same_kind,
        )


def _levels(indent: str, unit: str) -> tuple[int, str]:
    """Return how many times `indent` starts with `unit`, and the rest, which aligns the line."""
    levels = (len(indent) - len(indent.lstrip(unit[0]))) // len(unit)
    return levels, indent[levels * len(unit) :]


def _readings_that_fit(units: list[Pair], pairs: set[Pair]) -> list[Reading]:
    typed, real = min(pairs)
    readings = (Reading(ours, theirs, _levels(real, theirs)[0] - _levels(typed, ours)[0]) for ours, theirs in units)
    return [reading for reading in readings if all(reading.apply(typed) == real for typed, real in pairs)]


def _is_nested_alike(pairs: list[Pair], tab: int) -> bool:
    """Return whether a line is deeper than another as typed exactly if it is deeper in the file."""
    widths = sorted({(len(typed.expandtabs(tab)), len(real.expandtabs(tab))) for typed, real in pairs})
    return all(outer[0] < inner[0] and outer[1] < inner[1] for outer, inner in pairwise(widths))
