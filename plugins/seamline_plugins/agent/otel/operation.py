"""One span, and the two promises about it: no fault of its own gets out, and no content gets in unasked."""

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
    """What all operations share."""

    def __init__(self, tracer: Tracer, sends_content: bool, secrets: Secrets) -> None:
        self.secrets = secrets
        self.tracer = tracer
        self.sends_content = sends_content
        self.has_warned = False

    @contextmanager
    def harmless(self) -> Iterator[None]:
        """An exception from middleware would end the turn, or withhold a tool's result."""
        try:
            yield
        except Exception as error:
            logger.debug("tracing failed", exc_info=True)
            if not self.has_warned:
                self.has_warned = True
                logger.warning("Spans may be incomplete. %s", SeamlineError.of(error).message)


class Operation:
    """Its span ends with its `with` block, and fails if that raises."""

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
        session = getattr(subject, "session", subject)
        self.secrets = session.secrets if isinstance(session, Session) else recorder.secrets
        self.parent = _surroundings() if parent is None else parent
        self.span: trace.Span = trace.INVALID_SPAN
        self.has_ended = False
        with recorder.harmless():
            self.span = recorder.tracer.start_span(well_formed(name), self.parent, kind, _sendable(describe(subject)))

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
        with self.recorder.harmless():
            self.span.end()

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        """Of the spans that begin in here, in this task or in those that it starts, whoever's they are."""
        token = context.attach(context.set_value(_CURRENT, self, trace.set_span_in_context(self.span, self.parent)))
        try:
            yield
        finally:
            context.detach(token)

    def add(self, describe: Callable[[*Values], Attributes], *values: *Values) -> None:
        if self.span.is_recording():
            with self.recorder.harmless():
                self.span.set_attributes(_sendable(describe(*values)))

    def add_content(self, describe: Callable[[*Values], Attributes], *values: *Values) -> None:
        if self.recorder.sends_content:
            self.add(lambda: self.secrets.masked(describe(*values)))

    def fail(self, code: str, message: str = "") -> None:
        """The message is content, since a vendor's or a tool's complaint may quote anything."""
        if self.span.is_recording():
            with self.recorder.harmless():
                self.span.set_attribute("error.type", code)
                shown = well_formed(self.secrets.masked(message)) if self.recorder.sends_content else None
                self.span.set_status(StatusCode.ERROR, shown)


def current() -> Operation | None:
    operation = context.get_value(_CURRENT)
    return operation if isinstance(operation, Operation) else None


def _surroundings() -> context.Context:
    """A task keeps the context that it was made in, but what it does once that turn is over is no part of the turn."""
    operation = current()
    return context.Context() if operation and operation.has_ended else context.get_current()


def _sendable(attributes: Attributes) -> Attributes:
    """By way of JSON, which replaces the lone surrogates that protobuf refuses."""
    plain: Attributes = from_json(to_json({name: value for name, value in attributes.items() if value is not None}))
    return plain
