"""Messages, their blocks and their usage, with the JSON form of each in the session log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from seamline._util import Json
from seamline.llm.citations import Citation, Search, format_sources
from seamline.text import from_json, one_line, to_json

INTERRUPTED = "This call was interrupted, and its outcome is unknown. Check what it did before you repeat it."


@dataclass(slots=True)
class Usage:
    """The tokens of one or more requests, and their cost. `+` adds two usages."""

    input: int = 0  # Without cached tokens.
    output: int = 0  # With reasoning.
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None  # In US dollars. None is unknown.

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @staticmethod
    def from_figures(figures: Json) -> Usage:
        """Parse what `figures` returns. Unknown keys are skipped, since a later release may have added them."""
        return Usage(**{name: figures[name] for name in Usage.__slots__ if name in figures})

    def figures(self) -> Json:
        """Return the fields as a dict, in the form that the log stores."""
        return {name: getattr(self, name) for name in self.__slots__}

    def as_json(self) -> Json:
        return {"type": "usage", **self.figures()}


@dataclass(frozen=True)
class Text:
    """A block of text, from the user, the model or a tool."""

    text: str

    def as_json(self) -> Json:
        return {"type": "text", "text": self.text}


@dataclass(frozen=True)
class Reasoning:
    """The model's visible reasoning. Any signature is in the `replay` of its message."""

    text: str

    def as_json(self) -> Json:
        return {"type": "reasoning", "text": self.text}


@dataclass(frozen=True)
class Image:
    """An image, from the user or a tool."""

    media_type: str
    data: str  # Base64.

    def as_json(self) -> Json:
        return {"type": "image", "media_type": self.media_type, "data": self.data}


@dataclass(frozen=True)
class Audio:
    """An audio recording, from the user."""

    media_type: str
    data: str  # Base64.

    def as_json(self) -> Json:
        return {"type": "audio", "media_type": self.media_type, "data": self.data}


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str  # JSON, as the model wrote it.

    @cached_property
    def input(self) -> Json | None:
        """The parsed arguments, or None if they are not a JSON object, as when the reply was cut off."""
        try:
            parsed = from_json(self.arguments, allow_nan=False)
        except ValueError:
            return None
        return parsed if isinstance(parsed, dict) else None

    @property
    def gist(self) -> str:
        """A printable one-line summary: the first argument, or the first two if there is an `action` or an `agent`."""
        input = self.input or {}
        if "path" in input and not input.keys() & {"pattern", "action"}:  # A model may give the content first.
            input = {"path": input["path"]}
        values = list(input.values())[: 2 if input.keys() & {"action", "agent"} else 1]
        return one_line(" ".join(map(str, values)) if values and isinstance(values[0], str) else self.arguments, 120)

    def as_json(self) -> Json:
        return {"type": "tool-call", "id": self.id, "name": self.name, "arguments": self.arguments}


@dataclass(frozen=True)
class ToolResult:
    """The result of the `ToolCall` with the same id."""

    id: str
    content: Sequence[Text | Image]
    is_error: bool = False
    usage: Usage | None = field(default=None, compare=False)  # What the tool spent on models. It counts in the turn.

    @cached_property
    def text(self) -> str:
        return _text_of(self.content)

    def as_json(self) -> Json:
        content = [block.as_json() for block in self.content]
        return {"type": "tool-result", "id": self.id, "content": content, "is_error": self.is_error}


Input = Text | Image | Audio
Block = Input | Reasoning | ToolCall | ToolResult


class Source(NamedTuple):
    """The origin of a reply. `protocol` is the name of the plugin that served the route."""

    route: str
    protocol: str
    model: str


