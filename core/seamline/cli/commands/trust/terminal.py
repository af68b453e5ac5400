"""Asks on the terminal whether to trust a project's profile."""

import asyncio
import os
import sys
import termios
import textwrap
from typing import Literal, TextIO

from seamline._util.terminal import Colours, Style
from seamline.cli.commands.trust.review import Review

IDLE_SECONDS = 0.5  # A question takes an answer only after the keyboard has been idle for this long.
MIN_WIDTH = 20
_STYLES: dict[str, Style] = {"+ ": "changed", "? ": "warning", "- ": "value", "~ ": "quiet", "  ": "key"}


def print_review(review: Review, out: TextIO, *, is_full: bool) -> None:
    colours = Colours(out)
    for line in review.as_text(is_full=is_full):
        style = _STYLES.get(line[:2], "name" if line.endswith((":", ".")) else None)
        is_wrapped = style and out.isatty()  # The table of powers has no style, and keeps its columns.
        for row in _wrap(line, out) if is_wrapped else [line]:
            print(colours(row, style) if style else row, file=out)
    print(file=out, flush=True)


def _wrap(line: str, out: TextIO) -> list[str]:
    """Indent the later rows of a change, so that a profile's text cannot look like another change."""
    width = max(MIN_WIDTH, os.get_terminal_size(out.fileno()).columns or 80)
    return textwrap.wrap(line, width, subsequent_indent="  " * (line[:2] in _STYLES), break_on_hyphens=False)


async def ask_before_run(review: Review, can_run_without: bool) -> Literal["trust", "without", "quit"]:
    """Show a short review, and return what the user chooses."""
    choices = {
        "y": "Trust these files, until one changes" if review.project.files else "Go without it from now on",
        **({"w": "Go without it, for this run"} if can_run_without else {}),
        "a": "Show all that the agent could do",
        "q": "Quit",
    }
    is_full = False
    while True:
        print_review(review, sys.stderr, is_full=is_full)
        print(*(f"  {key}  {text}" for key, text in choices.items()), sep="\n", file=sys.stderr)
        answer: str | None = ""
        while answer not in choices:
            answer = await read_answer(f"Type {', '.join(list(choices)[:-1])} or q, then Enter: ", sys.stderr)
            answer = {None: "q", "n": "q", "no": "q", "quit": "q", "yes": "y"}.get(answer, answer)
        if answer != "a":
            return "trust" if answer == "y" else "without" if answer == "w" else "quit"
        is_full = True


async def read_answer(prompt: str, out: TextIO) -> str | None:
    """Return a line that the user types after the prompt has appeared, or None at the end of the input."""
    line = b""
    try:
        await _discard_typing()
        print(prompt, end="", file=out, flush=True)
        line = await _read_keys()
    except (OSError, termios.error):  # The terminal is gone.
        return None
    finally:
        if not line.endswith(b"\n") and out.isatty():
            print(file=out, flush=True)
    return line.decode(errors="replace").strip().lower() if line.endswith(b"\n") else None


async def _discard_typing() -> None:
    """Drop what was typed ahead, and wait until the typing stops, so that a message for the chat cannot answer."""
    modes, by_key = termios.tcgetattr(0), termios.tcgetattr(0)
    by_key[3] &= ~(termios.ICANON | termios.ECHO)
    by_key[6][termios.VMIN], by_key[6][termios.VTIME] = 1, 0
    termios.tcsetattr(0, termios.TCSANOW, by_key)
    try:
        while await asyncio.wait_for(_read_keys(), IDLE_SECONDS):
            pass
    except TimeoutError:
        pass
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, modes)


async def _read_keys() -> bytes:
    """Read from the terminal without blocking the event loop, which must see Ctrl-C."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(0)
    return os.read(0, 4096)
