"""A private tracer provider. A background thread sends its spans to the collector, so that no turn waits."""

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
from seamline.llm import LlmError
from seamline.text import one_line
from seamline_plugins.agent.otel.config import Config
from seamline_plugins.agent.otel.transport import new_session

SHUTDOWN_SECONDS = 1.5  # The wait for the last spans. After a signal, the process has 3 s in total to exit.
WARNING_INTERVAL_SECONDS = 600
CONTENT_BATCH_SIZE = 16  # A span may hold a full history, and collectors limit the size of a request.


@asynccontextmanager
async def open_tracer(config: Config, row: str) -> AsyncIterator[Tracer]:
    with SdkWarnings():
        exporter = Exporter(config, row)
        provider = TracerProvider(resource=_resource(config), shutdown_on_exit=False)
        is_size_set = os.getenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")  # The SDK reads this if it is given None.
        size = CONTENT_BATCH_SIZE if config.sends_content and not is_size_set else None
        provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=size))
        yield provider.get_tracer("seamline", __version__)

        def shut_down() -> None:
            provider.shutdown()
            exporter.finished.set()

        # The SDK may wait for 30 s, so shut it down in a daemon thread that can be abandoned.
        threading.Thread(target=shut_down, daemon=True).start()
        if not await asyncio.to_thread(exporter.finished.wait, SHUTDOWN_SECONDS):
            exporter.report(f"no answer in {SHUTDOWN_SECONDS} s")


async def probe_collector(config: Config, row: str) -> Finding:
    """Check the collector for `doctor`. This sends one span, since some collectors refuse an empty batch."""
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
    return Finding("problem", f"{exporter.address} takes no spans: {exporter.first_error}", exporter.advice)


class Exporter(OTLPSpanExporter):
    """Reports a failing collector in one line, where the SDK would log every attempt."""

    def __init__(self, config: Config, row: str, timeout: float | None = None) -> None:
        headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        super().__init__(config.url, headers=headers, timeout=timeout, session=new_session())
        self.address = re.sub(r"[^/]*@|\?.*", "", config.url)  # Without a password or a query.
        self.advice = f"Check the collector, {row}.endpoint and {row}.headers."
        self.first_error = ""
        self.quiet_until = 0.0
        self.finished = threading.Event()  # Everything is sent, or the current batch has failed.

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        own_thread = threading.get_ident()

        def intercept(record: logging.LogRecord) -> bool:
            if record.thread != own_thread:  # A program that embeds Seamline may have an exporter too.
                return True
            self.report(_cause(record))
            self.finished.set()
            return False

        exporter_logger = logging.getLogger(OTLPSpanExporter.__module__)
        exporter_logger.addFilter(intercept)
        try:
            return super().export(spans)
        finally:
            exporter_logger.removeFilter(intercept)
            self.finished.clear()

    def report(self, cause: str) -> None:
        self.first_error = self.first_error or cause
        if time.monotonic() >= self.quiet_until:
            self.quiet_until = time.monotonic() + WARNING_INTERVAL_SECONDS
            logger.warning("Spans are not reaching %s: %s. %s", self.address, cause, self.advice)


class SdkWarnings(logging.Handler):
    """Logs each of the SDK's other warnings once. Without a handler, Python would print a warning for every span."""

    def __enter__(self) -> None:
        self.seen: set[tuple[str, int]] = set()
        logging.getLogger("opentelemetry").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("opentelemetry").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and (origin := (record.name, record.lineno)) not in self.seen:
            self.seen.add(origin)
            is_about_a_header = record.funcName == "parse_env_headers"  # That warning quotes the secret.
            message = "a header in its variables is not NAME=VALUE." if is_about_a_header else record.getMessage()
            logger.warning("OpenTelemetry: %s", message)


def _resource(config: Config) -> Resource:
    found = Resource.create()
    if config.service_name or str(found.attributes["service.name"]).startswith("unknown_service"):
        return found.merge(Resource({"service.name": config.service_name or "seamline"}))
    return found


def _cause(record: logging.LogRecord) -> str:
    """Return a short cause, such as "Connection refused". An exception's full text may quote a header or the URL."""
    error = next((each for each in record.args or () if isinstance(each, BaseException)), None)
    if error is None:
        return one_line(record.getMessage()).rstrip(".")
    if isinstance(error.__cause__, LlmError):
        return error.__cause__.message.rstrip(".")
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or type(error).__name__
