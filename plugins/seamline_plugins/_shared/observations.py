"""Logs what a row observes outside the workspace's files, such as the date, so that a replay can use the same facts."""

from collections.abc import Awaitable, Callable

from seamline._util import Json, event_types
from seamline.sessions import Session

FORMAT = 1


def observations(session: Session, name: str) -> list[Json]:
    """Return the session's logged observations of this name, the oldest first."""
    logged = session.history.recall(event_types.SESSION_OBSERVED)
    return [each for each in logged if each.get("name") == name and each.get("format") == FORMAT]


async def observe(session: Session, name: str, look: Callable[[], Awaitable[Json | None]]) -> Json | None:
    """Log and return what `look` finds, unless that is None. Call this once in a turn. A replay never calls `look`."""
    if replayed := session.history.recall(event_types.REPLAY_TURN):
        found = next((each for each in replayed[-1]["observed"] if each.get("name") == name), None)
    else:
        found = await look()
    if found is None:
        return None
    return session.append(event_types.SESSION_OBSERVED, {"name": name, "format": FORMAT, **found}).data
