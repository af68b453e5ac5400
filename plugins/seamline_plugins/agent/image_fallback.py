"""When a model refuses an image that a tool returned, removes the image from the history and asks again.

Otherwise one bad image would make every later request of the session fail.
"""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from seamline import Context, hookimpl
from seamline._util import event_types
from seamline.agent import Step
from seamline.llm import Image, LlmError, Message, Reply, Text, ToolResult
from seamline.sessions import History

inject = ["agent"]

_ABOUT_IMAGES = r"(?i)\b(image|vision|multi-?modal)"
_REFUSALS = ("UNSUPPORTED", "BAD_REQUEST", "SERVER", "MODEL_NOT_FOUND")
_NOTE = Text("[The image was left out, because the model refused it.]")


@hookimpl
def apply(ctx: Context) -> None:
    ctx.on("agent/step", _retry_without_images)


async def _retry_without_images(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
    history = step.session.history
    try:
        return await next(step)
    except LlmError as error:
        if not (suspects := _find_suspects(error, history)):
            raise
    originals = {
        seq: [m for at, m in zip(history.seqs, history.messages, strict=True) if at == seq] for seq in suspects
    }
    for seq, messages in originals.items():
        _replace(step, seq, map(_remove_images, messages))
    try:
        return await next(step)
    except LlmError:  # The images were not the cause, so restore them.
        for seq, messages in originals.items():
            _replace(step, seq, messages)
        raise


def _replace(step: Step, seq: int, messages: Iterable[Message]) -> None:
    data = {"start": seq, "end": seq, "messages": [message.as_json() for message in messages]}
    step.session.append(event_types.HISTORY_REPLACE, data)


def _find_suspects(error: LlmError, history: History) -> list[int]:
    """Return the seqs of tool results with images. Unless the error mentions images, skip results already accepted."""
    mentions_images = error.code in _REFUSALS and re.search(_ABOUT_IMAGES, error.message)
    suspects: list[int] = []
    for seq, message in zip(history.seqs, history.messages, strict=True):
        if message.role == "assistant" and not mentions_images:
            suspects.clear()
        elif message.role == "tool" and message.images:
            suspects.append(seq)
    return suspects if mentions_images or error.code == "BAD_REQUEST" else []


def _remove_images(message: Message) -> Message:
    content = [
        replace(block, content=[_NOTE if isinstance(part, Image) else part for part in block.content])
        if isinstance(block, ToolResult)
        else block
        for block in message.content
    ]
    return replace(message, content=content)
