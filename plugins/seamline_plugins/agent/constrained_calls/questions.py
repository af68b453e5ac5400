"""Asks the model one question at a time, in a request with no tools and no earlier calls.

A small model reasons far better about a plain question than about a transcript of calls, which it tends to imitate.
"""

import json
from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple, cast

from seamline._util import Json
from seamline.agent import Step
from seamline.llm import Llm, LlmError, Message, Text
from seamline.text import from_json
from seamline_plugins._shared.window import cautious_tokens, known_window, texts_of
from seamline_plugins.agent.constrained_calls.translation import TEXT, object_of, schema_ignored


class Field(NamedTuple):
    """A string in the model's answer."""

    description: str  # Empty if the system prompt describes the field.
    choices: list[str] | None = None


async def ask(llm: Llm, step: Step, before: str = "", after: str = "", /, **fields: Field) -> dict[str, str] | None:
    """Put the user's task between two texts, and return the fields. Return None if the question or reply won't fit."""
    form = ", ".join(f"{json.dumps(name)}: {field.description}" for name, field in fields.items() if field.description)
    history = step.session.history
    task = history.asked[0]
    notices = "".join(f"{each.text}\n\n" for each in _this_turn(step) if each.role == "user" and each is not task)
    text = f"{notices}{before}{task.text}" + (f"\n\n{after}Reply in JSON: {{{form}}}" if form else "")
    question = Message("user", (Text(text), *(block for block in task.content if not isinstance(block, Text))))
    schema: Json = object_of(**{n: TEXT | ({"enum": f.choices} if f.choices else {}) for n, f in fields.items()})
    messages = [*_earlier_messages(step), question]
    request = replace(step.template, messages=messages, tools=(), schema=schema, json_mode=False, parallel_tools=True)
    window = known_window(llm, history, request)
    if window and cautious_tokens([request.system, *texts_of(messages)]) > window * 3 // 4:
        return None  # Ollama would cut the prompt in silence.
    try:
        reply = await llm.complete(request, retries=step.retries)
    except LlmError as error:
        if error.code == "CONTEXT_OVERFLOW":
            return None
        raise
    step.session.log_usage(reply.usage, "constrained-calls")
    if reply.finish == "length":
        return None
    try:
        answer = from_json(reply.message.text)
        if all(isinstance(answer[n], str) and answer[n] in (f.choices or [answer[n]]) for n, f in fields.items()):
            return cast(dict[str, str], answer)
    except (ValueError, LookupError, TypeError):
        pass
    raise schema_ignored()


def _this_turn(step: Step) -> list[Message]:
    history = step.session.history
    return history.messages[bisect_left(history.seqs, history.turn_start.seq if history.turn_start else 0) :]


def _earlier_messages(step: Step) -> list[Message]:
    """Return the requests and answers before this turn, since a task may refer to them. The roles alternate."""
    messages, earlier = step.session.history.messages, list[Message]()
    for message in messages[: len(messages) - len(_this_turn(step))]:
        if message.role != "tool" and not message.tool_calls:
            same = [earlier.pop().text] if earlier and earlier[-1].role == message.role else []
            earlier.append(Message(message.role, (Text("\n\n".join([*same, message.text])),)))
    if earlier and earlier[-1].role == "user":
        earlier.append(Message("assistant", (Text("[No answer.]"),)))
    return earlier
