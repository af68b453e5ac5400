"""Shows the agent's questions and approvals to the user, one at a time."""

import asyncio
from contextlib import suppress

from seamline import SeamlineError
from seamline.dialogue import Dialogue
from seamline.text import one_line
from seamline.user import Question
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.rows import WARNING, paragraph
from seamline_plugins.faces.chat.terminal.menu import Menu, Option
from seamline_plugins.faces.chat.terminal.screen import Screen

MENU_ROWS = 9  # Including the input and the status line.
_APPROVAL_LABELS = {"yes": "Yes, once", "session": "Yes, for this session", "no": "No"}


class QuestionPrompter:
    def __init__(self, screen: Screen, has_bell: bool) -> None:
        self._screen, self._has_bell = screen, has_bell
        self._current: tuple[Question, asyncio.Task[None]] | None = None

    def sync(self, dialogue: Dialogue) -> None:
        """Show the oldest waiting question, and remove a question that no longer waits."""
        oldest = next(iter(dialogue.questions.values()), None)
        if self._current and self._current[0] is not oldest:
            self._current[1].cancel()
            self._current = None
        if oldest and not self._current:
            self._current = oldest, asyncio.create_task(self._ask(oldest, dialogue))

    async def _ask(self, question: Question, dialogue: Dialogue) -> None:
        if self._has_bell:
            self._screen.ring()
        menu = self._approval_menu(question) if question.is_approval else self._question_menu(question)
        answer = await self._screen.ask(menu, is_unexpected=True)
        with suppress(SeamlineError):  # The turn was interrupted at the same moment.
            dialogue.answer(question.id, answer)

    def _question_menu(self, question: Question) -> Menu:
        width = self._screen.out.width
        first, _, rest = question.text.partition("\n")
        heading = blocks.question(first, width) + (paragraph(rest, width, "", "  ") if rest else [])
        options = [Option(choice, choice) for choice in question.choices]
        ways = ["↑ ↓" if question.expects_text else "↑ ↓ or a number"] if options else []
        if question.takes_text:
            ways.append("your own words")
        hint = f"Answer with {', or '.join(ways)}, then Enter. Esc interrupts."
        menu = Menu(heading, options, hint=hint, takes_text=question.takes_text)
        menu.is_numbered &= not question.expects_text  # A typed 2 is then the answer, and not the second choice.
        return menu

    def _approval_menu(self, question: Question) -> Menu:
        width = self._screen.out.width
        first, _, rest = question.text.partition("\n")
        heading = blocks.question(first, width)
        # Each row keeps the indent, so that no part of a command can look like the chat's words.
        lines = [line.removeprefix("    ") for line in rest.split("\n")]
        if len(lines) > 1 and lines[1].startswith("@@ "):
            heading += blocks.diff(lines, width, "    ")
        else:
            heading += [row for line in lines for row in paragraph(line, width, "", "    ")]
        if len(heading) > self._screen.height - MENU_ROWS:
            heading += paragraph(f"Scroll up, and read all of it. It starts: {one_line(rest, 60)}", width, WARNING)
        options = [Option(choice, _APPROVAL_LABELS.get(choice, choice)) for choice in question.choices]
        return Menu(heading, options, hint="Answer with y, s or n, or ↑ ↓, then Enter. Esc interrupts.")
