"""A log read as what each turn did to files, and what else it did."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from seamline._util import Json
from seamline._util.events import EventType
from seamline.checkpoints.changes import DONE, SKIPPED, UNDO, WRITE, Change
from seamline.sessions import Event
from seamline.text import one_line

_FILE_TOOL = re.compile(r"(?!.*__).*(write|edit)")  # With a branch's prefix, but not of an MCP server.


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
