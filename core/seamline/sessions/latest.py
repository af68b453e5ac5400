"""Finds the user's own last conversation in a folder, for `--continue`."""

import os

from seamline._util.events import EventType
from seamline.sessions.store import Event, SessionStore

DEPTH_VARIABLE = "SEAMLINE_SUBAGENT_DEPTH"  # Set for a program that runs as a subagent, which may be Seamline.
_CLOCK_SLACK = 2000  # Milliseconds by which a file's time may lag behind that of its last event.


def is_subagent() -> bool:
    return os.environ.get(DEPTH_VARIABLE, "0") not in ("", "0")


async def latest_conversation(store: SessionStore, cwd: str) -> str | None:
    """By the times of turns, since an undo, a repair or a copy also writes to a log."""
    latest, when = None, -1
    async for summary in store.summaries():
        if summary.updated < when - _CLOCK_SLACK:
            break
        is_candidate = summary.cwd == cwd and summary.parent is None and summary.first_message
        if is_candidate and (its := await _last_own_turn(store, summary.id)) > when:
            latest, when = summary.id, its
    return latest


async def _last_own_turn(store: SessionStore, id: str) -> int:
    """Its time, or -1. Damage is passed over here, so that opening the session reports it."""
    when, usual, is_own = -1, "user", False
    own = ("user", "subagent") if is_subagent() else ("user",)
    async for event in store.read(id):
        if not isinstance(event, Event):
            continue
        if event.type == EventType.SESSION_START and event.data.get("profile") == "base":
            usual = "program"  # Turns of release 0.1.0 have no "by". This profile has no face that a user could be at.
        elif event.type == EventType.TURN_START:
            is_own = event.data.get("by", usual) in own
        if is_own and event.type in (EventType.TURN_START, EventType.TURN_END) and isinstance(event.time, int):
            when = event.time
    return when
