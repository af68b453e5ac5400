from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from seamline.llm.messages import Json, Message, Source, paired

if TYPE_CHECKING:
    from seamline.sessions import Session

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
_OPTIONS = ("temperature", "top_p", "max_tokens", "stop", "thinking")


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json  # A JSON Schema of an object.


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that an adapter needs. Middleware changes one with `dataclasses.replace`."""

    route: str
    model: str
    messages: Sequence[Message] = ()
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    thinking: Thinking | None = None

    # The model sees none of these, so they are not logged.
    session: Session | None = None
    idle_timeout: float = 300
    api_keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # By route, so a key cannot stray.

    @property
    def options(self) -> Json:
        """The sampling options that are set, and `thinking`."""
        values = {name: getattr(self, name) for name in _OPTIONS} | {"stop": list(self.stop) if self.stop else None}
        return {name: value for name, value in values.items() if value is not None}

    def rough_tokens(self) -> int:
        """A guess that needs no tokenizer: a token for four characters, and 1,500 for an image."""
        characters = len(self.system) + sum(len(tool.description) + len(str(tool.parameters)) for tool in self.tools)
        for message in self.messages:
            calls = sum(len(call.name) + len(call.arguments) for call in message.tool_calls)
            characters += 16 + len(message.text) + calls + 6000 * len(message.images)
        return characters // 4


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What an adapter can honour. The seam refuses anything else with `UNSUPPORTED`."""

    tools: bool = True
    images: bool = False
    options: Collection[str] = ()  # Of temperature, top_p, max_tokens and stop.
    thinking: Collection[Thinking] = ()

    def lacking(self, request: Request) -> list[str]:
        lacking = [name for name in request.options if name != "thinking" and name not in self.options]
        if request.thinking and request.thinking not in self.thinking:
            levels = f" (it has {', '.join(self.thinking)})" if self.thinking else ""
            lacking.append(f'thinking "{request.thinking}"{levels}')
        if request.tools and not self.tools:
            lacking.append("tools")
        if not self.images and any(message.images for message in request.messages):
            lacking.append("images")
        return lacking


def messages_for(source: Source, messages: Sequence[Message]) -> list[Message]:
    """What the adapter of `source` is given: calls paired with results, and no replay state but its own."""
    return [
        message if message.replay is None or message.source == source else replace(message, replay=None)
        for message in paired(messages)
    ]
