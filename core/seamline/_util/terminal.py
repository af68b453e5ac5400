"""Colours and tables for the output of commands."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TextIO

from seamline.text import inert, one_line

Style = Literal["name", "key", "value", "quiet", "changed", "warning"]
_CODES: dict[Style, str] = {"name": "1", "key": "36", "value": "32", "quiet": "2", "changed": "35", "warning": "33"}
_DIFF_STYLES: dict[str, Style] = {"-": "changed", "+": "value", "@": "key"}
Line = tuple[Style | None, Sequence[str]]
MAX_COLUMN_WIDTH = 48  # A longer cell is not cut. It shifts the rest of its line.


class Colours:
    """Styles text for one stream, if the stream is a terminal. Respects NO_COLOR and FORCE_COLOR."""

    def __init__(self, stream: TextIO) -> None:
        wanted = os.environ.get("FORCE_COLOR") or (stream.isatty() and os.environ.get("TERM") != "dumb")
        self.enabled = bool(wanted) and not os.environ.get("NO_COLOR")

    def __call__(self, text: str, style: Style) -> str:
        """Return `text` in `style`. Newlines are escaped, so that text in a comment of the dump cannot become YAML."""
        text = inert(text).replace("\n", "\\n")
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.enabled and text else text


def table(heading: Sequence[str], rows: Sequence[Line], colours: Colours) -> Iterator[str]:
    lines: list[Line] = [("name", heading), *rows]
    widths = [min(MAX_COLUMN_WIDTH, max(len(cells[column]) for _, cells in lines)) for column in range(len(heading))]
    for style, cells in lines:
        line = "  ".join(one_line(cell, 500).ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip()
        yield colours(line, style) if style else line


def print_diff(lines: Iterable[str], out: TextIO) -> None:
    """Print lines, colouring each line that starts with +, - or @."""
    colours = Colours(out)
    for line in lines:
        print(colours(line, _DIFF_STYLES[line[0]]) if line[:1] in _DIFF_STYLES else inert(line), file=out, flush=True)
