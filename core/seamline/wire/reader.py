from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from seamline._util import Json
from seamline.llm import BlockEnd, Chunk, LlmError, Message, ReasoningDelta, Text, TextDelta, ToolCall, ToolCallDelta
from seamline.text import to_json

MAX_EVENT_BYTES = 32 << 20
MAX_REPLY_BYTES = 256 << 20  # On the wire. A reader may keep more than text, such as signatures.
Part = tuple[Text | ToolCall | None, Json]


class Reader(ABC):
    """Turns the JSON objects of one reply into chunks. One of the wrong shape may raise whatever it raises."""

    done = False  # Set it at the protocol's last event. `[DONE]` sets it too.

    @abstractmethod
    def read(self, event: dict[str, Any]) -> Iterable[Chunk]:
        """One streamed object, or the whole reply from a server that does not stream."""

    @abstractmethod
    def end(self) -> Iterable[Chunk]:
        """Nothing more will come. Give the `Usage` and the `Finish`, or raise `self.unfinished()`."""

    def unfinished(self) -> LlmError:
        return LlmError("PROTOCOL", "the reply ended before it was finished.")


class _Slot:
    def __init__(self) -> None:
        self.kind: str | None = None
        self.extra: Json = {}
        self.is_open = False
        self.has_content = False


class PartsReader(Reader):
    """For a protocol whose reply is a list of numbered parts. `binding` is what `bound` gave, if it is used."""

    def __init__(self, binding: str | None = None) -> None:
        self._binding = binding
        self._slots: dict[int, _Slot] = {}

    def text(self, index: int, text: str | None) -> list[Chunk]:
        return self._add(index, "text", TextDelta(text, index), text) if text else []

    def reasoning(self, index: int, text: str | None) -> list[Chunk]:
        return self._add(index, None, ReasoningDelta(text, index), text) if text else []

    def call(self, index: int, id: str | None = None, name: str | None = None, arguments: object = None) -> list[Chunk]:
        """`arguments` is a piece of their JSON, or all of them as an object."""
        piece = "" if not arguments else arguments if isinstance(arguments, str) else to_json(arguments).decode()
        return self._add(index, "call", ToolCallDelta(id or "", name or "", piece, index), piece)

    def close(self, index: int) -> list[Chunk]:
        slot = self._slot(index)
        was_open, slot.is_open = slot.is_open, False
        return [BlockEnd(index)] if was_open else []

    def has_content(self, index: int) -> bool:
        """Whether any text or arguments of this part have come. Some servers send them only once it is done."""
        return self._slot(index).has_content

    def extra(self, index: int) -> Json:
        """Put here what must go back with this part. For one that is no text or call, that is the part itself."""
        return self._slot(index).extra

    def replay(self) -> Json | None:
        """For `Finish`."""
        if not any(slot.extra for slot in self._slots.values()):
            return None
        kept = [[slot.kind, slot.extra] for slot in self._slots.values() if slot.kind or slot.extra]
        return {"parts": kept} | ({"binding": self._binding} if self._binding else {})

    def _slot(self, index: int) -> _Slot:
        return self._slots.get(index) or self._slots.setdefault(index, _Slot())

    def _add(self, index: int, kind: str | None, delta: Chunk, content: str) -> list[Chunk]:
        slot = self._slot(index)
        slot.kind, slot.is_open, slot.has_content = kind, True, slot.has_content or bool(content)
        return [delta]


def parts(message: Message) -> list[Part]:
    """A reply's texts and calls, each with its extra, and None with each extra that stands alone.

    Blank text is left out, and so is a thought that led to nothing. Vendors refuse both.
    """
    blocks = [block for block in message.content if isinstance(block, Text | ToolCall)]
    layout = (message.replay or {}).get("parts", [])
    kinds = ["text" if isinstance(block, Text) else "call" for block in blocks]
    if [kind for kind, _ in layout if kind] != kinds:  # There is none, or middleware has changed the reply.
        layout = [(kind, {}) for kind in kinds]
    remaining = iter(blocks)
    woven = [(next(remaining) if kind else None, extra) for kind, extra in layout]
    kept: list[Part] = [(block, extra) for block, extra in woven if not isinstance(block, Text) or block.text.strip()]
    while kept and kept[-1][0] is None:
        kept.pop()
    return kept
