"""The write and edit tools."""

import asyncio
import codecs
import random
import time
from dataclasses import replace
from weakref import WeakValueDictionary

from seamline.fs import Fs, Place
from seamline.machine import encoding_of
from seamline.sessions import Session
from seamline.text import well_formed
from seamline.tools import ToolError
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins._shared.shown_unasked import may_use
from seamline_plugins.tools.files import checks
from seamline_plugins.tools.files.checks import MAX_WHOLE_BYTES
from seamline_plugins.tools.files.edit_hints import MAX_QUOTED_CHARACTERS
from seamline_plugins.tools.files.notebook import parse_notebook
from seamline_plugins.tools.files.paths import Paths
from seamline_plugins.tools.files.pdf import is_pdf
from seamline_plugins.tools.files.read import IMAGE_SUFFIXES, PAGE_BYTES
from seamline_plugins.tools.files.replace import Edit, Edited, replace_text
from seamline_plugins.tools.files.tracker import ReadTracker

MAX_TRIES = 50
MAX_SECONDS = 30
_MOVE_ADVICE = "To replace it unseen, move it away with a command first."


class WriteTools:
    """Each tool writes only if the file is unchanged since the tool read it. Otherwise the tool starts again."""

    def __init__(self, fs: Fs, tracker: ReadTracker) -> None:
        self.fs = fs
        self.tracker = tracker
        self.locks = WeakValueDictionary[str, asyncio.Lock]()  # By path, to avoid retries within one process.

    async def write(self, session: Session, path: str, content: str) -> str:
        """Create a file, or replace all that is in it."""
        change = _intended_diff("in place of all that the file holds", "", content)
        place = await Paths(self.fs, self.tracker.tools, session).authorize("write", path, change)
        async with self.locks.setdefault(place.path, asyncio.Lock()):
            retries = Retries(place)
            while True:
                old = await self._read_if_replaceable(session, place, well_formed(content).encode())
                new, kept = _encode_like(old or b"", content)
                checks.check_declaration(old or b"", new, place.shown)
                encoded = checks.encode_as(old or b"", new, place.shown)
                if await self.fs.write_if_unchanged(session, place.path, encoded, old):
                    break
                await retries.wait()
            self.tracker.record(session, place, 0, new, len(new), is_read=False)
        note = f" It keeps its {' and its '.join(kept)}. Only a command can change that." if kept else ""
        # A model that believes it has made a copy under a plainer name may go on to delete the only file.
        if not path.isascii() or not place.path.isascii():
            is_other_name = (await self.fs.resolve(session, path)).path != place.path
            note += f" Its name is {place.shown!a}, which only looks like the name that you gave." * is_other_name
        return f"Wrote {place.shown}.{note}"

    async def edit(self, session: Session, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the text `old`, which must appear exactly once in the file, with `new`."""
        change = _intended_diff("everywhere in the file" if replace_all else "in one place", old, new)
        paths = Paths(self.fs, self.tracker.tools, session)
        place = await paths.authorize("write", path, change)
        # An edit tells whether the file has `old`. The write is approved, so only a rule that denies reading refuses.
        await session.permit(replace(place.permit("read"), concern=None))
        async with self.locks.setdefault(place.path, asyncio.Lock()):
            retries = Retries(place)
            while True:
                info = await paths.require(place, "To create it, use write.")
                if checks.require_regular_file(place, info).size > MAX_WHOLE_BYTES:
                    raise ToolError(f"{place.shown} is over {MAX_WHOLE_BYTES >> 20} MiB. Change it with a command.")
                before = await self.fs.read(session, place.path, 0, info.size + 1)
                if len(before) == info.size:  # Otherwise the file has just changed.
                    edit = Edit(place.shown, old, new, replace_all, await self._room_for_quotes(session, place, before))
                    edited = await asyncio.to_thread(_make_edit, before, edit)
                    if await self.fs.write_if_unchanged(session, place.path, edited.content, before):
                        break
                await retries.wait()
            self.tracker.record_edit(session, place, checks.as_utf8(before), checks.as_utf8(edited.content))
        places = f" in {edited.places} places" * (edited.places > 1)
        return (
            f"Edited {place.shown}{places}." + " It keeps its own spacing and look-alike characters." * edited.is_loose
        )

    async def _room_for_quotes(self, session: Session, place: Place, content: bytes) -> int:
        """Return how much of the file an error may quote. The model must know what it may not read unasked."""
        permit = place.permit("read")
        needs_approval = permit.concern and not await session.allows(permit)
        may_read = not needs_approval and await may_use(self.tracker.tools, session, "read")
        if not may_read and not self.tracker.knows(session, place, checks.as_utf8(content)):
            return 0
        return max_result_characters(session, 2 * MAX_QUOTED_CHARACTERS) // 2

    async def _read_if_replaceable(self, session: Session, place: Place, new: bytes) -> bytes | None:
        """Return the file's content, or None if it does not exist. Raises if a write would lose unseen content."""
        if not (info := await self.fs.stat(session, place.path)):
            return None
        reason: str | None
        if checks.require_regular_file(place, info).size > MAX_WHOLE_BYTES:
            reason = f"it exists, and is too large to read. {_MOVE_ADVICE}"
        elif not self.tracker.has_seen_any(session, place) and await checks.is_read_denied(session, place):
            reason = "it exists, and a rule keeps you from reading it. Write to another path."
        else:
            old = await self.fs.read(session, place.path, 0, info.size + 1)
            # Without the permit check, the model could confirm a guess about a private file's content.
            if old == new and await session.allows(place.permit("read")):
                return old
            if not (reason := self._refusal_reason(session, place, old)):
                return old
        raise ToolError(f"{place.shown} was not written, since {reason}")

    def _refusal_reason(self, session: Session, place: Place, content: bytes) -> str | None:
        was_read, old = self.tracker.has_seen_any(session, place), checks.as_utf8(content)
        reason = self.tracker.explain_unseen(session, place, old) if old or was_read else None
        if reason and (b"\0" in old or place.path.lower().endswith(IMAGE_SUFFIXES) or is_pdf(place.path, old)):
            return f"it exists, and is an image, a PDF or binary. {_MOVE_ADVICE}"
        if reason and parse_notebook(place.path, content):
            return f"it is a notebook, and read does not show all that it holds. Use edit. {_MOVE_ADVICE}"
        if not checks.is_utf8(old):
            return f"it exists, and is not UTF-8 text. Use edit, or convert it with a command first. {_MOVE_ADVICE}"
        if reason and was_read and session.masked(text := old.decode()) != text:
            return "it holds a secret that is masked for you, which would be lost. Use edit."
        return reason and f"{reason} To change only a part, use edit." + f" {_MOVE_ADVICE}" * (len(old) > PAGE_BYTES)


class Retries:
    def __init__(self, place: Place) -> None:
        self.place, self.count, self.deadline = place, 0, time.monotonic() + MAX_SECONDS

    async def wait(self) -> None:
        """Sleep for a random time, so that two competing writers stop colliding. Raises after too many tries."""
        self.count += 1
        if self.count == MAX_TRIES or time.monotonic() > self.deadline:
            raise ToolError(f"{self.place.shown} was not changed, since something else keeps writing it. Try later.")
        await asyncio.sleep(random.uniform(0, 0.01 * min(self.count, 10)))


def _make_edit(content: bytes, edit: Edit) -> Edited:
    if is_pdf(edit.name, content):
        raise ToolError(f"{edit.name} is a PDF, which edit would damage. Change the file that it was made from.")
    notebook = parse_notebook(edit.name, content)
    return notebook.edit(edit) if notebook else replace_text(content, edit)


def _intended_diff(where: str, old: str, new: str) -> str:
    """Return a diff for the approval prompt. It uses only the arguments, since the file may not be read yet."""
    sides = ((sign, text.removesuffix("\n")) for sign, text in (("-", old), ("+", new)) if text)
    return "\n".join([f"@@ {where}", *(sign + text.replace("\n", f"\n{sign}") for sign, text in sides)])


def _encode_like(content: bytes, text: str) -> tuple[bytes, list[str]]:
    """Return `text` as UTF-8 with the file's line endings and mark, which `read` hides. Also list what was kept."""
    old, new, kept, codec = checks.as_utf8(content), well_formed(text).encode(), [], encoding_of(content)
    if b"\n" in new and b"\r" not in new and old.count(b"\r\n") == old.count(b"\n") > 0:
        new = new.replace(b"\n", b"\r\n")
        kept.append("CRLF line endings")
    elif b"\n" in new and b"\r" not in new and checks.line_ending(old) == b"\r":
        new = new.replace(b"\n", b"\r")
        kept.append("CR line endings")
    if (new or codec != "utf-8") and old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        new = codecs.BOM_UTF8 + new
        kept.append("byte-order mark" if codec == "utf-8" else f"{codec[:6].upper()} encoding")
    return new, kept
