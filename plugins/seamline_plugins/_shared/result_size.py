"""The size of a tool result that suits the model's context window."""

from seamline.sessions import Session
from seamline_plugins._shared.window import latest_window_event

MIN_SHARE = 600  # With fewer characters, a result would be mostly its notes.


def max_result_characters(session: Session, default: int) -> int:
    """Return the most characters that one tool result should have, which is never above `default`.

    The calls of one reply share one and a half times the size of a single result.
    It reads only the session's log, so a resume and a replay get the same size.
    """
    size: int | None = latest_window_event(session.history).get("result_characters")
    if not size:
        return default
    calls = next((len(each.tool_calls) for each in reversed(session.history.messages) if each.role != "tool"), 0)
    return min(default, size, max(MIN_SHARE, size * 3 // 2 // max(1, calls)))
