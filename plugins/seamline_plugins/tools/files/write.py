"""What a whole-file write must keep of the old file, because `read` does not show it."""

import asyncio
import codecs
import random
import time
from dataclasses import replace
from weakref import WeakValueDictionary

from seamline.fs import FileInfo, Fs, Place
from seamline.sessions import Session
from seamline.text import well_formed
from seamline.tools import ToolError
from seamline_plugins.tools.files.encodings import check_declaration, is_utf8, line_ending
from seamline_plugins.tools.files.read import IMAGE_SUFFIXES, PAGE_BYTES
from seamline_plugins.tools.files.replace import replace_text
from seamline_plugins.tools.files.tracker import Seen, existing_file, regular_file

MAX_EDIT_BYTES = 64 << 20
MAX_TRIES = 50
MAX_SECONDS = 30
_MOVE_IT = "To replace it unseen, move it away with a command first."


class Changing:
    """Each change is made only if the file is still as it was read. If it is not, the change is worked out again."""

    def __init__(self, fs: Fs, seen: Seen) -> None:
        self.fs = fs
        self.seen = seen
        self.locks = WeakValueDictionary[str, asyncio.Lock]()  # By path, so that sessions here need not try again.

    async def write(self, session: Session, path: str, content: str) -> str:
        """Create a file, or replace all that is in it."""
        change = _intended("in place of all that the file holds", "", content)
        place = await self.fs.authorize(session, "write", path, detail=change)
        async with self.locks.setdefault(place.path, asyncio.Lock()):
            tries = Tries(place)
            while True:
                old = await self._replaceable(session, place, well_formed(content).encode())
                new, kept = rewritten(old or b"", content)
                check_declaration(old or b"", new, place.shown)
                if await self.fs.write_if_unchanged(session, place.path, new, old):
                    break
                await tries.wait()
            self.seen.note(session, place, 0, new, len(new), is_news=False)
        note = f" It keeps its {' and its '.join(kept)}. Only a command can change that." if kept else ""
        return f"Wrote {place.shown}.{note}"

    async def edit(self, session: Session, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the text `old`, which must appear exactly once in the file, with `new`."""
        change = _intended("everywhere in the file" if replace_all else "in one place", old, new)
        place = await self.fs.authorize(session, "write", path, detail=change)
        # Its errors quote the file. Writing was approved, so all that is left to honour is a rule against reading.
        await session.permit(replace(place.permit("read"), concern=None))
        async with self.locks.setdefault(place.path, asyncio.Lock()):
            tries = Tries(place)
            while True:
                info = await existing_file(self.fs, session, place)
                if info.size > MAX_EDIT_BYTES:
                    raise ToolError(f"{place.shown} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with a command.")
                if (before := await self._content(session, place, info)) is not None:
                    after, count = await asyncio.to_thread(replace_text, before, old, new, replace_all, place.shown)
                    if await self.fs.write_if_unchanged(session, place.path, after, before):
                        break
                await tries.wait()
            self.seen.note_edit(session, place, before, after)
        return f"Edited {place.shown}." if count == 1 else f"Edited {place.shown} in {count} places."

    async def _content(self, session: Session, place: Place, info: FileInfo) -> bytes | None:
        """None if its size has changed since `info`."""
        content = await self.fs.read(session, place.path, 0, info.size + 1)
        return content if len(content) == info.size else None

    async def _replaceable(self, session: Session, place: Place, new: bytes) -> bytes | None:
        """What the file holds, or None for no file. It is an error if the model has not seen all that would be lost."""
        if not (info := await self.fs.stat(session, place.path)):
            return None
        reason: str | None
        if regular_file(place, info).size > MAX_EDIT_BYTES:
            reason = f"it exists, and is too large to read. {_MOVE_IT}"
        elif not (
            self.seen.has_any(session, place) or await session.allows(replace(place.permit("read"), concern=None))
        ):
            reason = "it exists, and a rule keeps you from reading it. Write to another path."
        else:
            old = await self.fs.read(session, place.path, 0, info.size + 1)
            # Whether a guess at a private file is right must not show.
            if old == new and await session.allows(place.permit("read")):
                return old
            if not (reason := self._why_not(session, place, old)):
                return old
        raise ToolError(f"{place.shown} was not written, since {reason}")

    def _why_not(self, session: Session, place: Place, old: bytes) -> str | None:
        reason = self.seen.why_not_all(session, place, old) if old or self.seen.has_any(session, place) else None
        if reason and (b"\0" in old or place.path.lower().endswith(IMAGE_SUFFIXES)):
            return f"it exists, and is an image, binary or UTF-16. {_MOVE_IT}"
        if not is_utf8(old):
            return f"it exists, and is not UTF-8 text. Use edit, or convert it with a command first. {_MOVE_IT}"
        if reason and self.seen.has_any(session, place) and session.masked(text := old.decode()) != text:
            return "it holds a secret that is masked for you, which would be lost. Use edit."
        return reason and f"{reason} To change only a part, use edit." + f" {_MOVE_IT}" * (len(old) > PAGE_BYTES)


class Tries:
    def __init__(self, place: Place) -> None:
        self.place, self.count, self.deadline = place, 0, time.monotonic() + MAX_SECONDS

    async def wait(self) -> None:
        """For a random while, so that two runs fall out of step."""
        self.count += 1
        if self.count == MAX_TRIES or time.monotonic() > self.deadline:
            raise ToolError(f"{self.place.shown} was not changed, since something else keeps writing it. Try later.")
        await asyncio.sleep(random.uniform(0, 0.01 * min(self.count, 10)))


def _intended(where: str, old: str, new: str) -> str:
    """As a diff, made of the arguments alone, since the file may not be read yet."""
    sides = ((sign, text.removesuffix("\n")) for sign, text in (("-", old), ("+", new)) if text)
    return "\n".join([f"@@ {where}", *(sign + text.replace("\n", f"\n{sign}") for sign, text in sides)])


def rewritten(old: bytes, text: str) -> tuple[bytes, list[str]]:
    """`text` as the file's new content, and what it keeps that `text` does not have."""
    new, kept = well_formed(text).encode(), []
    if b"\n" in new and b"\r" not in new and old.count(b"\r\n") == old.count(b"\n") > 0:
        new = new.replace(b"\n", b"\r\n")
        kept.append("CRLF line endings")
    elif b"\n" in new and b"\r" not in new and line_ending(old) == b"\r":
        new = new.replace(b"\n", b"\r")
        kept.append("CR line endings")
    if new and old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        new = codecs.BOM_UTF8 + new
        kept.append("byte-order mark")
    return new, kept
