"""When a program has answered: its screen is still, or shows some text."""

import asyncio
from contextlib import suppress

from seamline.terminals import Terminal

QUIET_SECONDS = 0.3
FIRST_SECONDS = 2
SCROLLBACK_LINES = 2000


async def until_still(terminal: Terminal, before: str | None) -> None:
    """A screen that is as it was `before` gets longer for its first change."""
    if await terminal.screen() == before:
        await _changes(terminal, FIRST_SECONDS)
    while await _changes(terminal, QUIET_SECONDS):
        pass


async def until_shown(terminal: Terminal, text: str, times: int) -> None:
    while await times_shown(terminal, text) < times and terminal.status is None:
        await asyncio.sleep(0.05)


async def times_shown(terminal: Terminal, text: str) -> int:
    return times_in(await terminal.screen(SCROLLBACK_LINES), text)


def times_in(whole: str, text: str) -> int:
    """White space does not count, since the screen wraps long lines and trims the space after a prompt."""
    return "".join(whole.split()).count("".join(text.split()))


async def _changes(terminal: Terminal, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(terminal.changed(), seconds)
        return terminal.status is None
    return False