@dataclass(frozen=True)
class Message:
    """One message of a history. A `tool` message holds one result. Results follow their reply, in call order."""

    role: Literal["user", "assistant", "tool"]
    content: Sequence[Block]
    source: Source | None = None
    replay: Any = None  # JSON that the vendor wants back, such as signatures. Only `source` ever receives it.
    is_unanswered: bool = False  # The message is from the user's side, and the model's reply to it never came.
    searches: Sequence[Search] = ()
    citations: Sequence[Citation] = ()

    @cached_property
    def text(self) -> str:
        return _text_of(self.content)

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]

    @cached_property
    def images(self) -> list[Image]:
        """The images of the message, including images inside tool results."""
        inner = [each for block in self.content if isinstance(block, ToolResult) for each in block.content]
        return [block for block in (*self.content, *inner) if isinstance(block, Image)]

    @cached_property
    def audio(self) -> list[Audio]:
        return [block for block in self.content if isinstance(block, Audio)]

    @cached_property
    def _rough_characters(self) -> int:
        calls = sum(len(call.name) + len(call.arguments) for call in self.tool_calls)
        sources = len(format_sources(self.citations)) if self.citations else 0
        return 16 + len(self.text) + calls + sources + 6000 * (len(self.images) + len(self.audio))

    @cached_property
    def _replay_characters(self) -> int:
        return len(to_json(self.replay))

    def _with_sources_as_text(self) -> Message:
        """Move the citations to the end of the text, for a model that does not get the vendor's own record of them."""
        if not self.citations:
            return self
        content = list(self.content)
        if sources := format_sources(each for each in self.citations if each.url not in self.text):
            # The last text is extended, since the replay state describes the blocks by their order.
            at = max((at for at, block in enumerate(content) if isinstance(block, Text)), default=None)
            if at is None:
                content.insert(0, Text(sources))
            else:
                content[at] = Text(f"{_text_of([content[at]])}\n\n{sources}")
        return replace(self, content=tuple(content), citations=())

    def _without_replay(self) -> Message:
        return (self if self.replay is None else replace(self, replay=None))._with_sources_as_text()

    def as_json(self) -> Json:
        data: Json = {"role": self.role, "content": [block.as_json() for block in self.content]}
        data |= self.source._asdict() if self.source else {}
        data |= {} if self.replay is None else {"replay": self.replay}
        data |= {"searches": [each.as_json() for each in self.searches]} if self.searches else {}
        data |= {"citations": [each.as_json() for each in self.citations]} if self.citations else {}
        return data | ({"is_unanswered": True} if self.is_unanswered else {})

    @staticmethod
    def from_json(data: Json) -> Message:
        source = Source(data["route"], data["protocol"], data["model"]) if "route" in data else None
        content = tuple(map(_block_from_json, data["content"]))
        searches = tuple(map(Search.from_json, data.get("searches", ())))
        citations = tuple(map(Citation.from_json, data.get("citations", ())))
        is_unanswered = bool(data.get("is_unanswered"))
        return Message(data["role"], content, source, data.get("replay"), is_unanswered, searches, citations)


def _text_of(blocks: Sequence[Block]) -> str:
    return "".join([block.text for block in blocks if isinstance(block, Text | ToolResult)])


def _block_from_json(data: Json) -> Any:
    match data:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "reasoning", "text": str(text)}:
            return Reasoning(text)
        case {"type": "image", "media_type": str(media_type), "data": str(encoded)}:
            return Image(media_type, encoded)
        case {"type": "audio", "media_type": str(media_type), "data": str(encoded)}:
            return Audio(media_type, encoded)
        case {"type": "tool-call", "id": str(id), "name": str(name), "arguments": str(arguments)}:
            return ToolCall(id, name, arguments)
        case {"type": "tool-result", "id": str(id), "content": list(content), "is_error": bool(is_error)}:
            return ToolResult(id, tuple(map(_block_from_json, content)), is_error)
    raise ValueError("a block of a message is malformed")


def interrupted_result(call_id: str, *notes: str) -> ToolResult:
    return ToolResult(call_id, (Text("\n".join([INTERRUPTED, *notes])),), is_error=True)


def pair_calls_with_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield `messages` with exactly one result after each call. Every vendor refuses any other history."""
    waiting: list[str] = []
    for message in messages:
        if message.role != "tool":
            while waiting:
                yield Message("tool", (interrupted_result(waiting.pop(0)),))
            waiting = [call.id for call in message.tool_calls]
            yield message
            continue
        for result in message.content:
            if isinstance(result, ToolResult) and result.id in waiting:
                waiting.remove(result.id)
                yield message if len(message.content) == 1 else Message("tool", (result,))
    yield from (Message("tool", (interrupted_result(id),)) for id in waiting)
