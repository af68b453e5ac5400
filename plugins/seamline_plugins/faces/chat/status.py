"""The status line, and the rows that say what the agent is doing and what waits for it."""

from collections.abc import Iterable

from rich.text import Text

from seamline.dialogue import Status
from seamline.text import one_line
from seamline_plugins.faces.chat.drawing.rows import ACCENT, NOTICE, QUIET, Rows, clipped, more, short, styled

NEARLY_FULL = 0.8
MOST_QUEUED_ROWS = 5
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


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
