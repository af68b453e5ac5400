"""Asks whether to trust a project's profile that is new or has changed, when the chat reloads."""

from seamline import SeamlineError
from seamline.dialogue import ProjectReview
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, SUCCESS, WARNING, Rows, paragraph
from seamline_plugins.faces.chat.terminal.menu import Menu, Option
from seamline_plugins.faces.chat.terminal.screen import Screen

_STYLES = {"+ ": "magenta", "? ": WARNING, "- ": SUCCESS, "~ ": DIM, "  ": ACCENT}
_OPTIONS = [
    Option("yes", "Yes, and reload"),
    Option("no", "No, keep the profile that is running"),
    Option("all", "Show all that the agent could do"),
]


async def ask_trust(review: ProjectReview, screen: Screen) -> None:
    """Record the user's trust, or raise `DENIED` if the user declines."""
    question = "Trust these files, until one changes?" if review.as_json()["files"] else "Go without it from now on?"
    answer = None
    while answer != "yes":
        rows = [row for line in review.as_text(is_full=answer == "all") for row in _rows(line, screen.out.width)]
        heading = [*rows, *_rows("", screen.out.width), *blocks.question(question, screen.out.width)]
        menu = Menu(heading, _OPTIONS, hint="Answer with y, n or a, or ↑ ↓, then Enter. Esc cancels.")
        if (answer := await screen.ask(menu, is_unexpected=True)) == "no":
            raise SeamlineError("DENIED", "nothing was reloaded, so the old profile still runs. /reload asks again.")
    review.trust()


def _rows(line: str, width: int) -> Rows:
    """Indent the wrapped rows of a change, so that a profile's text cannot look like another change."""
    sign = line[:2] if line[:2] in _STYLES else ""
    return paragraph(line.removeprefix(sign), width, _STYLES.get(sign, ""), sign)
