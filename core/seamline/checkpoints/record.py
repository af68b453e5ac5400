"""What the log says of each change to a file. It is announced before it is made, and confirmed afterwards."""

import errno
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from seamline._util import Json
from seamline._util.errors import SeamlineError
from seamline._util.events import EventType
from seamline.sessions import Event, Session
from seamline.text import one_line

FORMAT = 1
WRITE, UNDO, DONE = "checkpoint/write", "checkpoint/undo", "checkpoint/done"
SKIPPED = "checkpoint/skipped"  # Something else had changed the file, so it was left alone.

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_FILE_TOOL = re.compile(r"(?!.*__).*(write|edit)")  # With a branch's prefix, but not of an MCP server.


class Change(BaseModel):
    turn: int  # Of an undo: the turn that it takes back.
    world: str | None = None  # The isolated branch, if any.
    route: str
    host: str = ""
    workspace: str
    path: str  # Real, and relative if it is in the workspace, which may move.
    before: Digest | None = None  # None is no file, unless `unsaved` says otherwise.
    after: Digest | None = None
    unsaved: str = ""  # Why there is no copy of what it held. Only logs of 0.1.0 have this.
    folders: list[str] = []  # Those that come, or go, with the file.
    is_done: bool = Field(False, exclude=True)  # If not, it may or may not have been made.

    @property
    def file(self) -> tuple[str | None, str]:
        return self.world, self.path

    @property
    def name(self) -> str:
        return f"{self.path} (in {self.world})" if self.world else self.path

    @staticmethod
    def of(event: Event) -> "Change":
        if event.data.get("format") != FORMAT:
            message = f"the checkpoint at event {event.seq} is not of format {FORMAT}. Upgrade Seamline to undo it."
            raise SeamlineError("SESSION_FORMAT", message)
        try:
            return Change.model_validate(event.data)
        except ValidationError:
            message = f"the checkpoint at event {event.seq} is malformed, so nothing in this session can be undone."
            raise SeamlineError("SESSION_DAMAGED", message) from None

    @asynccontextmanager
    async def logged(self, session: Session, type: str) -> AsyncIterator[None]:
        """Make the change inside this. No crash can then leave one that the log knows nothing of."""
        announced = session.append(type, {"format": FORMAT} | self.model_dump(exclude_defaults=True))
        await session.sync()
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE:
                session.append(SKIPPED, {"seq": announced.seq})
            raise
        session.append(DONE, {"seq": announced.seq})


@dataclass
class Call:
    name: str
    arguments: str
    was_denied: bool = False  # If it succeeds all the same, a hook has had it run with other input.
    is_accounted_for: bool = False  # It was refused, or all that it did is among the writes.

    def __str__(self) -> str:
        return one_line(f"{self.name} {self.arguments}", 116)


@dataclass
class Turn:
    number: int  # 0 is what came before any turn, as all calls to an MCP server do.
    task: str = ""
    writes: dict[tuple[str | None, str], list[Change]] = field(default_factory=lambda: defaultdict(list))
    undos: list[Change] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    aftermath: list[Change | Json] = field(default_factory=list)  # Undos that followed it, and their messages.

    def changes_left(self) -> list[list[Change]]:
        """The writes to each file that has not been undone."""
        undone = {undo.file for undo in self.undos if undo.is_done}
        return [writes for file, writes in self.writes.items() if writes and file not in undone]

    def other_calls(self, is_read_only: Callable[[str], bool]) -> list[Call]:
        return [call for call in self.calls if not (call.is_accounted_for or is_read_only(call.name))]


def turns_of(events: Iterable[Event]) -> list[Turn]:
    """Each stands at its number."""
    turns = [Turn(0)]
    announced: dict[int, Change] = {}
    running: dict[str, Call] = {}
    for event in events:
        data, turn = event.data, turns[-1]
        if event.type == EventType.TURN_START:
            turns.append(Turn(len(turns)))
        elif event.type == EventType.USER_MESSAGE and "undo" in data:
            turn.aftermath.append(data)
        elif event.type == EventType.USER_MESSAGE and not turn.task:
            turn.task = one_line(" ".join(block.get("text", "") for block in data["content"]), 60) or "[no text]"
        elif event.type == EventType.TOOL_CALL:
            running[data["id"]] = Call(data["name"], data["arguments"])
            turn.calls.append(running[data["id"]])
        elif event.type == EventType.TOOL_DENIED and data["id"] in running:
            running[data["id"]].was_denied = True
        elif event.type == EventType.TOOL_RESULT and (call := running.pop(data["id"], None)):
            call.is_accounted_for |= bool(data["is_error"] and (call.was_denied or _FILE_TOOL.fullmatch(call.name)))
        elif event.type == WRITE:
            announced[event.seq] = change = Change.of(event)
            turn.writes[change.file].append(change)
            for call in running.values():
                call.is_accounted_for |= bool(_FILE_TOOL.fullmatch(call.name))
        elif event.type == UNDO:
            announced[event.seq] = change = Change.of(event)
            turns[min(change.turn, turn.number)].undos.append(change)
            turn.aftermath.append(change)
        elif event.type == DONE and data.get("seq") in announced:
            announced[data["seq"]].is_done = True
        elif event.type == SKIPPED and (skipped := announced.get(data.get("seq", 0))):
            turn.writes[skipped.file] = [write for write in turn.writes[skipped.file] if write is not skipped]
    return turns
