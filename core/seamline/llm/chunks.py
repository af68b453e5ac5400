"""The chunks in which a reply is streamed. One is made for each token, so they are small.

A consumer sees `BlockStart`, deltas and `BlockEnd` for each block, then `Usage`, then `Finish`. An adapter need only
yield deltas and a `Finish`. An adapter sets `index`, to any number, only to keep two blocks of one kind apart.
With `Request.web_search`, a `Search` may come between blocks, and each `Citation` comes just before the `Usage`.
"""

from dataclasses import dataclass
from typing import Any, Literal

from seamline._util import Json
from seamline.llm.citations import Citation, Search
from seamline.llm.messages import Message, Reasoning, Source, Text, ToolCall, Usage

Kind = Literal["text", "reasoning", "tool-call"]
Reason = Literal["stop", "tool-calls", "length"]


@dataclass(slots=True)
class BlockStart:
    """The start of a block of text, reasoning or a tool call. Indexes count from 0, in order of first appearance."""

    index: int
    kind: Kind

    def as_json(self) -> Json:
        return {"type": "block-start", "index": self.index, "kind": self.kind}


@dataclass(slots=True)
class TextDelta:
    """A piece of text. An empty delta does not reach the consumer, but resets the idle timeout."""

    text: str
    index: int | None = None

    def as_json(self) -> Json:
        return {"type": "text-delta", "index": self.index, "text": self.text}


@dataclass(slots=True)
class ReasoningDelta:
    """A piece of the model's visible reasoning."""

    text: str
    index: int | None = None

    def as_json(self) -> Json:
        return {"type": "reasoning-delta", "index": self.index, "text": self.text}


@dataclass(slots=True)
class ToolCallDelta:
    """A piece of a tool call. Only the JSON `arguments` may be split. The seam generates a missing id."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    index: int | None = None

    def as_json(self) -> Json:
        call = {"id": self.id, "name": self.name, "arguments": self.arguments}
        return {"type": "tool-call-delta", "index": self.index, **call}


@dataclass(slots=True)
class BlockEnd:
    """The end of a block. The seam builds `block` from the deltas, so middleware must change the deltas."""

    index: int
    block: Text | Reasoning | ToolCall | None = None

    def as_json(self) -> Json:
        return {"type": "block-end", "index": self.index, "block": self.block and self.block.as_json()}


@dataclass(slots=True)
class Finish:
    """The last chunk. A stream that ends without a `Finish` has failed."""

    reason: Reason
    replay: Any = None  # Vendor state, which the adapter gets back as `Message.replay`.
    source: Source | None = None  # Filled in by the seam.

    def as_json(self) -> Json:
        return {"type": "finish", "reason": self.reason}


Chunk = BlockStart | TextDelta | ReasoningDelta | ToolCallDelta | BlockEnd | Search | Citation | Usage | Finish


def chunk_from_json(data: Json) -> Chunk:
    """Parse a logged chunk into what an adapter would yield, without `BlockEnd.block` or `Finish.source`."""
    match data:
        case {"type": "block-start", "index": int(index), "kind": kind}:
            return BlockStart(index, kind)
        case {"type": "text-delta", "index": int(index), "text": str(text)}:
            return TextDelta(text, index)
        case {"type": "reasoning-delta", "index": int(index), "text": str(text)}:
            return ReasoningDelta(text, index)
        case {"type": "tool-call-delta", "index": int(index), "id": str(id), "name": str(name), "arguments": str(text)}:
            return ToolCallDelta(id, name, text, index)
        case {"type": "block-end", "index": int(index)}:
            return BlockEnd(index)
        case {"type": "search"}:
            return Search.from_json(data)
        case {"type": "citation"}:
            return Citation.from_json(data)
        case {"type": "usage"}:
            return Usage.from_figures(data)
        case {"type": "finish", "reason": reason}:
            return Finish(reason)
    raise ValueError("a chunk is malformed")


@dataclass(frozen=True)
class Reply:
    """A complete reply, assembled from its chunks."""

    message: Message
    finish: Reason
    usage: Usage

    def as_json(self) -> Json:
        return self.message.as_json() | {"finish": self.finish, "usage": self.usage.figures()}
