"""Colours a code block line by line."""

from rich.syntax import Syntax
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import CONSOLE

LONGEST_COLOURED = 500  # Some lexers take far more than linear time.
MOST_CONTEXT = 12
_PROBE = "\nx\n"  # Its colour shows whether the line before it leaves a string or a comment open.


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
