from collections.abc import Iterator, Sequence

from seamline.cli.paint import Paint, Style
from seamline.text import one_line

Line = tuple[Style | None, Sequence[str]]
WIDEST_COLUMN = 48  # A longer cell is not cut, but pushes the rest of its own line along.


def table(heading: Sequence[str], rows: Sequence[Line], paint: Paint) -> Iterator[str]:
    lines: list[Line] = [("name", heading), *rows]
    widths = [min(WIDEST_COLUMN, max(len(cells[at]) for _, cells in lines)) for at in range(len(heading))]
    for style, cells in lines:
        line = "  ".join(one_line(cell, 500).ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip()
        yield paint(line, style) if style else line
