"""Rows of styled text. The styles use the terminal's 16 colours, so they suit light and dark themes."""

import io

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from seamline.text import counted, inert, well_formed

Rows = list[Text]

ACCENT, DIM, SUCCESS, ERROR, WARNING = "cyan", "dim", "green", "red", "yellow"
PROMPT = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "
MIN_WIDTH = 10  # In a narrower window, the terminal wraps the rows.

# This console only measures and lays out text. It never prints.
CONSOLE = Console(file=io.StringIO(), width=80, height=25, markup=False, emoji=False, highlight=False)


def sanitize(text: str) -> str:
    return inert(well_formed(text).replace("\r\n", "\n")).expandtabs(4)


def styled(text: str, style: str = "") -> Text:
    return Text.assemble((sanitize(text), style))


def wrap(text: Text, width: int, first: Text | str = "", rest: Text | str | None = None) -> Rows:
    """Wrap `text`. `first` starts the first row, and `rest` starts the others, by default with an equal indent."""
    margin = cell_len(str(first))
    rest = " " * margin if rest is None else rest
    rows = text.wrap(CONSOLE, max(MIN_WIDTH, width - margin), overflow="fold")
    return [Text.assemble(rest if number else first, row) for number, row in enumerate(rows)]


def paragraph(text: str, width: int, style: str = DIM, mark: str = "") -> Rows:
    return wrap(styled(text, style), width, styled(mark, style))


def clip(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis")
    return text


def more_lines(count: int) -> Rows:
    return [styled(f"  … {counted(count, 'more line')}", DIM)] if count > 0 else []


def short_number(count: int) -> str:
    if count < 1000:
        return str(count)
    size, unit = (1000, "k") if count < 999_950 else (1_000_000, "M")
    return f"{count / size:.1f}".removesuffix(".0") + unit


def fold(rows: Rows, width: int) -> Rows:
    """Break the rows that are too long, such as lines of code, as the terminal would."""
    return [part for row in rows for part in (wrap(row, width) if row.cell_len > width else [row])]


def as_ansi(row: Text, has_colour: bool) -> str:
    """Convert a row for the terminal. Every row passes through here, so control characters are escaped once more."""
    parts = []
    for text, style, _ in row.render(CONSOLE):
        style = style if has_colour or not style else style.without_color
        parts.append(style.render(inert(text), color_system=ColorSystem.STANDARD) if style else inert(text))
    return "".join(parts)
