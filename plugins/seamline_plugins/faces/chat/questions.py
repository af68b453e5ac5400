"""Puts the agent's questions to the user, one at a time."""

import asyncio
from contextlib import suppress

from seamline import SeamlineError
from seamline.dialogue import Dialogue
from seamline.user import Question
from seamline_plugins.faces.chat.calls import Calls
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.rows import remark
from seamline_plugins.faces.chat.terminal.menu import Menu, Option
from seamline_plugins.faces.chat.terminal.screen import Screen

_APPROVALS = {"yes": "Yes, once", "session": "Yes, for this session", "no": "No"}


class Questions:
    def __init__(self, screen: Screen, calls: Calls, has_bell: bool) -> None:
        self._screen, self._calls, self._has_bell = screen, calls, has_bell
        self._current: tuple[Question, asyncio.Task[None]] | None = None

    def follow(self, dialogue: Dialogue) -> None:
        oldest = next(iter(dialogue.questions.values()), None)
        if self._current and self._current[0] is not oldest:
            self._current[1].cancel()
            self._current = None
        if oldest and not self._current:
            self._current = oldest, asyncio.create_task(self._put(oldest, dialogue))

    async def _put(self, question: Question, dialogue: Dialogue) -> None:
        if self._has_bell:
            self._screen.ring()
        answer = await self._screen.ask(self._menu(question), is_unexpected=True)
        with suppress(SeamlineError):  # Its turn was interrupted at the same moment.
            dialogue.answer(question.id, answer)

    def _menu(self, question: Question) -> Menu:
        width = self._screen.out.width
        first, _, rest = question.text.partition("\n")
        heading = blocks.question(first, width)
        if not question.is_approval:
            options = [Option(choice, choice) for choice in question.choices]
            ways = ["↑ ↓ or a number"] * bool(options) + ["your own words"] * question.takes_text
            hint = f"Answer with {', or '.join(ways)}, then Enter. Esc interrupts."
            heading += remark(rest, width, "", "  ") if rest else []
            return Menu(heading, options, hint=hint, takes_text=question.takes_text)
        # Each row keeps the indent, so that no part of a command can pass for the chat's own words.
        heading += [row for line in rest.split("\n") for row in remark(line.removeprefix("    "), width, "", "    ")]
        heading += blocks.diff(self._calls.intended(question.text), width, "    ")
        options = [Option(choice, _APPROVALS.get(choice, choice)) for choice in question.choices]
        return Menu(heading, options, hint="Answer with y, s or n, or ↑ ↓, then Enter. Esc interrupts.")
