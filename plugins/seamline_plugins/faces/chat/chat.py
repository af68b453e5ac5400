"""Starts the chat, and connects its parts: input goes to the session, and events go to the screen."""

import os
import time
from contextlib import suppress

from seamline import Context, Invocation, SeamlineError, __version__, seamline_home
from seamline._util import event_types
from seamline.dialogue import Failure, Status
from seamline.sessions import Event
from seamline_plugins.faces.chat.commands import Commands
from seamline_plugins.faces.chat.completion import Completions
from seamline_plugins.faces.chat.config import Config
from seamline_plugins.faces.chat.drawing.blocks import activity_row, queue_rows, status_line
from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, WARNING, styled, wrap
from seamline_plugins.faces.chat.input_handler import InputHandler
from seamline_plugins.faces.chat.questions import QuestionPrompter
from seamline_plugins.faces.chat.session import ActiveSession, ReloadState
from seamline_plugins.faces.chat.setup import is_shipped, model_origin
from seamline_plugins.faces.chat.terminal.editor import Editor, PrivateHistory
from seamline_plugins.faces.chat.terminal.output import LiveArea
from seamline_plugins.faces.chat.terminal.screen import Screen
from seamline_plugins.faces.chat.transcript import Transcript


class Chat:
    def __init__(self, ctx: Context, config: Config, invocation: Invocation) -> None:
        self._ctx, self._config, self._invocation = ctx, config, invocation
        completions = Completions(ctx.fs, lambda: self._active.session, lambda: self._commands.descriptions())
        self._history = PrivateHistory(seamline_home() / "history")
        self._editor = Editor(self._history, completions)
        self._screen = screen = Screen(invocation.stdout, self._editor, self, self._live_area, config.plain)
        self._active: ActiveSession = ActiveSession(ctx, self._on_event, self._on_change)
        self._transcript = Transcript(screen.out, screen.is_plain)
        self._questions = QuestionPrompter(screen, config.bell)
        self._commands: Commands = Commands(ctx, invocation, screen, self._active, self._transcript)
        self._input = InputHandler(ctx.fs, screen, self._active, self._commands)
        self._status: Status | None = None  # A cache. None when the status may have changed.
        self._busy_since: float | None = None
        self._failure: Failure | None = None  # The last failure that was shown.

    async def run(self) -> None:
        try:
            state = self._invocation.carried
            lines = await (self._resume_after_reload(state) if isinstance(state, ReloadState) else self._start())
            await self._screen.run(on_start=lambda: self._input.enter(*lines))
        finally:
            self._save_history()
            await self._input.stop()
            await self._active.close()
            self._screen.flush()
        if carried := self._commands.reloader.carried:
            carried.lines += self._input.waiting
            carried.draft = self._editor.draft.text
        elif self._active.stored_id:
            self._screen.say(f"To continue: seamline --resume {self._active.stored_id}")
            self._screen.flush()

    def submit(self, text: str) -> None:
        self._input.enter(text)

    def interrupt(self) -> bool:
        """Cancel the running built-in command, or else the turn. Return whether either was running."""
        was_busy = self._input.is_busy or self._active.dialogue.is_busy
        if self._input.is_busy:
            self._input.cancel()
        else:
            self._editor.restore(*self._active.dialogue.cancel())
        return was_busy

    def withdraw(self) -> bool:
        dialogue = self._active.dialogue
        text = dialogue.withdraw(max(dialogue.queue)) if dialogue.queue else None
        if text:
            self._editor.restore(text)
        return bool(text)

    async def _start(self) -> list[str]:
        """Open the session that the command line asks for, and return the input lines to handle first."""
        invocation, screen, active = self._invocation, self._screen, self._active
        resume = await self._ctx.sessions.latest(self._ctx.cwd) if invocation.resume_latest else invocation.resume
        is_existing = resume is not None or invocation.fork is not None
        await active.open(resume=resume, fork=invocation.fork, stored=is_existing)
        details = styled(f" {__version__} · {_abbreviate_home(active.session.cwd)}", DIM)
        screen.out.write(wrap(styled("Seamline", f"bold {ACCENT}") + details, screen.out.width))
        if is_existing:
            await self._commands.show_history()
        lines = [invocation.task] if invocation.task else []
        if obstacle := active.dialogue.obstacle():
            if not is_existing and is_shipped(model_origin(invocation.dump())):
                screen.say("No model is set up yet. Choose one, and it becomes your default.", "")
                return ["/setup", *lines]
            screen.say(f"{obstacle}\n/model chooses another model.", WARNING)
        return lines

    async def _resume_after_reload(self, state: ReloadState) -> list[str]:
        screen, active = self._screen, self._active
        screen.editor.restore(state.draft)
        try:
            await active.open(resume=state.session, stored=state.session is not None)
        except SeamlineError as error:  # The new config may store its sessions elsewhere.
            screen.show_error(error)
            await active.open(stored=False)
            screen.say("This is a new session.")
        if state.old_model:
            with suppress(SeamlineError):
                active.dialogue.choose_model(state.old_model)
        try:
            if state.model:
                active.dialogue.choose_model(state.model)
        except SeamlineError as error:
            is_from_setup = state.model != state.old_model
            screen.say("Saved as the default, but this session keeps its model." if is_from_setup else state.notice)
            screen.show_error(error)
            return state.lines
        screen.say(state.notice)
        try:
            active.dialogue.choose_thinking(state.thinking)
        except SeamlineError as error:
            screen.show_error(error)
        return state.lines

    def _save_history(self) -> None:
        self._history.save(lambda text: self._active.session.secrets.masked(text))

    def _on_event(self, event: Event) -> None:
        if event.type == event_types.USER_MESSAGE:
            self._save_history()
        self._transcript.on_event(event)
        if event.type not in (event_types.ASSISTANT_CHUNK, event_types.SUBAGENT_EVENT):
            self._status = None
        self._screen.refresh()

    def _on_change(self) -> None:
        dialogue, self._status = self._active.dialogue, None
        self._questions.sync(dialogue)
        if dialogue.failure and dialogue.failure is not self._failure:
            self._failure = dialogue.failure
            self._transcript.show_failure(self._failure.code, self._failure.message)
        if dialogue.is_busy:
            self._busy_since = self._busy_since or time.monotonic()
        elif self._busy_since:
            self._on_idle()
        self._screen.refresh()

    def _on_idle(self) -> None:
        self._busy_since = None
        if failure := self._active.dialogue.failure:
            self._editor.restore(failure.text)
        if self._screen.is_plain:
            self._screen.say(status_line(self._active.dialogue.status()).plain)
        if self._config.bell:
            self._screen.ring()

    def _live_area(self) -> LiveArea:
        dialogue, out = self._active.dialogue, self._screen.out
        self._status = self._status or dialogue.status()
        status = status_line(self._status)
        if not self._busy_since:
            return LiveArea([], status, "Esc cancels" if self._input.is_busy else "/help for more")
        if dialogue.questions:  # The question is just above, and no row may push it out of view.
            return LiveArea([], status, "You can answer once you stop typing" if self._editor.draft.text else "")
        rows = [
            *self._transcript.unfinished_rows(),
            *out.with_gap([activity_row(self._transcript.activity, time.monotonic() - self._busy_since)]),
            *queue_rows(dialogue.queue.values(), out.width),
        ]
        hint = "↑ takes back · Esc interrupts" if dialogue.queue else "Esc interrupts"
        return LiveArea(rows, status, hint, is_animated=not self._editor.menu)


def _abbreviate_home(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path
