"""The menus of models and of sessions."""

import time
from collections.abc import Mapping

from seamline.llm import Model
from seamline.sessions import Sessions, Summary
from seamline.text import one_line
from seamline_plugins.faces.chat.drawing.rows import short
from seamline_plugins.faces.chat.terminal.menu import Option

MOST_SESSIONS = 200


def model_options(models: Mapping[str, Model]) -> list[Option]:
    return [Option(name, name, _facts(model)) for name, model in models.items()]


async def session_options(sessions: Sessions, cwd: str, but: str | None) -> list[Option]:
    """The newest first, and those of this folder before the others."""
    found: list[Summary] = []
    async for summary in sessions.summaries():
        if summary.first_message and summary.parent is None and summary.id != but:
            found.append(summary)
            if len(found) == MOST_SESSIONS:
                break
    found.sort(key=lambda summary: summary.cwd != cwd)
    return [Option(each.id, one_line(each.first_message, 48), _when_and_where(each, cwd)) for each in found]


def _facts(model: Model) -> str:
    window = f"{short(model.context_window)} tokens" if model.context_window else ""
    price = f"${model.cost.input:g} in, ${model.cost.output:g} out" if model.cost else ""
    return " · ".join(filter(None, [window, price]))


def _when_and_where(summary: Summary, cwd: str) -> str:
    when = time.strftime("%d %b %H:%M", time.localtime(summary.updated / 1000))
    return when if summary.cwd == cwd else f"{when} · {summary.cwd}"
