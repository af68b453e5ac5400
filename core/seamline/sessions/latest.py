"""Finds the user's own last conversation in a folder, for `--continue`."""

import os

from seamline._util.events import EventType
from seamline.sessions.store import Event, SessionStore

DEPTH_VARIABLE = "SEAMLINE_SUBAGENT_DEPTH"  # Set for a subagent program, which may be Seamline itself.
_CLOCK_SLACK = 2000  # Milliseconds by which a file's time may lag behind the time of its last event.


def is_subagent() -> bool:
    return os.environ.get(DEPTH_VARIABLE, "0") not in ("", "0")


async def latest_conversation(store: SessionStore, cwd: str) -> str | None:
    """Return the session with the latest turn. File times do not tell, since an undo, repair or copy also writes."""
    latest, latest_time = None, -1
    async for summary in store.summaries():
        if summary.updated < latest_time - _CLOCK_SLACK:
            break
        is_candidate = summary.cwd == cwd and summary.parent is None and summary.first_message
        if is_candidate and (turn_time := await _last_user_turn_time(store, summary.id)) > latest_time:
            latest, latest_time = summary.id, turn_time
    return latest


async def _last_user_turn_time(store: SessionStore, id: str) -> int:
    """Return -1 if the user took no turn. Damage is skipped here, so that opening the session reports it."""
    time, default_starter, is_by_user = -1, "user", False
    users = ("user", "subagent") if is_subagent() else ("user",)
    async for event in store.read(id):
        if not isinstance(event, Event):
            continue
        if event.type == EventType.SESSION_START and event.data.get("profile") == "base":
            default_starter = "program"  # Turns of release 0.1.0 have no "by". This profile has no user interface.
        elif event.type == EventType.TURN_START:
            is_by_user = event.data.get("by", default_starter) in users
        if is_by_user and event.type in (EventType.TURN_START, EventType.TURN_END) and isinstance(event.time, int):
            time = event.time
    return time
