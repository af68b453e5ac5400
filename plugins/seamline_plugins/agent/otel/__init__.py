"""Sends OpenTelemetry spans for turns, model calls and tools over OTLP, with no content. Needs the `otel` extra."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from seamline import Context, Finding, hookimpl, require_extra
from seamline.sessions import Session
from seamline_plugins.agent.otel.config import HEADER_VARIABLES, Config, is_switched_off

__all__ = ["Config", "apply"]

EVENTS = "agent/turn", "llm/stream", "tools/call", "subagents/run"


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("otel", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
    ctx.hide_variables(HEADER_VARIABLES)
    if is_switched_off():
        return
    started: dict[str, Callable[..., Any]] = {}  # The real middleware, which must not be imported for a dump.

    def relay(event: str, value: object, next: Callable[[Any], Any]) -> Any:
        return started[event](value, next) if started else next(value)

    for event in EVENTS:
        ctx.on(event, partial(relay, event))

    @ctx.lifespan
    @asynccontextmanager
    async def tracing() -> AsyncIterator[None]:
        from seamline_plugins.agent.otel.export import exporting
        from seamline_plugins.agent.otel.middleware import Tracing

        async with exporting(config, ctx.id) as tracer:
            started.update(Tracing(tracer, config.sends_content, ctx.secrets).by_event())
            yield
            started.clear()

    @ctx.doctor
    async def collector_answers(session: Session) -> AsyncIterator[Finding]:
        from seamline_plugins.agent.otel.export import examine

        yield await examine(config, ctx.id)

    @ctx.warn_if
    def grpc_is_asked_for() -> str | None:
        protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol == "grpc" and not config.endpoint:
            return f"it speaks OTLP over HTTP, not gRPC. Set {ctx.id}.endpoint to the collector's HTTP port, 4318."
        return None
