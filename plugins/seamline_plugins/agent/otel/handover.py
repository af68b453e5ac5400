"""Carries a turn's trace to another process that takes the turn up. All that the two share is the session's log."""

from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from seamline.sessions import Session

EVENT = "otel/trace"
_W3C = TraceContextTextMapPropagator()


def leave_trace(session: Session) -> None:
    """Log the current span as that of the turn that is about to start."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    session.append(EVENT, {"turn": session.history.turn + 1, **carrier})


def find_trace(session: Session) -> Context | None:
    """That of the turn that has begun. None if its caller does not trace, whatever earlier callers did."""
    left = session.history.recall(EVENT)
    if left and left[-1].get("turn") == session.history.turn:
        return _W3C.extract(left[-1]) or None
    return None
