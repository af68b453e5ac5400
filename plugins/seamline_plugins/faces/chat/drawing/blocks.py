"""Messages, diffs, displays and failures."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.text import Text

from seamline.dialogue import Status
from seamline.text import one_line
from seamline.user import Display
from seamline_plugins.faces.chat.drawing.markdown import markdown
from seamline_plugins.faces.chat.drawing.rows import (
    ACCENT,
    BAD,
    GOOD,
    NOTICE,
    PROMPT,
    QUIET,
    Rows,
    clipped,
    more,
    remark,
    short,
    styled,
    wrapped,
)
from seamline_plugins.faces.chat.drawing.tables import table

MOST_MESSAGE_LINES, MOST_MESSAGE_CHARACTERS = 20, 4000
MOST_DIFF_LINES = 40
_DIFF_STYLES = {"+": GOOD, "-": BAD, "@": QUIET}
NEARLY_FULL = 0.8
MOST_QUEUED_ROWS = 5
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


def message(text: str, width: int) -> Rows:
    """The user's own."""
    lines = text.strip("\n").split("\n")
    shown = styled("\n".join(lines[:MOST_MESSAGE_LINES]), "bold")
    shown.truncate(MOST_MESSAGE_CHARACTERS, overflow="ellipsis")
    return wrapped(shown, width, styled(PROMPT, f"bold {ACCENT}")) + more(len(lines) - MOST_MESSAGE_LINES)


def question(text: str, width: int) -> Rows:
    return wrapped(styled(text, "bold"), width, styled("? ", f"bold {NOTICE}"))


def failure(text: str, width: int) -> Rows:
    return remark(text, width, BAD, "✗ ")


def diff(lines: Iterable[str], width: int, margin: str = "") -> Rows:
    """Whole, with each line coloured by its first character."""
    texts = (styled(line, _DIFF_STYLES.get(line[:1], "")) for line in lines)
    return [row for text in texts for row in wrapped(text, width, margin)]


def change(lines: Sequence[str], width: int) -> Rows:
    """Those of an `fs/diff` event, with their numbers in the file."""
    numbered = list(_numbered(lines[:MOST_DIFF_LINES]))
    digits = max((len(number) for number, _ in numbered), default=0)
    rows: Rows = []
    for number, line in numbered:
        style = _DIFF_STYLES.get(line[:1], QUIET)
        sign, text = (line[0], line[1:]) if number else (" ", line)
        margin = Text.assemble((f"  {number:>{digits}} ", QUIET), (f"{sign} ", style))
        rows += wrapped(styled(text, style), width, margin)
    return rows + more(len(lines) - MOST_DIFF_LINES)


def tally(lines: Sequence[str]) -> Text:
    counts = ((sign, sum(line.startswith(sign) for line in lines)) for sign in "+-")
    return Text.assemble(*((f" {sign}{count}", _DIFF_STYLES[sign]) for sign, count in counts if count))


def display(shown: Display, width: int) -> Rows:
    title = remark(shown.title, width, "bold") if shown.title else []
    if shown.kind == "table":
        heading, *body = [[styled(cell.replace("\n", " ")) for cell in row] for row in shown.rows] or [[]]
        return title + table(heading, body, width)
    if shown.kind == "diff":
        return title + diff(shown.text.rstrip("\n").split("\n"), width)
    if shown.kind == "image":
        return title + wrapped(styled(shown.text, "underline"), width, styled("Image: ", QUIET))
    return title + markdown(shown.text, width)


def pairs(entries: Sequence[tuple[Text, Text]], width: int) -> Rows:
    """Names, each with its text beside it."""
    size = min(width // 2, max((len(name) for name, _ in entries), default=0))
    return [row for name, text in entries for row in wrapped(text, width, name + " " * (max(0, size - len(name)) + 2))]


def _numbered(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A line that was removed has its old number, and the others their new."""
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


def seam_map(seams: dict[str, dict[str, Any]], width: int, with_routes: bool) -> Rows:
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
            (styled(name.ljust(size), ACCENT) + styled(word.rjust(8), QUIET), styled(", ".join(ids)))
            for name, word, ids in roles
            if ids
        ]
    return pairs(entries, width)


def status_line(status: Status) -> Text:
    parts = [styled(one_line(status.model or "no model", 60), ACCENT)]
    if status.thinking:
        parts.append(styled(f"thinking {status.thinking}", QUIET))
    if status.window:
        used = status.tokens / status.window
        text = f"{short(status.tokens)}/{short(status.window)} tokens ({used:.0%})"
        parts.append(styled(text, NOTICE if used >= NEARLY_FULL else QUIET))
    else:
        parts.append(styled(f"{short(status.tokens)} tokens", QUIET))
    if status.cost is not None:  # An unknown price is not zero.
        parts.append(styled(f"${status.cost:.{4 if 0 < status.cost < 0.1 else 2}f}", QUIET))
    return styled(" · ", QUIET).join(parts)


def activity_row(activity: str, seconds: float) -> Text:
    minutes, rest = divmod(int(seconds), 60)
    time = f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return Text.assemble((_SPINNER[int(seconds * 10) % len(_SPINNER)], ACCENT), f" {activity}… ", (time, QUIET))


def queue_rows(texts: Iterable[str], width: int) -> Rows:
    rows = [clipped(Text.assemble(("  queued ", NOTICE), styled(one_line(text))), width) for text in texts]
    return more(len(rows) - MOST_QUEUED_ROWS) + rows[-MOST_QUEUED_ROWS:]
