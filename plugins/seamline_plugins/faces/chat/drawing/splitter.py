"""Splits streaming Markdown into pieces whose appearance no later text can change.

A piece is a line, a part of a long line, or a table. So the work is linear in the length of the text, and the pieces
do not depend on how the stream was cut into chunks.
"""

import copy
import re
from typing import Literal, NamedTuple

MAX_PROSE_LENGTH = 400
MAX_CODE_LENGTH = 4000
MAX_TABLE_ROWS = 40

MARKER = r"(?:[-*+]|\d{1,9}[.)]) +"  # The bullet or number of a list item.
OPENING_FENCE = re.compile(rf"(?P<indent>\s*(?P<marker>{MARKER})?)(?P<fence>`{{3,}}(?=[^`]*$)|~{{3,}})(?P<info>.*)")
_ITEM = re.compile(rf"\s*{MARKER}")
_PART = re.compile(rf"[^\n]{{1,{MAX_CODE_LENGTH}}}\n?|\n")
_SPAN_OR_SPACE = re.compile(r"`+|\*+|~~|[\[\]]| ")

Kind = Literal["prose", "opening", "code", "closing", "table"]


class Piece(NamedTuple):
    kind: Kind
    text: str  # The source text. Joining all pieces gives back the input.


class Splitter:
    def __init__(self) -> None:
        self._line = ""  # The part of the current line that is in no piece yet.
        self._cut_kind: Kind | None = None  # The current line's kind, if the line has already been cut.
        self._fence = ""  # The fence that opened the current code block.
        self._is_in_list = False
        self._table: tuple[str, ...] = ()

    def feed(self, text: str) -> list[Piece]:
        """Add text, and return the pieces that it completes."""
        pieces = []
        for part in _PART.finditer(text):
            self._line += part[0]
            while len(self._line) > MAX_PROSE_LENGTH and (cut := self._cut()):
                pieces += cut
            if self._line.endswith("\n"):
                pieces += self._end_line()
        return pieces

    def rest(self) -> list[Piece]:
        """Return the pieces that would remain if the text ended here. This changes no state."""
        ending = copy.copy(self)
        return [*(ending._end_line() if ending._line else ()), *ending._end_table()]

    def _end_line(self) -> list[Piece]:
        line, cut_kind = self._line, self._cut_kind
        self._line, self._cut_kind = "", None
        if cut_kind:
            return [Piece(cut_kind, line)]
        kind = self._classify(line[:MAX_PROSE_LENGTH])
        if kind == "prose" and (opening := OPENING_FENCE.match(line)):
            kind, self._fence = "opening", opening["fence"]
        elif self._fence and line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
            kind, self._fence = "closing", ""
        if kind != "table":
            return [*self._end_table(), Piece(kind, line)]
        self._table += (line,)
        return self._end_table() if len(self._table) == MAX_TABLE_ROWS else []

    def _cut(self) -> list[Piece]:
        """Split off the start of a line that is too long to wait for."""
        kind = self._cut_kind or self._classify(self._line[:MAX_PROSE_LENGTH])
        if len(self._line) <= (MAX_PROSE_LENGTH if kind == "prose" else MAX_CODE_LENGTH):
            return []
        self._cut_kind = "code" if kind == "code" else "prose"
        end = MAX_CODE_LENGTH if kind == "code" else _break_position(self._line[:MAX_PROSE_LENGTH])
        start, self._line = self._line[:end], self._line[end:]
        return [*self._end_table(), Piece(self._cut_kind, start)]

    def _classify(self, line: str) -> Kind:
        if self._fence:
            return "code"
        if line.startswith(("    ", "\t")) and not self._is_in_list and line.strip() and not OPENING_FENCE.match(line):
            return "code"
        if line.strip():
            self._is_in_list = bool(_ITEM.match(line)) or (self._is_in_list and line[0].isspace())
        return "table" if line.lstrip().startswith("|") else "prose"

    def _end_table(self) -> list[Piece]:
        rows, self._table = self._table, ()
        return [Piece("table", "".join(rows))] if rows else []


def _break_position(text: str) -> int:
    """Return the position after the last space, preferring a space outside code, emphasis and links."""
    open_spans: set[str] = set()
    best = 0
    for found in _SPAN_OR_SPACE.finditer(text):
        if found[0] != " ":
            open_spans ^= {found[0].replace("]", "[")}
        elif not open_spans and found.end() > len(text) // 4:
            best = found.end()
    return best or text.rfind(" ", len(text) // 4) + 1 or len(text)
