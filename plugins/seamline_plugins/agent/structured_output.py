"""Checks an answer that must be JSON, and asks the model to fix any error. Not every server enforces a schema."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from seamline import Context, SeamlineError, hookimpl
from seamline._util import event_types
from seamline.agent import Step
from seamline.llm import Message, Reply, Request, Text
from seamline.schemas import mismatch
from seamline.sessions import Session
from seamline.text import from_json
from seamline_plugins._shared.code_fence import without_fence

inject = ["agent"]

MAX_CORRECTIONS = 2


@hookimpl
def apply(ctx: Context) -> None:
    ctx.on("agent/step", _check_answer)


async def _check_answer(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
    reply = await next(step)
    if reply.finish != "stop":
        return reply
    answer, problem = reply.message.text, None
    if step.template.schema is not None or step.template.json_mode:
        answer = without_fence(_answer_text(reply.message))
        problem = await _find_problem(answer, step.template)
    if not problem and step.validate and (refusal := await step.validate(answer)):
        problem = f"was refused: {refusal}"
    if not problem:
        return reply if answer == reply.message.text else _replace_answer(step.session, reply, answer)
    problems: list[str] = step.session.memo((__name__, step.session.history.turn), list)
    problems.append(problem)
    if len(problems) > MAX_CORRECTIONS:
        message = f"after {MAX_CORRECTIONS} corrections, the answer {problem}. Try another model."
        raise SeamlineError("BAD_OUTPUT", message)
    correction = Text(f"That answer {problem}. Answer again, with the JSON alone and no code fence.")
    step.session.append(event_types.USER_MESSAGE, {"content": [correction.as_json()]})
    return replace(reply, finish="tool-calls")  # This makes the loop take another step.


def _answer_text(message: Message) -> str:
    """Leave out what the model said before its last web search, such as that it will search."""
    texts = [block.text.strip() for block in message.content if isinstance(block, Text) and block.text.strip()]
    return texts[-1] if message.searches and texts else message.text


def _replace_answer(session: Session, reply: Reply, answer: str) -> Reply:
    """Change the answer in the history too, since a batch and a fleet's caller read the answer from there."""
    texts, history = iter([answer]), session.history
    # Each block keeps its position, to which a vendor's signature may refer.
    content = [Text(next(texts, "")) if isinstance(block, Text) else block for block in reply.message.content]
    message = replace(reply.message, content=content)
    if message.searches and sum(isinstance(block, Text) for block in content) > 1:
        message = replace(message, replay=None)  # Thinking after a search is signed together with the text before it.
    if history.messages[-1].role == "assistant":
        covered = {"start": history.seqs[-1], "end": history.seqs[-1]}
        session.append(event_types.HISTORY_REPLACE, covered | {"reason": "fence", "messages": [message.as_json()]})
    return replace(reply, message=message)


async def _find_problem(text: str, request: Request) -> str | None:
    try:
        value = from_json(text, allow_nan=False)
    except ValueError:
        return "is not JSON"
    schema = {"type": "object"} if request.schema is None else request.schema
    # This may take seconds, and must not block other sessions.
    found = await asyncio.to_thread(mismatch, value, schema)
    return found and f"does not fit the schema: {found}"
