"""The write and edit tools."""

import asyncio
import codecs
import random
import time
from dataclasses import replace
from weakref import WeakValueDictionary

from seamline.fs import Fs, Place
from seamline.sessions import Session
from seamline.text import well_formed
from seamline.tools import ToolError
from seamline_plugins.tools.files import checks
from seamline_plugins.tools.files.read import IMAGE_SUFFIXES, PAGE_BYTES
from seamline_plugins.tools.files.replace import replace_text
from seamline_plugins.tools.files.tracker import ReadTracker

MAX_EDIT_BYTES = 64 << 20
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
        place = await self.fs.authorize(session, "write", path, detail=change)
        async with self.locks.setdefault(place.path, asyncio.Lock()):
            retries = Retries(place)
            while True:
                old = await self._read_if_replaceable(session, place, well_formed(content).encode())
                new, kept = _encode_like(old or b"", content)
                checks.check_declaration(old or b"", new, place.shown)
                if await self.fs.write_if_unchanged(session, place.path, new, old):
                    break
                await retries.wait()
            self.tracker.record(session, place, 0, new, len(new), is_read=False)
        note = f" It keeps its {' and its '.join(kept)}. Only a command can change that." if kept else ""
        return f"Wrote {place.shown}.{note}"

    async def edit(self, session: Session, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the text `old`, which must appear exactly once in the file, with `new`."""
        change = _intended_diff("everywhere in the file" if replace_all else "in one place", old, new)
        place = await self.fs.authorize(session, "write", path, detail=change)
        # The errors of an edit quote the file. The write is approved, so only a rule that denies reading can refuse.
        await session.permit(replace(place.permit("read"), concern=None))
        async with self.locks.setdefault(place.path, asyncio.Lock()):
            retries = Retries(place)
            while True:
                info = await checks.require_file(self.fs, session, place)
                if info.size > MAX_EDIT_BYTES:
                    raise ToolError(f"{place.shown} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with a command.")
                before = await self.fs.read(session, place.path, 0, info.size + 1)
                if len(before) == info.size:  # Otherwise the file has just changed.
                    after, count = await asyncio.to_thread(replace_text, before, old, new, replace_all, place.shown)
                    if await self.fs.write_if_unchanged(session, place.path, after, before):
                        break
                await retries.wait()
            self.tracker.record_edit(session, place, before, after)
        return f"Edited {place.shown}." if count == 1 else f"Edited {place.shown} in {count} places."

    async def _read_if_replaceable(self, session: Session, place: Place, new: bytes) -> bytes | None:
        """Return the file's content, or None if it does not exist. Raises if a write would lose unseen content."""
        if not (info := await self.fs.stat(session, place.path)):
            return None
        reason: str | None
        if checks.require_regular_file(place, info).size > MAX_EDIT_BYTES:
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

    def _refusal_reason(self, session: Session, place: Place, old: bytes) -> str | None:
        was_read = self.tracker.has_seen_any(session, place)
        reason = self.tracker.explain_unseen(session, place, old) if old or was_read else None
        if reason and (b"\0" in old or place.path.lower().endswith(IMAGE_SUFFIXES)):
            return f"it exists, and is an image, binary or UTF-16. {_MOVE_ADVICE}"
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


def _intended_diff(where: str, old: str, new: str) -> str:
    """Return a diff for the approval prompt. It uses only the arguments, since the file may not be read yet."""
    sides = ((sign, text.removesuffix("\n")) for sign, text in (("-", old), ("+", new)) if text)
    return "\n".join([f"@@ {where}", *(sign + text.replace("\n", f"\n{sign}") for sign, text in sides)])


def _encode_like(old: bytes, text: str) -> tuple[bytes, list[str]]:
    """Encode `text` with the line endings and byte-order mark of `old`, which `read` hides. Also list what was kept."""
    new, kept = well_formed(text).encode(), []
    if b"\n" in new and b"\r" not in new and old.count(b"\r\n") == old.count(b"\n") > 0:
        new = new.replace(b"\n", b"\r\n")
        kept.append("CRLF line endings")
    elif b"\n" in new and b"\r" not in new and checks.line_ending(old) == b"\r":
        new = new.replace(b"\n", b"\r")
        kept.append("CR line endings")
    if new and old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        new = codecs.BOM_UTF8 + new
        kept.append("byte-order mark")
    return new, kept
