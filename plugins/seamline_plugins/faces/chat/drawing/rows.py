"""Rows of styled text. The styles use the terminal's own 16 colours, so they suit light and dark themes."""

import io

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from seamline.text import counted, inert, well_formed

Rows = list[Text]

ACCENT, QUIET, GOOD, BAD, NOTICE = "cyan", "dim", "green", "red", "yellow"
PROMPT = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "
NARROWEST = 10  # A window that is narrower wraps the rows itself.

# It only measures and lays out.
CONSOLE = Console(file=io.StringIO(), width=80, height=25, markup=False, emoji=False, highlight=False)


def safe(text: str) -> str:
    return inert(well_formed(text).replace("\r\n", "\n")).expandtabs(4)


def styled(text: str, style: str = "") -> Text:
    return Text.assemble((safe(text), style))


def wrapped(text: Text, width: int, first: Text | str = "", rest: Text | str | None = None) -> Rows:
    """`first` starts the first row, and `rest` the others. By default they hang under the first."""
    margin = cell_len(str(first))
    rest = " " * margin if rest is None else rest
    rows = text.wrap(CONSOLE, max(NARROWEST, width - margin), overflow="fold")
    return [Text.assemble(rest if number else first, row) for number, row in enumerate(rows)]


def remark(text: str, width: int, style: str = QUIET, mark: str = "") -> Rows:
    return wrapped(styled(text, style), width, styled(mark, style))


def clipped(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis")
    return text


def more(count: int, margin: str = "  ") -> Rows:
    return [styled(f"{margin}… {counted(count, 'more line')}", QUIET)] if count > 0 else []


def short(count: int) -> str:
    if count < 1000:
        return str(count)
    size, unit = (1000, "k") if count < 999_950 else (1_000_000, "M")
    return f"{count / size:.1f}".removesuffix(".0") + unit


def folded(rows: Rows, width: int) -> Rows:
    """As the terminal would break those that are too long, as code may be."""
    return [part for row in rows for part in (wrapped(row, width) if row.cell_len > width else [row])]


def as_ansi(row: Text, has_colour: bool) -> str:
    """The one way to the terminal, so it makes sure once more that the text is inert."""
    parts = []
    for text, style, _ in row.render(CONSOLE):
        style = style if has_colour or not style else style.without_color
        parts.append(style.render(inert(text), color_system=ColorSystem.STANDARD) if style else inert(text))
    return "".join(parts)
