"""Checks an answer that must be JSON, and tells the model what is wrong with it. Not every server enforces a schema."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from seamline import Context, SeamlineError, hookimpl
from seamline._util.events import EventType
from seamline.agent import Step
from seamline.llm import Reply, Request, Text
from seamline.schemas import mismatch
from seamline.text import from_json

inject = ["agent"]

CORRECTIONS = 2


@hookimpl
def apply(ctx: Context) -> None:
    ctx.on("agent/step", _checked)


async def _checked(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
    reply = await next(step)
    if reply.finish != "stop":
        return reply
    fault = await _fault(reply.message.text, step.template)
    if not fault and step.validate and (refusal := await step.validate(reply.message.text)):
        fault = f"was refused: {refusal}"
    if not fault:
        return reply
    faults: list[str] = step.session.memo((__name__, step.session.history.turn), list)
    faults.append(fault)
    if len(faults) > CORRECTIONS:
        raise SeamlineError("BAD_OUTPUT", f"after {CORRECTIONS} corrections, the answer {fault}. Try another model.")
    correction = Text(f"That answer {fault}. Answer again, with the JSON alone and no code fence.")
    step.session.append(EventType.USER_MESSAGE, {"content": [correction.as_json()]})
    return replace(reply, finish="tool-calls")  # Which makes the loop take another step.


async def _fault(text: str, request: Request) -> str | None:
    if request.schema is None and not request.json_mode:
        return None
    try:
        value = from_json(text, allow_nan=False)
    except ValueError:
        return "is not JSON"
    schema = {"type": "object"} if request.schema is None else request.schema
    found = await asyncio.to_thread(mismatch, value, schema)  # It may take seconds, and other sessions must go on.
    return found and f"does not fit the schema: {found}"
