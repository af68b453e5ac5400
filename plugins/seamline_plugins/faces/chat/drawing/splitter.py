"""Cuts Markdown, as it streams in, into pieces whose look nothing later can change.

A piece is a line, a part of a long line, or a table. So the work is linear in the text, and the pieces are the same
wherever the stream was cut into chunks.
"""

import copy
import re
from typing import Literal, NamedTuple

LONGEST_PROSE = 400
LONGEST_CODE = 4000
TALLEST_TABLE = 40

MARKER = r"(?:[-*+]|\d{1,9}[.)]) +"  # Of an item in a list.
OPENING = re.compile(rf"(?P<indent>\s*(?P<marker>{MARKER})?)(?P<fence>`{{3,}}(?=[^`]*$)|~{{3,}})(?P<info>.*)")
_ITEM = re.compile(rf"\s*{MARKER}")
_PART = re.compile(rf"[^\n]{{1,{LONGEST_CODE}}}\n?|\n")
_SPAN_OR_SPACE = re.compile(r"`+|\*+|~~|[\[\]]| ")

Kind = Literal["prose", "opening", "code", "closing", "table"]


class Piece(NamedTuple):
    kind: Kind
    text: str  # Its source. All of them, joined, are what was fed.


class Splitter:
    def __init__(self) -> None:
        self._line = ""  # What has come of the present one, and is in no piece yet.
        self._cut_kind: Kind | None = None  # Of the present line, if a part of it is in a piece.
        self._fence = ""  # That opened the present code block.
        self._is_in_list = False
        self._table: tuple[str, ...] = ()

    def feed(self, text: str) -> list[Piece]:
        """The pieces that `text` finishes."""
        pieces = []
        for part in _PART.finditer(text):
            self._line += part[0]
            while len(self._line) > LONGEST_PROSE and (cut := self._cut()):
                pieces += cut
            if self._line.endswith("\n"):
                pieces += self._end_line()
        return pieces

    def rest(self) -> list[Piece]:
        """What would be left if the text ended here. It changes nothing."""
        ending = copy.copy(self)
        return [*(ending._end_line() if ending._line else ()), *ending._end_table()]

    def _end_line(self) -> list[Piece]:
        line, cut_kind = self._line, self._cut_kind
        self._line, self._cut_kind = "", None
        if cut_kind:
            return [Piece(cut_kind, line)]
        kind = self._classify(line[:LONGEST_PROSE])
        if kind == "prose" and (opening := OPENING.match(line)):
            kind, self._fence = "opening", opening["fence"]
        elif self._fence and line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
            kind, self._fence = "closing", ""
        if kind != "table":
            return [*self._end_table(), Piece(kind, line)]
        self._table += (line,)
        return self._end_table() if len(self._table) == TALLEST_TABLE else []

    def _cut(self) -> list[Piece]:
        """Take the start off a line that is too long to wait for."""
        kind = self._cut_kind or self._classify(self._line[:LONGEST_PROSE])
        if len(self._line) <= (LONGEST_PROSE if kind == "prose" else LONGEST_CODE):
            return []
        self._cut_kind = "code" if kind == "code" else "prose"
        end = LONGEST_CODE if kind == "code" else _break_in(self._line[:LONGEST_PROSE])
        start, self._line = self._line[:end], self._line[end:]
        return [*self._end_table(), Piece(self._cut_kind, start)]

    def _classify(self, line: str) -> Kind:
        if self._fence:
            return "code"
        if line.startswith(("    ", "\t")) and not self._is_in_list and line.strip() and not OPENING.match(line):
            return "code"
        if line.strip():
            self._is_in_list = bool(_ITEM.match(line)) or (self._is_in_list and line[0].isspace())
        return "table" if line.lstrip().startswith("|") else "prose"

    def _end_table(self) -> list[Piece]:
        rows, self._table = self._table, ()
        return [Piece("table", "".join(rows))] if rows else []


def _break_in(text: str) -> int:
    """After the last space, if possible one outside code, emphasis and links."""
    open_spans: set[str] = set()
    best = 0
    for found in _SPAN_OR_SPACE.finditer(text):
        if found[0] != " ":
            open_spans ^= {found[0].replace("]", "[")}
        elif not open_spans and found.end() > len(text) // 4:
            best = found.end()
    return best or text.rfind(" ", len(text) // 4) + 1 or len(text)
