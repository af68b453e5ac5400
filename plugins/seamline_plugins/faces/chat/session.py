"""The session that the user is at."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from seamline import Context, Invocation, defaults, seamline_home
from seamline.dialogue import Dialogue
from seamline.sessions import Event, Session


class Seat:
    dialogue: Dialogue

    def __init__(self, ctx: Context, on_event: Callable[[Event], object], on_change: Callable[[], object]) -> None:
        self.stored_id: str | None = None  # A new session is not stored until it is used.
        self._ctx = ctx
        self._on_event, self._on_change = on_event, on_change
        self._exits = AsyncExitStack()
        self._leaving: list[asyncio.Task[None]] = []

    @property
    def session(self) -> Session:
        return self.dialogue.session

    async def open(self, *, resume: str | None = None, fork: str | None = None, stored: bool = True) -> None:
        """If it fails, the user stays where they were."""
        exits = AsyncExitStack()

        def relay(event: Event) -> None:
            if self._exits is exits:  # What a fork copies is no news.
                self._on_event(event)

        opening = self._ctx.sessions.open(resume=resume, fork=fork, stored=stored, on_event=relay)
        session = await exits.enter_async_context(opening)
        self.dialogue = dialogue = Dialogue(self._ctx, session, self._on_change)
        exits.push_async_callback(dialogue.stop)
        self.stored_id = session.id if stored else None
        old, self._exits = self._exits, exits
        self._leaving = [*(each for each in self._leaving if not each.done()), asyncio.create_task(old.aclose())]
        self._on_change()
        await asyncio.shield(self._leaving[-1])  # An interruption must not cut the closing of a session short.

    async def move(self, *, fork: str | None = None, stored: bool = True) -> None:
        """To a new session or a copy, with the model and the thinking level that the user has now."""
        left = self.dialogue
        try:
            await self.open(fork=fork, stored=stored)
        finally:
            self.dialogue.model, self.dialogue.thinking = left.model, left.thinking
            self._on_change()

    async def store(self) -> None:
        if not self.stored_id:
            await self.move()

    async def close(self) -> None:
        await self._exits.aclose()
        await asyncio.gather(*self._leaving, return_exceptions=True)  # Whoever moved was told of a failure.


@dataclass
class Carried:
    session: str | None
    model: str | None
    thinking: str | None
    news: str
    lines: list[str] = field(default_factory=list)  # That were entered, and are yet to be acted on.
    draft: str = ""


class Reloader:
    def __init__(self, ctx: Context, invocation: Invocation, seat: Seat) -> None:
        self.carried: Carried | None = None  # Once this is set, the face should return.
        self._invocation, self._seat = invocation, seat
        self._files = [*ctx.sources, seamline_home() / "config.yaml", defaults.path()]
        self._versions = list(map(_version, self._files))

    @property
    def is_stale(self) -> bool:
        return self._versions != list(map(_version, self._files))

    async def reload(self, news: str, *, model: str | None = None, then: str | None = None) -> None:
        """If it fails, nothing has changed."""
        dialogue = self._seat.dialogue
        carried = Carried(
            self._seat.stored_id, model or dialogue.model, dialogue.thinking, news, [then] if then else []
        )
        await self._invocation.reload(carried)
        self.carried = carried


def _version(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        info = os.stat(file)
        return info.st_ino, info.st_size, info.st_mtime_ns
    return ()
