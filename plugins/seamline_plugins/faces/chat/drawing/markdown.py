"""Draws Markdown as it streams in. A line break in the source is one on screen."""

import copy
import re

from markdown_it import MarkdownIt
from rich.syntax import Syntax
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import ACCENT, CONSOLE, QUIET, Rows, safe, styled, wrapped
from seamline_plugins.faces.chat.drawing.splitter import MARKER, OPENING, Piece, Splitter
from seamline_plugins.faces.chat.drawing.tables import table

_START = re.compile(rf"(?P<quotes>(?: {{0,3}}> ?)*)(?P<indent> *)(?:(?P<marker>{MARKER})|(?P<hashes>#{{1,6}}) +)?")
_RULE = re.compile(r" *([-*_=])(?: *\1){2,} *")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_UNDER_HEADING = re.compile(r"[ |:]*-[ |:-]*")
LONGEST_COLOURED = 500  # Some lexers take far more than linear time.
MOST_CONTEXT = 12
_PROBE = "\nx\n"  # Its colour shows whether the line before it leaves a string or a comment open.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}


def markdown(text: str, width: int) -> Rows:
    stream = MarkdownStream()
    return [*stream.feed(text, width), *stream.rest(width)]


class MarkdownStream:
    def __init__(self) -> None:
        self._splitter = Splitter()
        self._painter = _Painter()

    def feed(self, text: str, width: int) -> Rows:
        """The rows that are now final."""
        return [row for piece in self._splitter.feed(text) for row in self._painter.paint(piece, width)]

    def rest(self, width: int) -> Rows:
        """The rows that would follow if the text ended here. It changes nothing."""
        painter = copy.copy(self._painter)
        painter.is_final = False
        pieces = [Piece(kind, text.removesuffix("\n") + "\n") for kind, text in self._splitter.rest()]
        return [row for piece in pieces for row in painter.paint(piece, width)]


class _Painter:
    def __init__(self) -> None:
        self.is_final = True
        self._has_begun = False
        self._owes_blank = False  # One is drawn only between two other rows.
        self._code = Highlighter("")
        self._code_margin: int | None = None  # What the fence of the present block is indented by.
        self._heading: list[Text] = []  # Of a table that goes on.
        self._unfinished: tuple[Text, Text] | None = None  # The margin and the last row of a line that goes on.

    def paint(self, piece: Piece, width: int) -> Rows:
        if piece.kind != "table":
            self._heading = []
        if not (rows := self._rows(piece, width)):
            return []
        blank = [Text()] if self._owes_blank and self._has_begun else []
        self._has_begun, self._owes_blank = True, False
        return blank + rows

    def _rows(self, piece: Piece, width: int) -> Rows:
        text = safe(piece.text).removesuffix("\n")
        if piece.kind == "table":
            return self._table(text.split("\n"), width)
        if piece.kind == "prose":
            return self._prose(text, width, goes_on=not piece.text.endswith("\n"))
        if piece.kind == "code":
            return [self._code_row(text)]
        opening = OPENING.match(piece.text) if piece.kind == "opening" else None
        self._owes_blank = True
        self._code = Highlighter(opening["info"].strip().partition(" ")[0] if opening else "")
        self._code_margin = len(opening["indent"].expandtabs(4)) if opening else None
        is_telling = opening and (opening["marker"] or len(opening["info"].split()) > 1)  # Such as a file's name.
        return wrapped(styled(text.replace(opening["fence"], "", 1), QUIET), width) if opening and is_telling else []

    def _code_row(self, line: str) -> Text:
        """It is not wrapped, so that what is copied from the terminal still runs."""
        if self._code_margin is None:
            return Text(line)
        indent = min(self._code_margin, len(line) - len(line.lstrip(" ")))
        return Text.assemble(" " * (self._code_margin + 2), self._code.row(line[indent:], self.is_final))

    def _prose(self, line: str, width: int, goes_on: bool) -> Rows:
        if self._unfinished:
            first, text = self._unfinished[0], self._unfinished[1] + inline(line)
            rest = first
        elif not line.strip():
            self._owes_blank = True
            return []
        elif _RULE.fullmatch(line):
            return [styled("─" * min(width, 40), QUIET)]
        else:
            first, rest, text = _parts(line, width)
        rows = wrapped(text, width, first, rest)
        self._unfinished = None
        if goes_on:
            margin = rest if len(rows) > 1 else first
            last = rows.pop()[len(margin) :]
            last.rstrip()
            self._unfinished = margin, last + (" " if line.endswith(" ") else "")
        return rows

    def _table(self, lines: list[str], width: int) -> Rows:
        if not self._heading:
            if not (len(lines) > 1 and _UNDER_HEADING.fullmatch(lines[1])):
                return [row for line in lines for row in wrapped(inline(line), width)]
            self._heading, lines = _cells(lines[0]), lines[2:]
        else:
            self._owes_blank = True
        return table(self._heading, list(map(_cells, lines)), width)


def _parts(line: str, width: int) -> tuple[Text, Text, Text]:
    """The margin of a line's first row, that of its others, and its text."""
    start = _START.match(line)
    assert start
    if start.end() > width // 2:  # It would leave no room.
        return Text(), Text(), inline(line)
    margin = styled("│ " * start["quotes"].count(">") + start["indent"], QUIET)
    marker = re.sub(r"^[-*+]", "•", start["marker"].strip() + " ") if start["marker"] else ""
    text = inline(line[start.end() :])
    if start["hashes"]:
        text.stylize(f"bold {ACCENT}" if len(start["hashes"]) < 3 else "bold")
    return margin + styled(marker, ACCENT), margin + " " * len(marker), text


def _cells(line: str) -> list[Text]:
    cells = _CELL_BORDER.split(line.strip())[1:]
    if len(cells) > 1 and not cells[-1]:  # The row has a closing border.
        cells.pop()
    return [inline(cell.strip().replace("\\|", "|")) for cell in cells]


class Highlighter:
    def __init__(self, language: str) -> None:
        lexer = Syntax("", language).lexer if language else None
        self._syntax = Syntax("", lexer, theme="ansi_dark") if lexer else None
        self._usual = self._syntax and self._syntax.highlight(_PROBE).get_style_at_offset(CONSOLE, 1)
        self._context: list[str] = []  # The lines since something was opened.

    def row(self, line: str, is_final: bool) -> Text:
        if not self._syntax or len(line) > LONGEST_COLOURED:
            return Text(line)
        lines = [*self._context, line]
        code = "\n".join(lines)
        coloured = self._syntax.highlight(code + _PROBE)
        if is_final:
            is_open = coloured.get_style_at_offset(CONSOLE, len(code) + 1) != self._usual
            kept = lines if len(lines) < MOST_CONTEXT else lines[:1]  # The line that opened it is what matters.
            self._context = kept if is_open else []
        row = coloured[len(code) - len(line) : len(code)]
        return row if row.plain == line else Text(line)


def inline(source: str) -> Text:
    text, opened = Text(), []
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # More often it is __init__.py than emphasis.
            text.append(token.markup)
        elif token.nesting > 0:
            opened.append((len(text), token))
        elif token.nesting < 0:
            start, opening = opened.pop()
            text.stylize(_STYLES[token.tag], start)
            # Spelt out, since a link that hides where it leads can mislead.
            target = _PARSER.normalizeLinkText(" ".join(map(str, opening.attrs.values())))
            if target and target != text.plain[start:]:
                text.append(safe(f" ({target})"), QUIET)
        else:
            text.append(safe(token.content), ACCENT if token.type == "code_inline" else None)
    return text
