"""Joins the screen to the session: what the user does goes one way, and events go the other."""

import time

from seamline import Context, Invocation, seamline_home
from seamline._util.events import EventType
from seamline.dialogue import Failure, Status
from seamline.sessions import Event
from seamline_plugins.faces.chat.commands import Commands
from seamline_plugins.faces.chat.completion import Completions
from seamline_plugins.faces.chat.config import Config
from seamline_plugins.faces.chat.drawing.blocks import activity_row, queue_rows, status_line
from seamline_plugins.faces.chat.input_handler import Lines
from seamline_plugins.faces.chat.questions import Questions
from seamline_plugins.faces.chat.session import Reloader, Seat
from seamline_plugins.faces.chat.startup import arrive
from seamline_plugins.faces.chat.terminal.editor import Editor, PrivateHistory
from seamline_plugins.faces.chat.terminal.screen import Screen
from seamline_plugins.faces.chat.terminal.view import Live
from seamline_plugins.faces.chat.transcript import Feed


class Chat:
    def __init__(self, ctx: Context, config: Config, invocation: Invocation) -> None:
        self._ctx, self._config, self._invocation = ctx, config, invocation
        completions = Completions(ctx.fs, lambda: self._seat.session, lambda: self._commands.descriptions())
        self._history = PrivateHistory(seamline_home() / "history")
        self._editor = Editor(self._history, completions)
        self._screen = screen = Screen(invocation.stdout, self._editor, self, self._live, config.plain)
        self._seat: Seat = Seat(ctx, self._on_event, self._on_change)
        self._feed = Feed(screen.out, screen.is_plain)
        self._questions = Questions(screen, config.bell)
        self._reloader = Reloader(ctx, invocation, self._seat)
        self._commands: Commands = Commands(ctx, invocation, screen, self._seat, self._feed, self._reloader)
        self._lines = Lines(ctx.fs, screen, self._seat, self._commands, self._reloader)
        self._status: Status | None = None  # None if it may have changed.
        self._busy_since: float | None = None
        self._failure: Failure | None = None  # The last that was shown.

    async def run(self) -> None:
        try:
            lines = await arrive(self._ctx, self._invocation, self._screen, self._seat, self._commands)
            await self._screen.run(on_start=lambda: self._lines.enter(*lines))
        finally:
            self._save_history()
            await self._lines.stop()
            await self._seat.close()
            self._screen.flush()
        if carried := self._reloader.carried:
            carried.lines += self._lines.waiting
            carried.draft = self._editor.draft.text
        elif self._seat.stored_id:
            self._screen.say(f"To go on: seamline --resume {self._seat.stored_id}")
            self._screen.flush()

    def submit(self, text: str) -> None:
        self._lines.enter(text)

    def interrupt(self) -> bool:
        """A command of the chat's own, or else the turn."""
        was_busy = self._lines.is_busy or self._seat.dialogue.is_busy
        if self._lines.is_busy:
            self._lines.cancel()
        else:
            self._editor.give_back(*self._seat.dialogue.cancel())
        return was_busy

    def withdraw(self) -> bool:
        dialogue = self._seat.dialogue
        text = dialogue.withdraw(max(dialogue.queue)) if dialogue.queue else None
        if text:
            self._editor.give_back(text)
        return bool(text)

    def quit(self) -> None:
        self._screen.close()

    def _save_history(self) -> None:
        self._history.save(lambda text: self._seat.session.secrets.masked(text))

    def _on_event(self, event: Event) -> None:
        if event.type == EventType.USER_MESSAGE:
            self._save_history()
        self._feed.on_event(event)
        if event.type not in (EventType.ASSISTANT_CHUNK, EventType.SUBAGENT_EVENT):
            self._status = None
        self._screen.refresh()

    def _on_change(self) -> None:
        dialogue, self._status = self._seat.dialogue, None
        self._questions.follow(dialogue)
        if dialogue.failure and dialogue.failure is not self._failure:
            self._failure = dialogue.failure
            self._feed.show_failure(self._failure.code, self._failure.message)
        if dialogue.is_busy:
            self._busy_since = self._busy_since or time.monotonic()
        elif self._busy_since:
            self._come_to_rest()
        self._screen.refresh()

    def _come_to_rest(self) -> None:
        self._busy_since = None
        if failure := self._seat.dialogue.failure:
            self._editor.give_back(failure.text)
        if self._screen.is_plain:
            self._screen.say(status_line(self._seat.dialogue.status()).plain)
        if self._config.bell:
            self._screen.ring()

    def _live(self) -> Live:
        dialogue, out = self._seat.dialogue, self._screen.out
        self._status = self._status or dialogue.status()
        status = status_line(self._status)
        if not self._busy_since:
            return Live([], status, "Esc cancels" if self._lines.is_busy else "/help for more")
        if dialogue.questions:  # It is just above, and nothing may push it away.
            return Live([], status, "You can answer once you stop typing" if self._editor.draft.text else "")
        activity = self._feed.activity
        rows = [
            *self._feed.unfinished(),
            *out.spaced([activity_row(activity, time.monotonic() - self._busy_since)]),
            *queue_rows(dialogue.queue.values(), out.width),
        ]
        hint = "↑ takes back · Esc interrupts" if dialogue.queue else "Esc interrupts"
        return Live(rows, status, hint, is_moving=not self._editor.menu)
