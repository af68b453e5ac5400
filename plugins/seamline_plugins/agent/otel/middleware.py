"""The middleware that puts a span around each turn, model call and tool call."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from seamline import Secrets
from seamline._util import event_types
from seamline.agent import Result, Turn
from seamline.llm import Block, BlockEnd, Chunk, Finish, Request, Text, ToolResult, Usage
from seamline.sessions import Session
from seamline.subagents import Job
from seamline.tools import Call
from seamline_plugins.agent.otel import attributes, content
from seamline_plugins.agent.otel.operation import Operation, Recorder, current_operation

NextTurn = Callable[[Turn], Awaitable[Result]]
EVENT = "otel/trace"
_W3C = TraceContextTextMapPropagator()


class Tracing:
    def __init__(self, tracer: Tracer, sends_content: bool, secrets: Secrets) -> None:
        self.recorder = Recorder(tracer, sends_content, secrets)

    def by_event(self) -> dict[str, Callable[..., Any]]:
        return {"agent/turn": self.turn, "llm/stream": self.stream, "tools/call": self.call, "subagents/run": self.job}

    async def turn(self, turn: Turn, next: NextTurn) -> Result:
        session, callers_trace = turn.session, None
        with self.recorder.suppress_errors():
            callers_trace = _find_trace(session) if turn.has_begun else None
        if callers_trace:  # The caller's span covers the turn. This span covers the worker's part.
            with Operation(self.recorder, "take_turn", attributes.of_session, session, parent=callers_trace) as span:
                return await self._run_turn(turn, next, span)
        name = f"invoke_agent {attributes.agent_name(session)}"
        with Operation(self.recorder, name, attributes.of_turn, session) as turn_span:
            turn_span.add_content(content.of_task, turn.content)
            result = await self._run_turn(turn, next, turn_span)
            turn_span.add(attributes.of_result, result, session.history.turn)
            turn_span.add_content(content.of_answer, [Text(result.text)] if result.text else [])
            return result

    async def _run_turn(self, turn: Turn, next: NextTurn, operation: Operation) -> Result:
        with operation.as_parent():
            if not (turn.has_begun or turn.session.ancestors):  # A subagent's turn stays in its caller's process.
                with self.recorder.suppress_errors():
                    _log_trace(turn.session)
            result = await next(turn)
        if result.error:
            operation.fail(result.error.code, result.error.message)
        return result

    async def stream(self, request: Request, next: Callable[[Request], AsyncIterator[Chunk]]) -> AsyncIterator[Chunk]:
        """Trace a model call. Its span is never made a parent, because a generator shares its reader's context."""
        began, first_chunk = time.monotonic(), None
        blocks: dict[int, Block] = {}
        usage, finish = Usage(), None
        with Operation(self.recorder, f"chat {request.model}", attributes.of_request, request, SpanKind.CLIENT) as chat:
            chat.add_content(content.of_request, request)
            try:
                async for chunk in next(request):
                    if first_chunk is None:
                        first_chunk = time.monotonic() - began
                    if type(chunk) is BlockEnd and chunk.block:
                        blocks[chunk.index] = chunk.block
                    elif type(chunk) is Usage:
                        usage = chunk
                    elif type(chunk) is Finish:
                        finish = chunk
                    yield chunk
            except GeneratorExit:
                if not finish:  # It is normal for a reader to stop at `Finish`.
                    raise
            finally:
                chat.add(attributes.of_reply, finish, usage, first_chunk)
                chat.add_content(content.of_answer, [blocks[index] for index in sorted(blocks)])

    async def call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        history = call.session.history
        earlier_denials = len(history.recall(event_types.TOOL_DENIED))
        with Operation(self.recorder, f"execute_tool {call.name}", attributes.of_call, call) as tool, tool.as_parent():
            tool.add_content(content.of_call, call)
            result = await next(call)
            if result.is_error:
                is_denied = {"id": call.id} in history.recall(event_types.TOOL_DENIED)[earlier_denials:]
                tool.fail("DENIED" if is_denied else "TOOL", result.text)
            else:
                tool.add_content(content.of_tool_result, result)
            return result

    async def job(self, job: Job, next: Callable[[Job], Awaitable[str | None]]) -> str | None:
        """Add the subagent's name to the tool's span. A subagent that is another program has no span of its own."""
        if tool := current_operation():
            tool.add(attributes.of_job, job)
        return await next(job)


def _log_trace(session: Session) -> None:
    """Log the current span for the turn that is about to start, so that a worker can continue the trace."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    session.append(EVENT, {"turn": session.history.turn + 1, **carrier})


def _find_trace(session: Session) -> Context | None:
    """Return the logged trace of the open turn, or None if the caller did not trace this turn."""
    traces = session.history.recall(EVENT)
    if traces and traces[-1].get("turn") == session.history.turn:
        return _W3C.extract(traces[-1]) or None
    return None
