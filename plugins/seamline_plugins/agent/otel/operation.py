"""Wraps one span. A tracing error never reaches the turn, and content is recorded only if `content` is on."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar, TypeVarTuple

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from seamline import SeamlineError, Secrets
from seamline._util import logger
from seamline.sessions import Session
from seamline.text import from_json, to_json, well_formed
from seamline_plugins.agent.otel.attributes import Attributes

Subject = TypeVar("Subject")
Values = TypeVarTuple("Values")
_CURRENT = context.create_key("seamline.operation")


class Recorder:
    """The tracer and the settings that all operations share."""

    def __init__(self, tracer: Tracer, sends_content: bool, secrets: Secrets) -> None:
        self.secrets = secrets
        self.tracer = tracer
        self.sends_content = sends_content
        self.has_warned = False

    @contextmanager
    def suppress_errors(self) -> Iterator[None]:
        """Log an error and continue, since an error in middleware would end the turn or withhold a tool's result."""
        try:
            yield
        except Exception as error:
            logger.debug("tracing failed", exc_info=True)
            if not self.has_warned:
                self.has_warned = True
                logger.warning("Spans may be incomplete. %s", SeamlineError.of(error).message)


class Operation:
    """A span that ends with its `with` block, and is marked as failed if the block raises."""

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        describe: Callable[[Subject], Attributes],
        subject: Subject,
        kind: SpanKind = SpanKind.INTERNAL,
        parent: context.Context | None = None,
    ) -> None:
        self.recorder = recorder
        self.has_ended = False
        session = getattr(subject, "session", subject)
        self.secrets = session.secrets if isinstance(session, Session) else recorder.secrets
        if parent is None:  # A task that has outlived the operation that created it starts a new trace.
            outer = current_operation()
            parent = context.Context() if outer and outer.has_ended else context.get_current()
        self.parent = parent
        self.span: trace.Span = trace.INVALID_SPAN
        with recorder.suppress_errors():
            self.span = recorder.tracer.start_span(well_formed(name), self.parent, kind, _sanitise(describe(subject)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, SeamlineError):
            self.fail(error.code, error.message)
        elif isinstance(error, asyncio.CancelledError | GeneratorExit):
            self.fail("INTERRUPTED")
        elif error:
            self.fail(type(error).__qualname__, str(error))
        self.has_ended = True
        with self.recorder.suppress_errors():
            self.span.end()

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        """Make this span the parent of all spans that start in the block, including in the tasks that it creates."""
        token = context.attach(context.set_value(_CURRENT, self, trace.set_span_in_context(self.span, self.parent)))
        try:
            yield
        finally:
            context.detach(token)

    def add(self, describe: Callable[[*Values], Attributes], *values: *Values) -> None:
        if self.span.is_recording():
            with self.recorder.suppress_errors():
                self.span.set_attributes(_sanitise(describe(*values)))

    def add_content(self, describe: Callable[[*Values], Attributes], *values: *Values) -> None:
        if self.recorder.sends_content:
            self.add(lambda: self.secrets.masked(describe(*values)))

    def fail(self, code: str, message: str = "") -> None:
        """Mark the span as failed. The message counts as content, since an error may quote anything."""
        if self.span.is_recording():
            with self.recorder.suppress_errors():
                self.span.set_attribute("error.type", code)
                shown = well_formed(self.secrets.masked(message)) if self.recorder.sends_content else None
                self.span.set_status(StatusCode.ERROR, shown)


def current_operation() -> Operation | None:
    operation = context.get_value(_CURRENT)
    return operation if isinstance(operation, Operation) else None


def _sanitise(attributes: Attributes) -> Attributes:
    """Drop None values, and pass the rest through JSON to replace the lone surrogates that protobuf refuses."""
    plain: Attributes = from_json(to_json({name: value for name, value in attributes.items() if value is not None}))
    return plain
