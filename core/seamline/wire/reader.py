"""Base classes that parse a reply, and the replay state that carries the reply's signatures into later requests.

The replay state of a `PartsReader` is `{"parts": [[KIND, EXTRA], ...]}`. KIND is "text" or "call" for each text and
each call of the reply. KIND is null for anything between them, such as signed reasoning.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from seamline._util import Json
from seamline.llm import (
    BlockEnd,
    Chunk,
    LlmError,
    Message,
    ReasoningDelta,
    Search,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
)
from seamline.text import to_json

MAX_EVENT_BYTES = 32 << 20
MAX_REPLY_BYTES = 256 << 20  # Counted on the wire, since a reader may keep more than text, such as signatures.
Part = tuple[Text | ToolCall | None, Json]


class Reader(ABC):
    """Turns the JSON objects of one reply into chunks. A `KeyError` or the like is reported as a bad reply."""

    done = False  # Set it at the protocol's last event. `[DONE]` sets it too.

    @abstractmethod
    def read(self, event: dict[str, Any]) -> Iterable[Chunk]:
        """Return the chunks of one streamed object, or of the complete reply if the server does not stream."""

    @abstractmethod
    def end(self) -> Iterable[Chunk]:
        """Return the `Usage` and the `Finish` after the last object, or raise `self.unfinished()`."""

    def unfinished(self) -> LlmError:
        """Return the error for a reply that ended before the protocol's last event."""
        return LlmError("PROTOCOL", "the reply ended before it was finished.")


class _PartState:
    def __init__(self) -> None:
        self.kind: str | None = None
        self.extra: Json = {}
        self.is_open = False
        self.has_content = False


class PartsReader(Reader):
    """A reader for a reply that is a list of numbered parts. If the request used `bound`, pass its `binding`.

    `text`, `reasoning` and `call` return the chunks for a piece of the part at `index`, and `close` for its end.
    """

    def __init__(self, binding: str | None = None) -> None:
        self._binding = binding
        self._parts: dict[int, _PartState] = {}
        self._last_text = "\n"
        self._has_just_searched = False

    def text(self, index: int, text: str | None) -> list[Chunk]:
        if not text:
            return []
        if self._has_just_searched and not (self._last_text.endswith("\n") or self.has_content(index)):
            text = "\n\n" + text  # Otherwise the text would run on from the sentence before the search.
        self._last_text, self._has_just_searched = text, False
        return self._add(index, "text", TextDelta(text, index), text)

    def _searched(self, *searches: Search) -> list[Chunk]:
        self._has_just_searched = True
        return list(searches)

    def reasoning(self, index: int, text: str | None) -> list[Chunk]:
        return self._add(index, None, ReasoningDelta(text, index), text) if text else []

    def call(self, index: int, id: str | None = None, name: str | None = None, arguments: object = None) -> list[Chunk]:
        """Return the chunks for a piece of a call. `arguments` is a piece of JSON, or a complete object."""
        piece = "" if not arguments else arguments if isinstance(arguments, str) else to_json(arguments).decode()
        return self._add(index, "call", ToolCallDelta(id or "", name or "", piece, index), piece)

    def close(self, index: int) -> list[Chunk]:
        part = self._part(index)
        was_open, part.is_open = part.is_open, False
        return [BlockEnd(index)] if was_open else []

    def has_content(self, index: int) -> bool:
        """Whether any text or arguments of the part have arrived. Some servers send them only when the part is done."""
        return self._part(index).has_content

    def extra(self, index: int) -> Json:
        """Return the dict for vendor data to send back with the part. For reasoning, put the entire part in it."""
        return self._part(index).extra

    def replay(self) -> Json | None:
        """Return the replay state to pass to `Finish`, or None if no part has vendor data."""
        if not any(part.extra for part in self._parts.values()):
            return None
        kept = [[part.kind, part.extra] for part in self._parts.values() if part.kind or part.extra]
        return {"parts": kept} | ({"binding": self._binding} if self._binding else {})

    def _part(self, index: int) -> _PartState:
        return self._parts.get(index) or self._parts.setdefault(index, _PartState())

    def _add(self, index: int, kind: str | None, delta: Chunk, content: str) -> list[Chunk]:
        part = self._part(index)
        part.kind, part.is_open, part.has_content = kind, True, part.has_content or bool(content)
        return [delta]


def parts(message: Message) -> list[Part]:
    """Pair each text and tool call of a reply with its vendor data. Data that stands alone is paired with None.

    Blank text is left out, and so is reasoning at the end of the reply. Vendors refuse both.
    """
    blocks = [block for block in message.content if isinstance(block, Text | ToolCall)]
    layout = (message.replay or {}).get("parts", [])
    kinds = ["text" if isinstance(block, Text) else "call" for block in blocks]
    if [kind for kind, _ in layout if kind] != kinds:  # There is no replay state, or middleware changed the reply.
        layout = [(kind, {}) for kind in kinds]
    remaining = iter(blocks)
    merged = [(next(remaining) if kind else None, extra) for kind, extra in layout]
    kept: list[Part] = [(block, extra) for block, extra in merged if not isinstance(block, Text) or block.text.strip()]
    while kept and kept[-1][0] is None:
        kept.pop()
    return kept
