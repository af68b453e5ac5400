import asyncio
from dataclasses import replace

from seamline.fs import Fs
from seamline.sessions import Session
from seamline.tools import ToolError
from seamline_plugins.tools.files.editing import replace_text
from seamline_plugins.tools.files.rewriting import rewritten
from seamline_plugins.tools.files.versions import Versions, existing_file

MAX_EDIT_BYTES = 64 << 20


class Changing:
    def __init__(self, fs: Fs, versions: Versions) -> None:
        self.fs = fs
        self.versions = versions
        self.lock = asyncio.Lock()  # Sessions share files, and an edit is a read and then a write.

    async def write(self, session: Session, path: str, content: str) -> str:
        """Create a file, or replace all that is in it."""
        change = _intended("in place of all that the file holds", "", content)
        place = await self.fs.authorize(session, "write", path, detail=change)
        async with self.lock:
            info = await self.fs.stat(session, place.path)
            if info and self.versions.has_changed(session, place, info):
                raise ToolError(f"{place.shown} has changed since you read it. Read it again, or use edit.")
            old = b""
            if info and self.versions.has_seen(session, place):
                old = await self.fs.read(session, place.path, 0, min(info.size, MAX_EDIT_BYTES))
            new, kept = rewritten(old, content, place.shown)
            await self.fs.write(session, place.path, new)
            self.versions.note(session, place, await self.fs.stat(session, place.path))
        note = f" It keeps its {' and its '.join(kept)}. Only a command can change that." if kept else ""
        return f"Wrote {place.shown}.{note}"

    async def edit(self, session: Session, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace the text `old`, which must appear exactly once in the file, with `new`."""
        change = _intended("everywhere in the file" if replace_all else "in one place", old, new)
        place = await self.fs.authorize(session, "write", path, detail=change)
        # Its errors quote the file. Writing was approved, so all that is left to honour is a rule against reading.
        await session.permit(replace(place.permit("read"), concern=None))
        async with self.lock:
            info = await existing_file(self.fs, session, place)
            if info.size > MAX_EDIT_BYTES:
                raise ToolError(f"{place.shown} is over {MAX_EDIT_BYTES >> 20} MiB. Change it with a command.")
            before = await self.fs.read(session, place.path, 0, info.size + 1)
            if len(before) > info.size:
                raise ToolError(f"{place.shown} is being written by something else. Try again.")
            after, count = await asyncio.to_thread(replace_text, before, old, new, replace_all, place.shown)
            await self.fs.write(session, place.path, after)
            if not self.versions.has_changed(session, place, info):
                self.versions.note(session, place, await self.fs.stat(session, place.path))
        return f"Edited {place.shown}." if count == 1 else f"Edited {place.shown} in {count} places."


def _intended(where: str, old: str, new: str) -> str:
    """As a diff, made of the arguments alone, since the file may not be read yet."""
    sides = ((sign, text.removesuffix("\n")) for sign, text in (("-", old), ("+", new)) if text)
    return "\n".join([f"@@ {where}", *(sign + text.replace("\n", f"\n{sign}") for sign, text in sides)])
