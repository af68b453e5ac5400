"""The protocols that a provider of `sessions` implements, and the values that it stores."""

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
        """Parse a line of a log. Return None if the line is not an event."""
        with suppress(ValueError, TypeError, KeyError):
            fields = from_json(line)
            event = Event(fields["seq"], fields["time"], fields["type"], fields["data"])
            if type(event.seq) is int and type(event.type) is str and type(event.data) is dict:
                return event
        return None


class Damage(NamedTuple):
    """The marker that a store yields in place of an event that it cannot read."""

    where: str  # Such as "file:line".
    what: str


def damage_error(id: str, damage: Damage) -> SeamlineError:
    advice = f"The log was left as it is. To copy what can be read into a new session: seamline sessions repair {id}"
    return SeamlineError("SESSION_DAMAGED", f"{damage.where}: {damage.what}. {advice}")


class Summary(NamedTuple):
    """A session's entry in a listing."""

    id: str
    updated: int  # Milliseconds since 1970.
    cwd: str
    first_message: str  # The start of the user's first message. Empty only if there is no message.
    parent: str | None  # For a subagent's session: the id of the caller's session.


class Log(Protocol):
    """Writes one session, which has one writer at a time. A failure raises `SeamlineError` with the code `STORAGE`."""

    def append(self, event: Event) -> None:
        """Buffer an event. This is called for every chunk of a reply, so it must not wait."""

    async def flush(self) -> None:
        """Write the appended events out, so that they survive a crash of the process."""

    async def sync(self) -> None:
        """Write the appended events out, so that they survive a crash of the machine."""

    async def close(self) -> None:
        """Flush, and release the session for another writer."""


class SessionStore(Protocol):
    """Stores logs by session id. An unknown id raises `SeamlineError` with the code `NO_SESSION`."""

    async def create(self, id: str) -> Log: ...

    async def open(self, id: str) -> Log:
        """Open a log, or raise `SESSION_BUSY` if it has a live writer. Leave the log unchanged until `append`."""

    def read(self, id: str) -> AsyncIterator[Event | Damage]:
        """Yield the events, even while a writer appends. Skip a half-written last event, which is not damage."""

    def summaries(self) -> AsyncIterator[Summary]:
        """Yield a summary of each session, the most recently written first."""
