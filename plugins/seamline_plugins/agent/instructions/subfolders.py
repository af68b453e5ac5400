"""Tells the model the instructions of each subfolder that its tool calls name."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, takewhile

from seamline import SeamlineError
from seamline._util import event_types
from seamline.llm import ToolCall
from seamline.sessions import Session
from seamline_plugins._shared.instruction_files import NAMES, InstructionReader
from seamline_plugins._shared.notices import Notices, as_line
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins._shared.shown_unasked import PACKAGE_FOLDERS

ROW = "instructions"
MAX_CHARACTERS = 50_000  # For one notice, and for all that outlive a compaction. A small window lowers it.
MAX_PATHS = 20  # From one command.
MAX_SCANNED = 4000  # The characters of an argument that are searched for paths.

_PATH_KEY = r"(?i)path|file|dir|folder|cwd"
_COMMAND_WORD = r"""(\bcd\s+|\bpushd\s+|\s-C\s+)?(?:"([^"\n]*)"|'([^'\n]*)'|([^\s;&|()<>='"`]+))"""


class Subfolders:
    """The subfolders that one turn has visited. Each file is read once in a turn."""

    def __init__(self, session: Session, reader: InstructionReader, workspace: str) -> None:
        self.session, self.reader, self.workspace = session, reader, workspace
        replayed = session.history.recall(event_types.REPLAY_TURN)  # Its calls name the folder of the recording.
        self.prefixes = [
            posixpath.join(each, "") for each in (*(replayed[-1]["workspaces"] if replayed else ()), workspace)
        ]
        self.notices: dict[str, str | None] = {}  # By relative path. None if nothing is there.

    async def visit(self) -> None:
        """Tell the model about the folders that its latest calls named, from the outermost to the innermost."""
        calls = (each.tool_calls for each in reversed(self.session.history.messages) if each.role == "assistant")
        for path in _paths_in(next(calls, ())):
            for folder in accumulate(self.parts_of(path), posixpath.join):
                if self.notices.get(folder) is None:  # A later call may create the folder.
                    self.notices[folder] = await self.read_notice(folder)
                if (text := self.notices[folder]) is None:
                    break
                told = Notices.of(self.session, ROW)
                if text and not (told.latest().get(folder) == text and told.is_in_history(text)):
                    told.add(folder, text)

    def parts_of(self, path: str) -> list[str]:
        """Split a path of the workspace. A call that opens the instructions themselves needs no copy of them."""
        path = posixpath.normpath(posixpath.join(self.workspace, path))
        inside = next((path.removeprefix(each) for each in self.prefixes if path.startswith(each)), "")
        parts = inside.split("/") if inside else []
        parts = parts[:-2] if parts and parts[-1] in NAMES else parts
        return list(takewhile(lambda part: part not in PACKAGE_FOLDERS, parts))

    async def read_notice(self, folder: str) -> str | None:
        path = posixpath.join(self.workspace, folder)
        try:
            info = await self.reader.files.stat(path)
        except (OSError, ValueError):  # The tool has told the model what is wrong with the path or the world.
            return None
        if not info or info.kind != "folder":
            return "" if info else None
        try:
            name, text = await self.reader.read_folder(path)
        except SeamlineError as error:
            self.reader.warn(f"The instructions of {folder}/ are left out: {error.message}")
            return ""
        if not text:
            return ""
        file, where = as_line(f"{folder}/{name}"), as_line(f"{folder}/")
        if len(text) > max_result_characters(self.session, MAX_CHARACTERS):
            return self.session.masked(f"[{file} has instructions for work in {where}. Read it, then go on.]")
        return self.session.masked(f"[Go on with the task. In {where}, also follow {file}, which says:]\n\n{text}")


def repeat_lost_notices(session: Session) -> None:
    """Add the latest notices again after a compaction. An older notice comes back when its folder is next visited."""
    told = Notices.of(session, ROW)
    if not (latest := told.latest()):
        return
    kept, room = [], max_result_characters(session, MAX_CHARACTERS)
    for folder, text in reversed(latest.items()):
        kept.append((folder, text))
        if (room := room - len(text)) < 0 and kept[1:]:
            kept.pop()
            break
    for folder, text in reversed(kept):
        if not told.is_in_history(text):
            told.add(folder, text)


def _paths_in(calls: Sequence[ToolCall]) -> Iterator[str]:
    """Yield the arguments that name a file or a folder, and the words of commands that look like paths."""
    for call in calls:
        for key, value in (call.input or {}).items():
            if not isinstance(value, str):
                continue
            if key == "command":
                words = re.finditer(_COMMAND_WORD, value[:MAX_SCANNED])
                paths = (word for each in words if (word := each[2] or each[3] or each[4]) and (each[1] or "/" in word))
                yield from islice(paths, MAX_PATHS)
            elif re.search(_PATH_KEY, key):
                yield value[:MAX_SCANNED]
