"""Draws tables without losing any text, however narrow the window is."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import CONSOLE, DIM, Rows, wrap

GAP = "   "
MIN_COLUMN_WIDTH = 6
_NUMBER = re.compile(r"[-+$€£]?[\d.,]+ ?[%a-zA-Z]{0,2}")


def table(heading: Sequence[Text], body: Sequence[Sequence[Text]], width: int) -> Rows:
    columns = list(zip_longest(heading, *body, fillvalue=Text()))
    needs = [max(2, *(cell.cell_len for cell in column)) for column in columns]
    room = width - len(GAP) * (len(columns) - 1)
    if sum(min(need, MIN_COLUMN_WIDTH) for need in needs) > room:
        return _as_records(heading, body, width)
    widths = _column_widths(room, needs)
    are_numbers = [all(_NUMBER.fullmatch(cell.plain) for cell in column[1:] if cell) for column in columns]

    def draw(cells: Sequence[Text]) -> Rows:
        boxes = [
            cell.wrap(CONSOLE, size, justify="right" if is_number and body else "left", overflow="fold")
            for cell, size, is_number in zip(cells, widths, are_numbers, strict=True)
        ]
        return [
            Text(GAP).join(part or Text(" " * size) for part, size in zip(parts, widths, strict=True))
            for parts in zip_longest(*boxes)
        ]

    first, *others = zip(*columns, strict=True)
    rule = Text.assemble((GAP.join("─" * size for size in widths), DIM))
    return [*draw([_bold(cell) for cell in first]), rule, *(row for cells in others for row in draw(cells))]


def _column_widths(room: int, needs: list[int]) -> list[int]:
    """Give narrow columns the width that they need, and share the rest equally among the other columns."""
    widths = needs.copy()
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        widths[index] = min(needs[index], room // (len(needs) - done))
        room -= widths[index]
    return widths


def _as_records(heading: Sequence[Text], body: Sequence[Sequence[Text]], width: int) -> Rows:
    """Draw each cell as a `name: value` line, for a window that is too narrow for columns."""
    rows: Rows = []
    for cells in body or [[]]:
        for name, cell in zip_longest(heading, cells, fillvalue=Text()):
            rows += wrap(Text.assemble(_bold(name), ": ", cell), width)
        rows.append(Text())
    return rows[:-1]


def _bold(cell: Text) -> Text:
    bold = cell.copy()
    bold.stylize("bold")
    return bold
