"""A scripted model, as a plugin. It needs no pytest. `seamline.testing` exports the same names."""

import itertools
import json
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from seamline._context import Context
from seamline._kernel.plugins import PluginConfig, hookimpl
from seamline.llm import (
    Capabilities,
    Chunk,
    ErrorCode,
    Finish,
    LlmError,
    Request,
    TextDelta,
    ToolCallDelta,
    ToolResult,
    Usage,
)

__all__ = ["Calls", "Fails", "Part", "ScriptedModel", "calls"]


class Calls(PluginConfig):
    """A scripted tool call."""

    tool: str
    input: dict[str, Any] = {}


class Fails(PluginConfig):
    """A scripted failure of the request."""

    error: ErrorCode
    message: str = "The script says so."


Part = str | Calls | Fails
Scripted = Part | Sequence[Part]


def calls(tool: str, /, **input: Any) -> Calls:
    """Return a scripted call of `tool`, with the keywords as its arguments."""
    return Calls(tool=tool, input=input)


class ScriptedModel:
    """A model on the route `mock`. Each session gets the replies in order. A reply may be a function of a request."""

    inject = ("llm",)

    def __init__(self, *replies: Scripted | Callable[[Request], Scripted]) -> None:
        self.replies = replies
        self.requests: list[Request] = []

    @property
    def results(self) -> list[ToolResult]:
        """The tool results in the latest request."""
        messages = self.requests[-1].messages if self.requests else ()
        return [block for message in messages for block in message.content if isinstance(block, ToolResult)]

    @hookimpl
    def apply(self, ctx: Context) -> None:
        ctx.llm.register(["mock"], self)

    def capabilities(self, route: str, model: str) -> Capabilities:
        """Accept JSON options and images, so that a script can give a JSON answer and see a tool's image."""
        return Capabilities(images=True, options=("json_mode", "schema"))

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        self.requests.append(request)
        reply = self.replies[min(self._position(request), len(self.replies) - 1)]
        reply = reply(request) if callable(reply) else reply
        for part in [reply] if isinstance(reply, Part) else reply:
            if isinstance(part, Fails):
                raise LlmError(part.error, part.message, retry_after=0)
            yield TextDelta(part) if isinstance(part, str) else ToolCallDelta("", part.tool, json.dumps(part.input))
        yield Usage(input=request.rough_tokens(), output=1, cost=0)
        yield Finish("stop")

    def _position(self, request: Request) -> int:
        def counter() -> "itertools.count[int]":
            return itertools.count(sum(message.role == "assistant" for message in request.messages))

        return next(request.session.memo(self, counter) if request.session else counter())
