"""Sends OpenTelemetry spans for turns, model calls and tools over OTLP. Needs the `otel` extra."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from seamline import Context, Finding, Power, hookimpl, require_extra
from seamline.powers import host_of
from seamline.sessions import Session
from seamline_plugins.agent.otel.config import HEADER_VARIABLES, Config, is_disabled

__all__ = ["Config", "apply"]

EVENTS = "agent/turn", "llm/stream", "tools/call", "subagents/run"


def _powers(config: Config) -> Iterator[Power]:
    host = host_of(config.url)
    yield Power("network", host, setting="endpoint")
    if config.sends_content:
        yield Power("model", "traces with prompts, answers and tool results", setting="content", where=f"at {host}")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("otel", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
    ctx.hide_variables(HEADER_VARIABLES)
    ctx.declare_powers(lambda: _powers(config))  # Even if a variable turns tracing off, since a review must show it.
    if is_disabled():
        return
    middleware: dict[str, Callable[..., Any]] = {}  # Filled at start-up, so that a dump does not import the SDK.

    def relay(event: str, value: object, next: Callable[[Any], Any]) -> Any:
        return middleware[event](value, next) if middleware else next(value)

    for event in EVENTS:
        ctx.on(event, partial(relay, event))

    @ctx.lifespan
    @asynccontextmanager
    async def tracing() -> AsyncIterator[None]:
        from seamline_plugins.agent.otel.export import open_tracer
        from seamline_plugins.agent.otel.middleware import Tracing

        async with open_tracer(config, ctx.id) as tracer:
            middleware.update(Tracing(tracer, config.sends_content, ctx.secrets).by_event())
            yield
            middleware.clear()

    @ctx.doctor
    async def check_collector(session: Session) -> AsyncIterator[Finding]:
        from seamline_plugins.agent.otel.export import probe_collector

        yield await probe_collector(config, ctx.id)

    @ctx.warn_if
    def warn_about_grpc() -> str | None:
        protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol == "grpc" and not config.endpoint:
            return f"it sends OTLP over HTTP, not gRPC. Set {ctx.id}.endpoint to the collector's HTTP port, 4318."
        return None
