"""What a provider of `sessions` promises."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from seamline._util.errors import SeamlineError
from seamline.text import from_json, to_json


@dataclass(slots=True)
class Event:
    """One line of a log."""

    seq: int  # Counts from 1, with no gaps.
    time: int  # Milliseconds since 1970.
    type: str
    data: dict[str, Any]

    def as_line(self) -> bytes:
        return to_json({"seq": self.seq, "time": self.time, "type": self.type, "data": self.data}) + b"\n"

    @staticmethod
    def from_line(line: bytes) -> "Event | None":
        """None if it is no event."""
        with suppress(ValueError, TypeError, KeyError):
            fields = from_json(line)
            event = Event(fields["seq"], fields["time"], fields["type"], fields["data"])
            if type(event.seq) is int and type(event.type) is str and type(event.data) is dict:
                return event
        return None


class Damage(NamedTuple):
    """Stands where an event could not be read."""

    where: str  # Such as "file:line".
    what: str


def damaged(id: str, damage: Damage) -> SeamlineError:
    advice = f"The log was left as it is. To copy what can be read into a new session: seamline sessions repair {id}"
    return SeamlineError("SESSION_DAMAGED", f"{damage.where}: {damage.what}. {advice}")


class Summary(NamedTuple):
    id: str
    updated: int  # Milliseconds since 1970.
    cwd: str
    first_message: str  # Its start. Empty only if the user has said nothing.
    parent: str | None


class Log(Protocol):
    """The one writer of a session. Failures are `SeamlineError` with the code `STORAGE`."""

    def append(self, event: Event) -> None:
        """Called for every chunk, so it may only buffer."""

    async def flush(self) -> None:
        """After this, what was appended survives the death of the process."""

    async def sync(self) -> None:
        """After this, it survives the death of the machine."""

    async def close(self) -> None:
        """Flush, and let another writer in."""


class SessionStore(Protocol):
    """An id that is not there is a `SeamlineError` with the code `NO_SESSION`."""

    async def create(self, id: str) -> Log: ...

    async def open(self, id: str) -> Log:
        """Fails with `SESSION_BUSY` if it has a live writer. Changes nothing until the first append."""

    def read(self, id: str) -> AsyncIterator[Event | Damage]:
        """Works beside a writer. An event that was cut off at the very end is left out, and is no damage."""

    def summaries(self) -> AsyncIterator[Summary]:
        """The most recently written first."""
