"""Some lines of one log, which are stored as one row, and what they change in the session's summary."""

from dataclasses import dataclass, field

from seamline._util.events import EventType
from seamline.sessions import Event
from seamline.text import well_formed


@dataclass
class Batch:
    first: int
    last: int = 0
    lines: bytearray = field(default_factory=bytearray)
    is_sent: bool = False  # It may have been stored, so it must stay as it is.
    updated: int | None = None  # This and the rest are for the session's summary.
    cwd: str | None = None
    parent: str | None = None
    first_message: str | None = None

    def add(self, event: Event, line: bytes) -> None:
        self.lines += line
        self.last = event.seq
        if event.type != EventType.ASSISTANT_CHUNK:
            self._summarise(event)

    def _summarise(self, event: Event) -> None:
        if type(event.time) is int and 0 <= event.time < 1 << 63:  # A copied log may have anything there.
            self.updated = event.time
        match event.type, event.data:
            case EventType.SESSION_START, {"cwd": str(cwd), "parent": str(parent)}:
                self.cwd, self.parent = _storable(cwd), _storable(parent)
            case EventType.SESSION_START | EventType.SESSION_MOVE, {"cwd": str(cwd)}:
                self.cwd = _storable(cwd)
            case EventType.USER_MESSAGE, {"content": [{"text": str(text)}, *_]}:
                self.first_message = self.first_message or _storable(text[:1000])
            case EventType.USER_MESSAGE, _:
                self.first_message = self.first_message or "[no text]"


def _storable(text: str) -> str:
    return well_formed(text).replace("\0", "\ufffd")
