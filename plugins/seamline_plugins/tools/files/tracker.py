"""Which bytes of each file the model has been shown, so that `write` replaces nothing else."""

import hashlib
from typing import NamedTuple

from seamline._util.events import EventType
from seamline.fs import FileInfo, Fs, Place
from seamline.llm import ToolResult
from seamline.sessions import Session
from seamline.tools import ToolError, Tools
from seamline_plugins.tools.files.encodings import line_ending

EVENT = EventType.FILE_SHOWN
_NEVER_READ = "it exists, and you have not read it. Read it first, and then write it."
_TOO_SOON = "you wrote this before you saw what it holds. Write it again, and keep what should stay."


class Part(NamedTuple):
    """It counts for as long as the file has this size, and these bytes in this place."""

    start: int
    end: int
    size: int
    sha256: str


Reply = tuple[int, int]  # A turn, and a step in it.
Parts = dict[Part, Reply | None]  # With the reply that asked for each, which was written without knowing it.


class Seen:
    def __init__(self, row: str, tools: Tools) -> None:
        self.tools = tools
        self.row = row  # Two rows may see the same path in different worlds.

    def note(self, session: Session, place: Place, start: int, data: bytes, size: int, *, is_news: bool) -> None:
        """`is_news` is for what the model asked to be shown, as opposed to what it wrote."""
        part = Part(start, start + len(data), size, hashlib.sha256(data).hexdigest())
        files = self._files(session)
        if part not in files.get(place.path, ()) or not is_news:
            _add(files, place.path, part, _reply(session) if is_news else None)
            session.append(EVENT, {"row": self.row, "path": place.path, **part._asdict()})

    def note_read(self, session: Session, place: Place, start: int, data: bytes, size: int, text: str) -> None:
        """`text` stands for `data`. It counts only if it reaches the model, since middleware may replace or cut it."""

        def check(result: ToolResult) -> None:
            is_shown = not result.is_error and _has_lines(result.text, text)
            self.note(session, place, start, data if is_shown else b"", size, is_news=True)

        self.tools.on_result(check)

    def note_edit(self, session: Session, place: Place, before: bytes, after: bytes) -> None:
        """Whoever has seen all of a file knows what an edit makes of it."""
        if self.has_any(session, place) and (reason := self.why_not_all(session, place, before)) in (None, _TOO_SOON):
            self.note(session, place, 0, after, len(after), is_news=bool(reason))

    def has_any(self, session: Session, place: Place) -> bool:
        return place.path in self._files(session)

    def why_not_all(self, session: Session, place: Place, content: bytes) -> str | None:
        """What stands between the model and all of `content`, with the next step to take."""
        parts, view = self._files(session).get(place.path, {}), memoryview(content)
        valid = sorted(
            part
            for part in parts
            if part.size == len(content) and hashlib.sha256(view[part.start : part.end]).hexdigest() == part.sha256
        )
        if not valid:
            return "it has changed since you read it. Read it again, and then write it." if parts else _NEVER_READ
        if (end := _covered(valid)) < len(content):
            ending = line_ending(content)
            line, column = content.count(ending, 0, end) + 1, end - content.rfind(ending, 0, end)
            position = f"offset={line}" + f", column={column}" * (column > 1)
            return f"you have not read all that it holds now. Read on with {position}, and then write it."
        now = _reply(session)
        if now and _covered([part for part in valid if parts[part] != now]) < len(content):
            return _TOO_SOON
        return None

    def _files(self, session: Session) -> dict[str, Parts]:
        def recalled() -> dict[str, Parts]:
            files: dict[str, Parts] = {}
            for data in session.history.recall(EVENT):
                if data["row"] == self.row:
                    _add(files, data["path"], Part(*(data[field] for field in Part._fields)), None)
            return files

        return session.memo(self, recalled)


def _has_lines(result: str, text: str) -> bool:
    """All of them, in order. Middleware may add to them, as with line numbers."""
    if text in result:
        return True
    position = 0
    for line in text.split("\n"):
        if (found := result.find(line, position)) < 0:
            return False
        position = found + len(line)
    return True


def _add(files: dict[str, Parts], path: str, part: Part, reply: Reply | None) -> None:
    parts = files.get(path, {})
    if part.end - part.start == part.size or (parts and next(iter(parts)).size != part.size):
        parts = {}
    parts[part] = reply
    files[path] = parts


def _reply(session: Session) -> Reply | None:
    """None if the call comes from no model of ours, as with the MCP server."""
    history = session.history
    return (history.turn, history.steps) if history.open_calls else None


def _covered(parts: list[Part]) -> int:
    """How far sorted parts reach from the start of the file, with no gap."""
    end = 0
    for part in parts:
        if part.start <= end:
            end = max(end, part.end)
    return end


async def existing_file(fs: Fs, session: Session, place: Place) -> FileInfo:
    info = await fs.stat(session, place.path)
    if info is None:
        raise ToolError(f"{place.shown} does not exist. Use glob to see which files do.")
    return regular_file(place, info)


def regular_file(place: Place, info: FileInfo) -> FileInfo:
    if info.kind != "file":
        what = "a folder. Use glob to list it" if info.kind == "folder" else "a pipe, a socket or a device"
        raise ToolError(f"{place.shown} is not a regular file but {what}.")
    return info
