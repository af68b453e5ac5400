"""Draws everything but Markdown: messages, diffs, displays, errors, the seam map and the status line."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from seamline._util import Json
from seamline.dialogue import Status
from seamline.text import one_line
from seamline.user import Display
from seamline_plugins.faces.chat.drawing.markdown import markdown
from seamline_plugins.faces.chat.drawing.rows import (
    ACCENT,
    DIM,
    ERROR,
    PROMPT,
    SUCCESS,
    WARNING,
    Rows,
    clip,
    more_lines,
    paragraph,
    short_number,
    styled,
    wrap,
)
from seamline_plugins.faces.chat.drawing.tables import table

MAX_MESSAGE_LINES, MAX_MESSAGE_CHARACTERS = 20, 4000
MAX_DIFF_LINES = 40
_DIFF_STYLES = {"+": SUCCESS, "-": ERROR, "@": DIM}
NEARLY_FULL = 0.8
MAX_QUEUED_ROWS = 5
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


def message(text: str, width: int) -> Rows:
    """Draw a message from the user."""
    lines = text.strip("\n").split("\n")
    shown = styled("\n".join(lines[:MAX_MESSAGE_LINES]), "bold")
    shown.truncate(MAX_MESSAGE_CHARACTERS, overflow="ellipsis")
    return wrap(shown, width, styled(PROMPT, f"bold {ACCENT}")) + more_lines(len(lines) - MAX_MESSAGE_LINES)


def question(text: str, width: int) -> Rows:
    return wrap(styled(text, "bold"), width, styled("? ", f"bold {WARNING}"))


def failure(text: str, width: int) -> Rows:
    return paragraph(text, width, ERROR, "✗ ")


def diff(lines: Iterable[str], width: int, margin: str = "") -> Rows:
    """Draw a complete diff, and colour each line by its first character."""
    texts = (styled(line, _DIFF_STYLES.get(line[:1], "")) for line in lines)
    return [row for text in texts for row in wrap(text, width, margin)]


def change(lines: Sequence[str], width: int) -> Rows:
    """Draw the lines of an `fs/diff` event, with their line numbers in the file."""
    numbered = list(_number_lines(lines[:MAX_DIFF_LINES]))
    digits = max((len(number) for number, _ in numbered), default=0)
    rows: Rows = []
    for number, line in numbered:
        style = _DIFF_STYLES.get(line[:1], DIM)
        sign, text = (line[0], line[1:]) if number else (" ", line)
        margin = Text.assemble((f"  {number:>{digits}} ", DIM), (f"{sign} ", style))
        rows += wrap(styled(text, style), width, margin)
    return rows + more_lines(len(lines) - MAX_DIFF_LINES)


def diff_stat(lines: Sequence[str]) -> Text:
    counts = ((sign, sum(line.startswith(sign) for line in lines)) for sign in "+-")
    return Text.assemble(*((f" {sign}{count}", _DIFF_STYLES[sign]) for sign, count in counts if count))


def display(shown: Display, width: int) -> Rows:
    title = paragraph(shown.title, width, "bold") if shown.title else []
    if shown.kind == "table":
        heading, *body = [[styled(cell.replace("\n", " ")) for cell in row] for row in shown.rows] or [[]]
        return title + table(heading, body, width)
    if shown.kind == "diff":
        return title + diff(shown.text.rstrip("\n").split("\n"), width)
    if shown.kind == "image":
        return title + wrap(styled(shown.text, "underline"), width, styled("Image: ", DIM))
    return title + markdown(shown.text, width)


def pairs(entries: Sequence[tuple[Text, Text]], width: int) -> Rows:
    """Draw two columns: each name with its text beside it."""
    size = min(width // 2, max((len(name) for name, _ in entries), default=0))
    return [row for name, text in entries for row in wrap(text, width, name + " " * (max(0, size - len(name)) + 2))]


def _number_lines(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each line with its number: the old number for a removed line, and otherwise the new number."""
    old = new = 1
    for position, line in enumerate(lines):
        if line.startswith("@@ line "):
            start = int(line.split()[-1])
            old, new = start, start + new - old
            if position:
                yield "", "⋮"
        elif line.startswith("["):
            yield "", line
        else:
            yield str(old if line.startswith("-") else new), line
            if not line.startswith("+"):
                old += 1
            if not line.startswith("-"):
                new += 1


def seam_map(seams: dict[str, Json], width: int, with_routes: bool) -> Rows:
    """Draw the seams of `--dump-config --json`."""
    size, entries = max(map(len, seams)), []
    for key, seam in seams.items():
        providers = [
            f"{each['id']} ({', '.join(each['routes'])})" if with_routes else each["id"] for each in seam["providers"]
        ]
        roles = [
            (key, "from", providers or ["no provider"]),
            ("", "through", seam["middleware"]),
            ("", "to", seam["consumers"]),
        ]
        entries += [
            (styled(name.ljust(size), ACCENT) + styled(word.rjust(8), DIM), styled(", ".join(ids)))
            for name, word, ids in roles
            if ids
        ]
    return pairs(entries, width)


def status_line(status: Status) -> Text:
    parts = [styled(one_line(status.model or "no model", 60), ACCENT)]
    if status.thinking:
        parts.append(styled(f"thinking {status.thinking}", DIM))
    if status.window:
        used = status.tokens / status.window
        text = f"{short_number(status.tokens)}/{short_number(status.window)} tokens ({used:.0%})"
        parts.append(styled(text, WARNING if used >= NEARLY_FULL else DIM))
    else:
        parts.append(styled(f"{short_number(status.tokens)} tokens", DIM))
    if status.cost is not None:  # An unknown price is not zero.
        parts.append(styled(f"${status.cost:.{4 if 0 < status.cost < 0.1 else 2}f}", DIM))
    return styled(" · ", DIM).join(parts)


def activity_row(activity: str, seconds: float) -> Text:
    minutes, rest = divmod(int(seconds), 60)
    time = f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return Text.assemble((_SPINNER[int(seconds * 10) % len(_SPINNER)], ACCENT), f" {activity}… ", (time, DIM))


def queue_rows(texts: Iterable[str], width: int) -> Rows:
    rows = [clip(Text.assemble(("  queued ", WARNING), styled(one_line(text))), width) for text in texts]
    return more_lines(len(rows) - MAX_QUEUED_ROWS) + rows[-MAX_QUEUED_ROWS:]
