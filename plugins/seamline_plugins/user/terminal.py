"""Asks on the terminal, even if stdin is a pipe. It does not ask from the background, or if stderr is redirected."""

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
_SCREEN_CHARACTERS = 1000


class TerminalRespondent:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()

    async def ask(self, session: Session, question: Question) -> str | None:
        async with self.lock:
            if not _is_foreground():
                return None
            with open("/dev/tty", "rb", buffering=0) as keyboard:
                termios.tcflush(keyboard, termios.TCIFLUSH)  # Discard what was typed before the question.
                _write(inert(question.text) + "\n")
                if len(question.text) > _SCREEN_CHARACTERS or question.text.count("\n") > 15:
                    _write(f"Read all of that. It starts: {one_line(question.text)}\n")
                if question.choices and question.expects_text:
                    _write("Type your answer, or one of these with its parentheses.\n")
                while True:
                    _write(f"{inert(' / '.join(question.choices))}> ")
                    if not (line := await _read_line(keyboard.fileno())):
                        _write("\n")
                        return None
                    typed = line.decode(errors="replace").strip()
                    if choice := _match_choice(typed.lower(), question):
                        return choice
                    if not question.choices or (question.is_open and typed):
                        return typed
                    _write("Type one of these, or its first letters.\n")

    async def show(self, session: Session, display: Display) -> bool:
        async with self.lock:
            if is_foreground := _is_foreground():
                lines = filter(None, [display.title, display.text, *_format_table(display.rows)])
                _write(inert("\n".join(lines)) + "\n")
            return is_foreground


def _format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=False)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _match_choice(typed: str, question: Question) -> str | None:
    """Return the choice that equals the typed text, or else the only choice that starts with the text."""
    exact = [choice for choice in question.choices if choice.lower() == typed]
    matches = exact or [choice for choice in question.choices if typed and choice.lower().startswith(typed)]
    if typed and not (matches or question.is_open):  # An action, such as "(skip)", without its parentheses.
        matches = [choice for choice in question.choices if choice.lower().startswith(f"({typed}")]
    return matches[0] if len(matches) == 1 else None


def _is_foreground() -> bool:
    try:
        return os.tcgetpgrp(_STDERR) == os.getpgrp()
    except OSError:
        return False


def _write(text: str) -> None:
    with open(_STDERR, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as screen:
        screen.write(text)


async def _read_line(keyboard: int) -> bytes:
    # Polled, because the event loop cannot watch /dev/tty on macOS.
    while not select.select([keyboard], [], [], 0)[0]:
        await asyncio.sleep(0.03)
    return os.read(keyboard, 1 << 16)


@hookimpl
def apply(ctx: Context) -> None:
    ctx.user.register(["terminal"], TerminalRespondent())
