"""Finds the position that the model means. Models count columns badly, so the tool takes the text there instead."""

import re

from seamline.lsp import Position
from seamline.text import counted, one_line
from seamline.tools import ToolError


def split_lines(text: str) -> list[str]:
    """Split lines as language servers do. `splitlines` would also split at a form feed."""
    return re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r"))


def find_position(lines: list[str], line: int, symbol: str, occurrence: int) -> Position:
    """Return where the last name in `symbol` starts, so that `os.path.join` and `def join(` both mean `join`."""
    if not (line and symbol):
        raise ToolError("This action needs line, which counts from 1, and symbol, a name as it is written on it.")
    pattern = _as_whole_words(symbol)
    starts = [match.start() for match in pattern.finditer(lines[line - 1])] if line <= len(lines) else []
    if not starts:
        raise ToolError(f"{_describe_line(lines, line, symbol)} {_describe_nearest(lines, line, pattern)}")
    if occurrence > len(starts):
        raise ToolError(f"`{one_line(symbol)}` is on line {line} only {counted(len(starts), 'time')}.")
    names = [name.start() for name in re.finditer(r"\w+", symbol.partition("(")[0])]
    return Position(line, starts[occurrence - 1] + (names[-1] if names else 0) + 1)


def _as_whole_words(symbol: str) -> re.Pattern[str]:
    """Return a pattern that matches only complete words, so that `x` does not match in `max`."""
    start = r"\b" if re.match(r"\w", symbol[0]) else ""
    end = r"\b" if re.match(r"\w", symbol[-1]) else ""
    return re.compile(start + re.escape(symbol) + end)


def _describe_line(lines: list[str], line: int, symbol: str) -> str:
    if line > len(lines):
        return f"The file has only {counted(len(lines), 'line')}."
    return f"`{one_line(symbol)}` is not on line {line}, which is `{one_line(lines[line - 1].strip())}`."


def _describe_nearest(lines: list[str], line: int, pattern: re.Pattern[str]) -> str:
    matching = [number for number, text in enumerate(lines, 1) if pattern.search(text)]
    nearest = sorted(sorted(matching, key=lambda number: abs(number - line))[:5])
    return f"The nearest lines that have it: {', '.join(map(str, nearest))}." if nearest else "No line has it."
