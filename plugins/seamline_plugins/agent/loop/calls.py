"""Runs the tool calls of one reply. Adjacent calls may run concurrently, and their results keep their order."""

import asyncio
from collections.abc import Sequence
from itertools import groupby

from seamline.llm import Text, ToolCall, ToolResult
from seamline.sessions import Session
from seamline.tools import Tools


async def run_calls(tools: Tools, session: Session, calls: Sequence[ToolCall]) -> None:
    calls = [tools.unwrap(session, call) for call in calls]
    groups = groupby(calls, key=lambda call: (tools.is_read_only(call.name), tools.is_concurrent(call.name)))
    for (read_only, concurrent), group in groups:
        for batch in [list(group)] if read_only or concurrent else [[call] for call in group]:
            for call in batch:
                session.log_call(call)
            # Sync first, so that no crash can leave a change on disk that is not in the log.
            await (session.flush() if read_only else session.sync())
            await (_run_together(tools, session, batch) if batch[1:] else _run(tools, session, batch[0]))


def refuse_calls(session: Session, calls: Sequence[ToolCall]) -> None:
    """Fail the calls of a reply that was cut off. Their arguments may be incomplete even if they parse."""
    for call in calls:
        session.log_call(call)
        reason = Text("The reply hit its output limit, so this call did not run. Send it again, smaller.")
        session.log_result(ToolResult(call.id, [reason], is_error=True))


async def _run(tools: Tools, session: Session, call: ToolCall) -> None:
    try:
        session.log_result(await tools.call(session, call))
    except asyncio.CancelledError as cancelled:
        session.log_interruption(call.id, *getattr(cancelled, "__notes__", ()))
        raise


async def _run_together(tools: Tools, session: Session, batch: list[ToolCall]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(tools.call(session, call)) for call in batch]
    finally:  # A cancellation must not lose the results that have arrived.
        for call, task in zip(batch, running, strict=True):
            try:
                session.log_result(task.result())
            except asyncio.CancelledError as cancelled:
                session.log_interruption(call.id, *getattr(cancelled, "__notes__", ()))
