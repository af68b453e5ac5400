"""The size of a tool result that suits the model's context window."""

from seamline.sessions import Session

WINDOW_EVENT = "model/window"


def max_result_characters(session: Session, default: int) -> int:
    """Return the most characters that one tool result should have, which is never above `default`.

    It reads only the session's log, so a resume and a replay get the same size.
    """
    logged = session.history.recall(WINDOW_EVENT)
    return min(default, logged[-1].get("result_characters") or default) if logged else default
