"""Tables that lose nothing, however narrow the window."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import CONSOLE, QUIET, Rows, wrapped

GAP = "   "
NARROWEST_COLUMN = 6
_NUMBER = re.compile(r"[-+$€£]?[\d.,]+ ?[%a-zA-Z]{0,2}")


def table(heading: Sequence[Text], body: Sequence[Sequence[Text]], width: int) -> Rows:
    columns = list(zip_longest(heading, *body, fillvalue=Text()))
    needs = [max(2, *(cell.cell_len for cell in column)) for column in columns]
    room = width - len(GAP) * (len(columns) - 1)
    if sum(min(need, NARROWEST_COLUMN) for need in needs) > room:
        return _as_records(heading, body, width)
    widths = _shared(room, needs)
    are_numbers = [all(_NUMBER.fullmatch(cell.plain) for cell in column[1:] if cell) for column in columns]

    def drawn(cells: Sequence[Text]) -> Rows:
        boxes = [
            cell.wrap(CONSOLE, size, justify="right" if is_number and body else "left", overflow="fold")
            for cell, size, is_number in zip(cells, widths, are_numbers, strict=True)
        ]
        return [
            Text(GAP).join(part or Text(" " * size) for part, size in zip(parts, widths, strict=True))
            for parts in zip_longest(*boxes)
        ]

    first, *others = zip(*columns, strict=True)
    rule = Text.assemble((GAP.join("─" * size for size in widths), QUIET))
    return [*drawn([_bold(cell) for cell in first]), rule, *(row for cells in others for row in drawn(cells))]


def _shared(room: int, needs: list[int]) -> list[int]:
    """Narrow columns get what they need, and the others equal parts of what is left."""
    widths = needs.copy()
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        widths[index] = min(needs[index], room // (len(needs) - done))
        room -= widths[index]
    return widths


def _as_records(heading: Sequence[Text], body: Sequence[Sequence[Text]], width: int) -> Rows:
    rows: Rows = []
    for cells in body or [[]]:
        for name, cell in zip_longest(heading, cells, fillvalue=Text()):
            rows += wrapped(Text.assemble(_bold(name), ": ", cell), width)
        rows.append(Text())
    return rows[:-1]


def _bold(cell: Text) -> Text:
    bold = cell.copy()
    bold.stylize("bold")
    return bold
