"""A private tracer provider, whose spans go to the collector from a thread that no turn waits for."""

import asyncio
import logging
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Tracer

from seamline import Finding, __version__
from seamline._util import logger
from seamline.text import one_line
from seamline_plugins.agent.otel.config import Config

PATIENCE_SECONDS = 1.5  # For the last spans. After a signal, the process has 3 s for all that it must do.
QUIET_SECONDS = 600  # Between two warnings about the collector.
BATCH_WITH_CONTENT = 16  # A span may then hold a whole history, and collectors limit the size of a request.


@asynccontextmanager
async def exporting(config: Config, row: str) -> AsyncIterator[Tracer]:
    with OnceEach():
        exporter = Exporter(config, row)
        provider = TracerProvider(resource=_resource(config), shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=_batch_size(config)))
        yield provider.get_tracer("seamline", __version__)

        def send_the_rest() -> None:
            provider.shutdown()
            exporter.settled.set()

        # The SDK would wait for 30 s, so it gets a thread that can be left behind.
        threading.Thread(target=send_the_rest, daemon=True).start()
        if not await asyncio.to_thread(exporter.settled.wait, PATIENCE_SECONDS):
            exporter.report(f"no answer in {PATIENCE_SECONDS} s")


async def examine(config: Config, row: str) -> Finding:
    """Sends one span, since some collectors refuse an empty batch."""
    provider = TracerProvider(ALWAYS_ON, _resource(config), shutdown_on_exit=False)
    span = provider.get_tracer("seamline", __version__).start_span("doctor")
    span.end()
    assert isinstance(span, ReadableSpan)
    exporter = Exporter(config, row, timeout=5)
    exporter.quiet_until = float("inf")
    result = await asyncio.to_thread(exporter.export, [span])
    exporter.shutdown()  # type: ignore[no-untyped-call]
    if result is SpanExportResult.SUCCESS:
        return Finding("ok", f"{exporter.address} takes spans, {'with' if config.sends_content else 'without'} content")
    return Finding("problem", f"{exporter.address} takes no spans: {exporter.trouble}", exporter.advice)


class Exporter(OTLPSpanExporter):
    """Says in one line that the collector is failing, where the SDK would log every try."""

    def __init__(self, config: Config, row: str, timeout: float | None = None) -> None:
        headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        super().__init__(config.url, headers=headers, timeout=timeout)
        self.address = re.sub(r"[^/]*@|\?.*", "", config.url)  # Without a password or a query.
        self.advice = f"Check the collector, {row}.endpoint and {row}.headers."
        self.trouble = ""
        self.quiet_until = 0.0
        self.settled = threading.Event()  # All is sent, or the batch on its way has met a failure. So do not wait.

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        own_thread = threading.get_ident()

        def intercept(record: logging.LogRecord) -> bool:
            if record.thread != own_thread:  # A program that embeds Seamline may have an exporter too.
                return True
            self.report(_cause(record))
            self.settled.set()
            return False

        exporter_logger = logging.getLogger(OTLPSpanExporter.__module__)
        exporter_logger.addFilter(intercept)
        try:
            return super().export(spans)
        finally:
            exporter_logger.removeFilter(intercept)
            self.settled.clear()

    def report(self, cause: str) -> None:
        self.trouble = self.trouble or cause
        if time.monotonic() >= self.quiet_until:
            self.quiet_until = time.monotonic() + QUIET_SECONDS
            logger.warning("Spans are not reaching %s: %s. %s", self.address, cause, self.advice)


class OnceEach(logging.Handler):
    """Passes on each of the SDK's other warnings once. With no handler, Python would print one for every span."""

    def __enter__(self) -> None:
        self.told: set[tuple[str, int]] = set()
        logging.getLogger("opentelemetry").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("opentelemetry").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and (origin := (record.name, record.lineno)) not in self.told:
            self.told.add(origin)
            is_about_a_header = record.funcName == "parse_env_headers"  # It quotes the secret.
            words = "a header in its variables is not NAME=VALUE." if is_about_a_header else record.getMessage()
            logger.warning("OpenTelemetry: %s", words)


def _resource(config: Config) -> Resource:
    found = Resource.create()
    if config.service_name:
        return found.merge(Resource({"service.name": config.service_name}))
    if str(found.attributes["service.name"]).startswith("unknown_service"):
        return found.merge(Resource({"service.name": "seamline"}))
    return found


def _batch_size(config: Config) -> int | None:
    """None leaves it to the SDK and its variable."""
    return BATCH_WITH_CONTENT if config.sends_content and not os.getenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") else None


def _cause(record: logging.LogRecord) -> str:
    """Such as "Connection refused". Not an exception's whole text, which may quote a header or the URL."""
    error = next((each for each in record.args or () if isinstance(each, BaseException)), None)
    if error is None:
        return one_line(record.getMessage()).rstrip(".")
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or type(error).__name__
