"""What the log records about changes to files. A change is announced before it is made, and confirmed afterwards."""

import errno
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from seamline._util import Json, event_types
from seamline._util.errors import SeamlineError
from seamline.sessions import Event, Session
from seamline.text import one_line

FORMAT = 1
WRITE, UNDO, DONE = "checkpoint/write", "checkpoint/undo", "checkpoint/done"
SKIPPED = "checkpoint/skipped"  # Something else had changed the file, so the change was not made.

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_FILE_TOOL = re.compile(r"(?!.*__).*(write|edit)")  # Allows a branch's prefix, but not an MCP server's.


class Change(BaseModel):
    """One write to a file, or the undo of a write. The fields are stored in the log."""

    turn: int  # For an undo, this is the turn that is undone.
    world: str | None = None  # The isolated branch, if any.
    route: str
    host: str = ""
    workspace: str
    path: str  # With links resolved. Relative if it is in the workspace, because the workspace may move.
    before: Digest | None = None  # None means that there was no file, unless `unsaved` is set.
    after: Digest | None = None
    unsaved: str = ""  # Why the old content was not saved. Only logs of 0.1.0 have this.
    folders: list[str] = []  # The folders that are created or removed with the file.
    is_done: bool = Field(False, exclude=True)  # If False, the change may or may not have been made.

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
    async def log(self, session: Session, type: str) -> AsyncIterator[None]:
        """Announce the change before the block and confirm it afterwards, so that no crash leaves it unlogged."""
        event = session.append(type, {"format": FORMAT} | self.model_dump(exclude_defaults=True))
        await session.sync()
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE:
                session.append(SKIPPED, {"seq": event.seq})
            raise
        session.append(DONE, {"seq": event.seq})


@dataclass
class Call:
    name: str
    arguments: str
    was_denied: bool = False  # A denied call can still succeed, if a hook reran it with other input.
    is_accounted_for: bool = False  # The call was refused, or all of its effects are among the writes.

    def __str__(self) -> str:
        return one_line(f"{self.name} {self.arguments}", 116)


@dataclass
class Turn:
    """What one turn did to files, and the tool calls that it made."""

    number: int  # Turn 0 holds what happened before any turn, such as all calls to the MCP server.
    task: str = ""
    writes: dict[tuple[str | None, str], list[Change]] = field(default_factory=lambda: defaultdict(list))
    undos: list[Change] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    later_undos: list[Change | Json] = field(default_factory=list)  # The undos after the turn, and their notices.

    def pending_writes(self) -> list[list[Change]]:
        """Return the writes to each file that has not been undone."""
        undone = {undo.file for undo in self.undos if undo.is_done}
        return [writes for file, writes in self.writes.items() if writes and file not in undone]

    def irreversible_calls(self, is_read_only: Callable[[str], bool]) -> list[Call]:
        return [call for call in self.calls if not (call.is_accounted_for or is_read_only(call.name))]


def read_turns(events: Iterable[Event]) -> list[Turn]:
    """Group the events by turn. The index in the list is the number of the turn."""
    turns = [Turn(0)]
    changes_by_seq: dict[int, Change] = {}
    running: dict[str, Call] = {}
    for event in events:
        data, turn = event.data, turns[-1]
        if event.type == event_types.TURN_START:
            turns.append(Turn(len(turns)))
        elif event.type == event_types.USER_MESSAGE and "undo" in data:
            turn.later_undos.append(data)
        elif event.type == event_types.USER_MESSAGE and not turn.task:
            turn.task = one_line(" ".join(block.get("text", "") for block in data["content"]), 60) or "[no text]"
        elif event.type == event_types.TOOL_CALL:
            running[data["id"]] = Call(data["name"], data["arguments"])
            turn.calls.append(running[data["id"]])
        elif event.type == event_types.TOOL_DENIED and data["id"] in running:
            running[data["id"]].was_denied = True
        elif event.type == event_types.TOOL_RESULT and (call := running.pop(data["id"], None)):
            call.is_accounted_for |= bool(data["is_error"] and (call.was_denied or _FILE_TOOL.fullmatch(call.name)))
        elif event.type == WRITE:
            changes_by_seq[event.seq] = change = Change.of(event)
            turn.writes[change.file].append(change)
            for call in running.values():
                call.is_accounted_for |= bool(_FILE_TOOL.fullmatch(call.name))
        elif event.type == UNDO:
            changes_by_seq[event.seq] = change = Change.of(event)
            turns[min(change.turn, turn.number)].undos.append(change)
            turn.later_undos.append(change)
        elif event.type == DONE and data.get("seq") in changes_by_seq:
            changes_by_seq[data["seq"]].is_done = True
        elif event.type == SKIPPED and (skipped := changes_by_seq.get(data.get("seq", 0))):
            turn.writes[skipped.file] = [write for write in turn.writes[skipped.file] if write is not skipped]
    return turns
