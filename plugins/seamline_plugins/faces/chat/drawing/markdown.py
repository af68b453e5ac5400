"""Draws Markdown as it streams in. A line break in the source is a line break on the screen."""

import copy
import re

from markdown_it import MarkdownIt
from rich.syntax import Syntax
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import ACCENT, CONSOLE, DIM, Rows, sanitize, styled, wrap
from seamline_plugins.faces.chat.drawing.splitter import MARKER, OPENING_FENCE, Piece, Splitter
from seamline_plugins.faces.chat.drawing.tables import table

_LINE_START = re.compile(rf"(?P<quotes>(?: {{0,3}}> ?)*)(?P<indent> *)(?:(?P<marker>{MARKER})|(?P<hashes>#{{1,6}}) +)?")
_RULE = re.compile(r" *([-*_=])(?: *\1){2,} *")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_TABLE_SEPARATOR = re.compile(r"[ |:]*-[ |:-]*")
MAX_HIGHLIGHT_LENGTH = 500  # Some lexers take far more than linear time.
MAX_CONTEXT_LINES = 12
_PROBE = "\nx\n"  # The probe's colour shows whether the line before it leaves a string or a comment open.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}


def markdown(text: str, width: int) -> Rows:
    stream = MarkdownStream()
    return [*stream.feed(text, width), *stream.rest(width)]


class MarkdownStream:
    def __init__(self) -> None:
        self._splitter = Splitter()
        self._renderer = _Renderer()

    def feed(self, text: str, width: int) -> Rows:
        """Add text, and return the rows that are now final."""
        return [row for piece in self._splitter.feed(text) for row in self._renderer.render(piece, width)]

    def rest(self, width: int) -> Rows:
        """Return the rows that would follow if the text ended here. This changes no state."""
        renderer = copy.copy(self._renderer)
        renderer.is_final = False
        pieces = [Piece(kind, text.removesuffix("\n") + "\n") for kind, text in self._splitter.rest()]
        return [row for piece in pieces for row in renderer.render(piece, width)]


class _Renderer:
    def __init__(self) -> None:
        self.is_final = True
        self._has_begun = False
        self._needs_blank = False  # A blank row is drawn only between two other rows.
        self._code = Highlighter("")
        self._code_margin: int | None = None  # The indent of the current block's fence.
        self._heading: list[Text] = []  # The heading of a table that continues in the next piece.
        self._unfinished: tuple[Text, Text] | None = None  # The margin and the last row of a partial line.

    def render(self, piece: Piece, width: int) -> Rows:
        if piece.kind != "table":
            self._heading = []
        if not (rows := self._rows(piece, width)):
            return []
        blank = [Text()] if self._needs_blank and self._has_begun else []
        self._has_begun, self._needs_blank = True, False
        return blank + rows

    def _rows(self, piece: Piece, width: int) -> Rows:
        text = sanitize(piece.text).removesuffix("\n")
        if piece.kind == "table":
            return self._table(text.split("\n"), width)
        if piece.kind == "prose":
            return self._prose(text, width, is_partial=not piece.text.endswith("\n"))
        if piece.kind == "code":
            return [self._code_row(text)]
        opening = OPENING_FENCE.match(piece.text) if piece.kind == "opening" else None
        self._needs_blank = True
        self._code = Highlighter(opening["info"].strip().partition(" ")[0] if opening else "")
        self._code_margin = len(opening["indent"].expandtabs(4)) if opening else None
        has_caption = opening and (opening["marker"] or len(opening["info"].split()) > 1)  # For example, a file's name.
        return wrap(styled(text.replace(opening["fence"], "", 1), DIM), width) if opening and has_caption else []

    def _code_row(self, line: str) -> Text:
        """Draw a line of code without wrapping it, so that code copied from the terminal still runs."""
        if self._code_margin is None:
            return Text(line)
        indent = min(self._code_margin, len(line) - len(line.lstrip(" ")))
        return Text.assemble(" " * (self._code_margin + 2), self._code.row(line[indent:], self.is_final))

    def _prose(self, line: str, width: int, is_partial: bool) -> Rows:
        if self._unfinished:
            first, text = self._unfinished[0], self._unfinished[1] + inline(line)
            rest = first
        elif not line.strip():
            self._needs_blank = True
            return []
        elif _RULE.fullmatch(line):
            return [styled("─" * min(width, 40), DIM)]
        else:
            first, rest, text = _split_margin(line, width)
        rows = wrap(text, width, first, rest)
        self._unfinished = None
        if is_partial:
            margin = rest if len(rows) > 1 else first
            last = rows.pop()[len(margin) :]
            last.rstrip()
            self._unfinished = margin, last + (" " if line.endswith(" ") else "")
        return rows

    def _table(self, lines: list[str], width: int) -> Rows:
        if not self._heading:
            if not (len(lines) > 1 and _TABLE_SEPARATOR.fullmatch(lines[1])):
                return [row for line in lines for row in wrap(inline(line), width)]
            self._heading, lines = _cells(lines[0]), lines[2:]
        else:
            self._needs_blank = True
        return table(self._heading, list(map(_cells, lines)), width)


def _split_margin(line: str, width: int) -> tuple[Text, Text, Text]:
    """Split a line into the margin of its first row, the margin of its other rows, and its text."""
    start = _LINE_START.match(line)
    assert start
    if start.end() > width // 2:  # The margin would leave no room for the text.
        return Text(), Text(), inline(line)
    margin = styled("│ " * start["quotes"].count(">") + start["indent"], DIM)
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
    """Colours a code block line by line."""

    def __init__(self, language: str) -> None:
        lexer = Syntax("", language).lexer if language else None
        self._syntax = Syntax("", lexer, theme="ansi_dark") if lexer else None
        self._plain_style = self._syntax and self._syntax.highlight(_PROBE).get_style_at_offset(CONSOLE, 1)
        self._context: list[str] = []  # The lines since a string or a comment was opened.

    def row(self, line: str, is_final: bool) -> Text:
        if not self._syntax or len(line) > MAX_HIGHLIGHT_LENGTH:
            return Text(line)
        lines = [*self._context, line]
        code = "\n".join(lines)
        coloured = self._syntax.highlight(code + _PROBE)
        if is_final:
            is_open = coloured.get_style_at_offset(CONSOLE, len(code) + 1) != self._plain_style
            kept = lines if len(lines) < MAX_CONTEXT_LINES else lines[:1]  # The opening line matters most.
            self._context = kept if is_open else []
        row = coloured[len(code) - len(line) : len(code)]
        return row if row.plain == line else Text(line)


def inline(source: str) -> Text:
    """Draw the Markdown within a line: emphasis, code and links. HTML stays plain text."""
    text, opened = Text(), []
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # `__` is more often part of __init__.py than emphasis.
            text.append(token.markup)
        elif token.nesting > 0:
            opened.append((len(text), token))
        elif token.nesting < 0:
            start, opening = opened.pop()
            text.stylize(_STYLES[token.tag], start)
            # Show the address, since a link that hides its target can mislead.
            target = _PARSER.normalizeLinkText(" ".join(map(str, opening.attrs.values())))
            if target and target != text.plain[start:]:
                text.append(sanitize(f" ({target})"), DIM)
        else:
            text.append(sanitize(token.content), ACCENT if token.type == "code_inline" else None)
    return text
