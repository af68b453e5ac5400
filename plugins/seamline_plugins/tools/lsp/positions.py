"""Finds the place that the model means. Models count columns badly, so they give the text that is there."""

import re

from seamline.lsp import Position
from seamline.text import counted, one_line
from seamline.tools import ToolError


def lines_of(text: str) -> list[str]:
    """As language servers count them. `splitlines` would also break at a form feed."""
    return re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r"))


def find(lines: list[str], line: int, symbol: str, occurrence: int) -> Position:
    """Where the last name in `symbol` starts, so that `os.path.join` and `def join(` both mean `join`."""
    if not (line and symbol):
        raise ToolError("This action needs line, which counts from 1, and symbol, a name as it is written on it.")
    pattern = _as_whole_words(symbol)
    starts = [match.start() for match in pattern.finditer(lines[line - 1])] if line <= len(lines) else []
    if not starts:
        raise ToolError(f"{_not_there(lines, line, symbol)} {_elsewhere(lines, line, pattern)}")
    if occurrence > len(starts):
        raise ToolError(f"`{one_line(symbol)}` is on line {line} only {counted(len(starts), 'time')}.")
    names = [name.start() for name in re.finditer(r"\w+", symbol.partition("(")[0])]
    return Position(line, starts[occurrence - 1] + (names[-1] if names else 0) + 1)


def _as_whole_words(symbol: str) -> re.Pattern[str]:
    """`x` is not in `max`."""
    start = r"\b" if re.match(r"\w", symbol[0]) else ""
    end = r"\b" if re.match(r"\w", symbol[-1]) else ""
    return re.compile(start + re.escape(symbol) + end)


def _not_there(lines: list[str], line: int, symbol: str) -> str:
    if line > len(lines):
        return f"The file has only {counted(len(lines), 'line')}."
    return f"`{one_line(symbol)}` is not on line {line}, which is `{one_line(lines[line - 1].strip())}`."


def _elsewhere(lines: list[str], line: int, pattern: re.Pattern[str]) -> str:
    having = [number for number, text in enumerate(lines, 1) if pattern.search(text)]
    nearest = sorted(sorted(having, key=lambda number: abs(number - line))[:5])
    return f"The nearest lines that have it: {', '.join(map(str, nearest))}." if nearest else "No line has it."
