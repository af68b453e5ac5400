"""Colours a code block line by line."""

from rich.syntax import Syntax
from rich.text import Text

LONGEST_COLOURED = 500  # Some lexers take far more than linear time.
SOME_CONTEXT, MOST_CONTEXT = 15, 60


class Highlighter:
    def __init__(self, language: str) -> None:
        lexer = Syntax("", language).lexer if language else None
        self._syntax = lexer and Syntax("", lexer, theme="ansi_dark")
        self._context: list[str] = []  # The lines before, in which a string or a comment may have begun.

    def row(self, line: str, is_final: bool) -> Text:
        if not self._syntax or len(line) > LONGEST_COLOURED:
            return Text(line)
        context = self._context
        starts_afresh = len(context) > SOME_CONTEXT and not context[-1] and line[:1].strip()
        lines = [line] if starts_afresh or len(context) > MOST_CONTEXT else [*context, line]
        if is_final:
            self._context = lines
        code = "\n".join(lines)
        row = self._syntax.highlight(code + "\n")[len(code) - len(line) : len(code)]
        return row if row.plain == line else Text(line)
