"""Tracks which bytes of each file the model has seen, so that `write` replaces no unseen content.

For a file in UTF-16 or UTF-32, these are the bytes of its text in UTF-8.
"""

import hashlib
from typing import NamedTuple

from seamline._util import event_types
from seamline.fs import Place
from seamline.llm import ToolResult
from seamline.sessions import Session
from seamline.tools import Tools
from seamline_plugins.tools.files.checks import line_ending

_NEVER_READ = "it exists, and you have not read it. Read it first, and then write it."
# The model made the read and the write in one reply, so it had not yet seen the result of the read.
_TOO_SOON = "you wrote this before you saw what it holds. Write it again, and keep what should stay."


class Part(NamedTuple):
    """A range of bytes that the model saw. It is valid while the file has this size, and these bytes in this range."""

    start: int
    end: int
    size: int
    sha256: str


StepId = tuple[int, int]  # The numbers of a turn and of a step in it.
Parts = dict[Part, StepId | None]  # The step that read each part. None means that the model already knew the part.


class ReadTracker:
    def __init__(self, row: str, tools: Tools) -> None:
        self.tools = tools
        self.row = row  # Two rows may see the same path in different worlds.

    def record(self, session: Session, place: Place, start: int, data: bytes, size: int, *, is_read: bool) -> None:
        """Record that the model knows `data`, because it read the data (`is_read`) or wrote it."""
        part = Part(start, start + len(data), size, hashlib.sha256(data).hexdigest())
        files = self._files(session)
        if part not in files.get(place.path, ()) or not is_read:
            _add_part(files, place.path, part, _current_step(session) if is_read else None)
            session.append(event_types.FILE_SHOWN, {"row": self.row, "path": place.path, **part._asdict()})

    def record_read(self, session: Session, place: Place, start: int, data: bytes, size: int, text: str) -> None:
        """Record a read of `data` if its `text` reaches the model. Middleware may replace or cut the result."""

        def check(result: ToolResult) -> None:
            is_shown = not result.is_error and _has_lines(result.text, text)
            self.record(session, place, start, data if is_shown else b"", size, is_read=True)

        self.tools.on_result(check)

    def record_edit(self, session: Session, place: Place, before: bytes, after: bytes) -> None:
        """Record an edit. A model that had seen the entire file also knows the edited file."""
        if (reason := self.explain_unseen(session, place, before)) in (None, _TOO_SOON):
            self.record(session, place, 0, after, len(after), is_read=bool(reason))

    def has_seen_any(self, session: Session, place: Place) -> bool:
        return place.path in self._files(session)

    def knows(self, session: Session, place: Place, content: bytes) -> bool:
        """Return whether the model has read or written all of `content`, perhaps in this step."""
        return self.explain_unseen(session, place, content) in (None, _TOO_SOON)

    def explain_unseen(self, session: Session, place: Place, content: bytes) -> str | None:
        """Return why the model has not seen all of `content` and what to do next, or None if it has."""
        parts, view = self._files(session).get(place.path, {}), memoryview(content)
        valid = sorted(
            part
            for part in parts
            if part.size == len(content) and hashlib.sha256(view[part.start : part.end]).hexdigest() == part.sha256
        )
        if not valid:
            return "it has changed since you read it. Read it again, and then write it." if parts else _NEVER_READ
        if (end := _covered_length(valid)) < len(content):
            ending = line_ending(content)
            line, column = content.count(ending, 0, end) + 1, end - content.rfind(ending, 0, end)
            position = f"offset={line}" + f", column={column}" * (column > 1)
            return f"you have not read all that it holds now. Read on with {position}, and then write it."
        now = _current_step(session)
        if now and _covered_length([part for part in valid if parts[part] != now]) < len(content):
            return _TOO_SOON
        return None

    def _files(self, session: Session) -> dict[str, Parts]:
        def load_from_log() -> dict[str, Parts]:
            files: dict[str, Parts] = {}
            for data in session.history.recall(event_types.FILE_SHOWN):
                if data["row"] == self.row:
                    _add_part(files, data["path"], Part(*(data[field] for field in Part._fields)), None)
            return files

        return session.memo(self, load_from_log)


def _has_lines(result: str, text: str) -> bool:
    """Return whether `result` has every line of `text`, in order. Middleware may add line numbers, for example."""
    if text in result:
        return True
    position = 0
    for line in text.split("\n"):
        if (found := result.find(line, position)) < 0:
            return False
        position = found + len(line)
    return True


def _add_part(files: dict[str, Parts], path: str, part: Part, step: StepId | None) -> None:
    parts = files.get(path, {})
    if part.end - part.start == part.size or (parts and next(iter(parts)).size != part.size):
        parts = {}
    parts[part] = step
    files[path] = parts


def _current_step(session: Session) -> StepId | None:
    """Return the step that made the running call, or None if no step did, as for a call from an MCP client."""
    history = session.history
    return (history.turn, history.steps) if history.open_calls else None


def _covered_length(parts: list[Part]) -> int:
    """Return how many bytes from the start of the file the sorted parts cover without a gap."""
    end = 0
    for part in parts:
        if part.start <= end:
            end = max(end, part.end)
    return end
