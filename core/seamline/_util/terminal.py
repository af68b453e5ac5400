"""Colours and tables for the output of commands."""

import os
from collections.abc import Iterator, Sequence
from typing import Literal, TextIO

from seamline.text import inert, one_line

Style = Literal["name", "key", "value", "quiet", "changed", "warning"]
_CODES: dict[Style, str] = {"name": "1", "key": "36", "value": "32", "quiet": "2", "changed": "35", "warning": "33"}
Line = tuple[Style | None, Sequence[str]]
WIDEST_COLUMN = 48  # A longer cell is not cut, but pushes the rest of its own line along.


class Colours:
    def __init__(self, stream: TextIO) -> None:
        wanted = os.environ.get("FORCE_COLOR") or (stream.isatty() and os.environ.get("TERM") != "dumb")
        self.enabled = bool(wanted) and not os.environ.get("NO_COLOR")

    def __call__(self, text: str, style: Style) -> str:
        """`text` stays on one line, so that in a comment it cannot turn into YAML."""
        text = inert(text).replace("\n", "\\n")
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.enabled and text else text


def table(heading: Sequence[str], rows: Sequence[Line], paint: Colours) -> Iterator[str]:
    lines: list[Line] = [("name", heading), *rows]
    widths = [min(WIDEST_COLUMN, max(len(cells[at]) for _, cells in lines)) for at in range(len(heading))]
    for style, cells in lines:
        line = "  ".join(one_line(cell, 500).ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip()
        yield paint(line, style) if style else line
