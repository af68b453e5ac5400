"""Hands the chat over to a tree that is composed anew."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from seamline import Context, Invocation, defaults, seamline_home
from seamline_plugins.faces.chat.seat import Seat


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
