"""Asks on the terminal, even when stdin is a pipe. With stderr redirected, or in the background, nobody is there."""

import asyncio
import os
import select
import termios
from collections.abc import Sequence

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.text import inert, one_line
from seamline.user import Display, Question

inject = ["user"]

_STDERR = 2
_A_WINDOWFUL = 1000  # Characters.


class Terminal:
    def __init__(self) -> None:
        self.one_at_a_time = asyncio.Lock()

    async def ask(self, session: Session, question: Question) -> str | None:
        async with self.one_at_a_time:
            if not _is_watched():
                return None
            with open("/dev/tty", "rb", buffering=0) as keyboard:
                termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
                _say(inert(question.text) + "\n")
                if len(question.text) > _A_WINDOWFUL or question.text.count("\n") > 15:
                    _say(f"Read all of that. It starts: {one_line(question.text)}\n")
                while True:
                    _say(f"{inert(' / '.join(question.choices))}> ")
                    if not (line := await _read_line(keyboard.fileno())):
                        _say("\n")
                        return None
                    typed = line.decode(errors="replace").strip()
                    if choice := _meant(typed.lower(), question):
                        return choice
                    if not question.choices or (question.is_open and typed):
                        return typed
                    _say("Type one of these, or its first letters.\n")

    async def show(self, session: Session, display: Display) -> bool:
        async with self.one_at_a_time:
            if is_watched := _is_watched():
                _say(inert("\n".join(filter(None, [display.title, display.text, *_aligned(display.rows)]))) + "\n")
            return is_watched


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=False)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _meant(typed: str, question: Question) -> str | None:
    """The choice that was typed whole, or the only one that starts so."""
    exact = [choice for choice in question.choices if choice.lower() == typed]
    meant = exact or [choice for choice in question.choices if typed and choice.lower().startswith(typed)]
    return meant[0] if len(meant) == 1 else None


def _is_watched() -> bool:
    try:
        return os.tcgetpgrp(_STDERR) == os.getpgrp()
    except OSError:
        return False


def _say(text: str) -> None:
    with open(_STDERR, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as screen:
        screen.write(text)


async def _read_line(keyboard: int) -> bytes:
    # Polled, because the event loop cannot watch /dev/tty on macOS.
    while not select.select([keyboard], [], [], 0)[0]:
        await asyncio.sleep(0.03)
    return os.read(keyboard, 1 << 16)


@hookimpl
def apply(ctx: Context) -> None:
    ctx.user.register(["terminal"], Terminal())
