from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from seamline.llm import Chunk, LlmError

MAX_EVENT_BYTES = 32 << 20
MAX_REPLY_BYTES = 256 << 20  # On the wire. A reader may keep more than text, such as signatures.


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
