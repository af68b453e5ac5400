"""The session that the chat has open, and its handover to a reloaded profile."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from seamline import CompositionError, Context, Invocation, defaults, seamline_home
from seamline.dialogue import Dialogue
from seamline.sessions import Event, Session
from seamline_plugins.faces.chat.terminal.screen import Screen
from seamline_plugins.faces.chat.trust import ask_trust


class ActiveSession:
    dialogue: Dialogue

    def __init__(self, ctx: Context, on_event: Callable[[Event], object], on_change: Callable[[], object]) -> None:
        self.stored_id: str | None = None  # A new session is not stored until it is used.
        self._ctx = ctx
        self._on_event, self._on_change = on_event, on_change
        self._exits = AsyncExitStack()
        self._closing: list[asyncio.Task[None]] = []

    @property
    def session(self) -> Session:
        return self.dialogue.session

    async def open(self, *, resume: str | None = None, fork: str | None = None, stored: bool = True) -> None:
        """Open a session, and then close the previous session. If opening fails, the previous session stays active."""
        exits = AsyncExitStack()

        def relay(event: Event) -> None:
            if self._exits is exits:  # Skip the events that a fork copies.
                self._on_event(event)

        opening = self._ctx.sessions.open(resume=resume, fork=fork, stored=stored, on_event=relay)
        session = await exits.enter_async_context(opening)
        self.dialogue = dialogue = Dialogue(self._ctx, session, self._on_change)
        exits.push_async_callback(dialogue.stop)
        self.stored_id = session.id if stored else None
        old, self._exits = self._exits, exits
        self._closing = [*(each for each in self._closing if not each.done()), asyncio.create_task(old.aclose())]
        self._on_change()
        await asyncio.shield(self._closing[-1])  # An interruption must not stop the closing halfway.

    async def switch(self, *, fork: str | None = None, stored: bool = True) -> None:
        """Open a new session or a fork, and keep the current model and thinking level."""
        previous = self.dialogue
        try:
            await self.open(fork=fork, stored=stored)
        finally:
            self.dialogue.model, self.dialogue.thinking = previous.model, previous.thinking
            self._on_change()

    async def ensure_stored(self) -> None:
        if not self.stored_id:
            await self.switch()

    async def close(self) -> None:
        await self._exits.aclose()
        await asyncio.gather(*self._closing, return_exceptions=True)  # `open` has already raised any error.


@dataclass
class ReloadState:
    """What the chat hands to the chat of the reloaded profile."""

    session: str | None
    model: str | None
    thinking: str | None
    notice: str
    lines: list[str] = field(default_factory=list)  # Entered, but not yet handled.
    draft: str = ""
    old_model: str | None = None  # Stays in use if the new profile refuses `model`.


class Reloader:
    def __init__(self, ctx: Context, invocation: Invocation, active: ActiveSession, screen: Screen) -> None:
        self.carried: ReloadState | None = None  # Once this is set, the face should return.
        self._invocation, self._active, self._screen = invocation, active, screen
        self._files = [*ctx.sources, seamline_home() / "config.yaml", defaults.path()]
        self._versions = list(map(_file_version, self._files))

    @property
    def is_stale(self) -> bool:
        return self._versions != list(map(_file_version, self._files))

    async def reload(self, notice: str, *, model: str | None = None, then: str | None = None) -> None:
        """Compose and start the profile again. If that fails, nothing has changed."""
        dialogue = self._active.dialogue
        lines = [then] if then else []
        carried = ReloadState(self._active.stored_id, model or dialogue.model, dialogue.thinking, notice, lines)
        carried.old_model = dialogue.model
        while not self.carried:
            try:
                await self._invocation.reload(carried)
                self.carried = carried
            except CompositionError:
                if not (review := self._invocation.review_project()):
                    raise
                await ask_trust(review, self._screen)


def _file_version(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        info = os.stat(file)
        return info.st_ino, info.st_size, info.st_mtime_ns
    return ()
