"""Reads a folder's AGENTS.md or CLAUDE.md, with the files that it imports."""

import os
import posixpath
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from seamline import SeamlineError, seamline_home
from seamline.fs import FileInfo, Fs, Place, is_private
from seamline.machine import Disk, encoding_of
from seamline.sessions import Session

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # A folder's instructions are the first of these with text.
MAX_BYTES = 256 << 10  # For one file, and also for all that it imports.
MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 100  # The most `@words` that are looked up for one folder.

# Code is matched too, so that an `@` inside it is passed over. A fence that is never closed runs to the end.
_IMPORT = r"(?ms)^[ \t]*+(```|~~~).*?(?:^[ \t]*+\1|\Z)|`[^`\n]*+`|(?<![^\s(])@((?:\\ |[^\s`])++)"


class WorldFiles:
    """The project's files, in the world. The repository's files outside the workspace need no approval."""

    def __init__(self, fs: Fs, session: Session, repository: str) -> None:
        self.fs, self.session, self.repository = fs, session, repository

    async def stat(self, path: str) -> FileInfo | None:
        return await self.fs.stat(self.session, path)

    async def resolve(self, path: str, importer: str | None = None) -> Place:
        place = await self.fs.resolve(self.session, path)
        if place.zone != "outside" or not PurePosixPath(place.path).is_relative_to(self.repository):
            return place
        # The model can write an import into any file of the workspace, so such an import gets no more than `read`.
        if importer and (await self.fs.resolve(self.session, importer)).zone != "outside":
            return place
        return place._replace(zone="workspace")

    async def read(self, path: str) -> bytes:
        return await self.fs.read(self.session, path, 0, MAX_BYTES)


class LocalFiles:
    """Files on this machine. The user chose them, so they may be anywhere, such as in a folder of dotfiles."""

    def __init__(self) -> None:
        self.disk = Disk("/", str(seamline_home()))

    async def stat(self, path: str) -> FileInfo | None:
        found = self.disk.stat(path)
        return FileInfo(*found) if found else None

    async def resolve(self, path: str, importer: str | None = None) -> Place:
        place = Place(*self.disk.resolve(path))
        # Seamline's home is private, apart from the user's notes in it.
        is_safe = place.path.endswith(".md") if place.zone == "seamline" else not is_private(place.path)
        return Place(place.path, place.path, os.path.dirname(place.path), "workspace") if is_safe else place

    async def read(self, path: str) -> bytes:
        return await self.disk.read(path, 0, MAX_BYTES)


class InstructionReader:
    """Reads each file once, however many links and imports lead to it. With no session, no permit is asked for."""

    def __init__(self, files: WorldFiles | LocalFiles, session: Session | None, warn: Callable[[str], None]) -> None:
        self.files, self.session, self.warn = files, session, warn
        self.seen: set[str] = set()  # Real paths.

    async def read_folder(self, folder: str, names: tuple[str, ...] = NAMES, imports: bool = True) -> tuple[str, str]:
        """Return the name and text of the folder's instructions, or two empty strings. May raise `INSTRUCTIONS`."""
        for name in names:
            text = await self._read(path := posixpath.join(folder, name))
            if text is None:
                break
            if text:
                return name, await self._with_imports(path, text) if imports else text
        return "", ""

    async def _with_imports(self, path: str, text: str) -> str:
        parts, room, lookups = [text], MAX_BYTES, 0
        pending = [(path, word, 1) for word in reversed(_imports(text))]
        while pending and (lookups := lookups + 1) <= MAX_IMPORTS:
            importer, word, depth = pending.pop()
            try:
                if not (found := await self._read_import(importer, word, depth, room)):
                    continue
            except SeamlineError as error:
                if error.code != "INSTRUCTIONS":
                    raise
                self.warn(f"An import of {importer} is left out: {error.message}")
                continue
            target, text = found
            parts.append(f"[The content of {word}]\n{text}")
            room -= len(text.encode())
            pending += [(target, each, depth + 1) for each in reversed(_imports(text))]
        if pending:
            self.warn(f'{path} has over {MAX_IMPORTS} imports, so those from "@{pending[-1][1]}" on are left out.')
        return "\n\n".join(parts)

    async def _read_import(self, importer: str, word: str, depth: int, room: int) -> tuple[str, str] | None:
        try:
            folder = posixpath.dirname((await self.files.resolve(importer)).path)
            path = (await self.files.resolve(word if word.startswith("~/") else posixpath.join(folder, word))).requested
            await self.files.stat(path)
        except OSError as error:
            if isinstance(error, SeamlineError):  # The world cannot be reached.
                raise
            return None  # The word is not a path.
        if not (text := await self._read(path, importer)):
            return None
        if depth > MAX_IMPORT_DEPTH:
            raise _unusable(path, f"is over {MAX_IMPORT_DEPTH} imports deep. Import it from an earlier file.")
        if len(text.encode()) > room:
            raise _unusable(path, f"takes the imports past {MAX_BYTES >> 10} KiB. Import less.")
        return path, text

    async def _read(self, path: str, importer: str | None = None) -> str | None:
        """Return a file's text, "" if it is missing or may not be read, or None if it has been read before."""
        try:
            info = await self.files.stat(path)
            if info is None or info.kind != "file":
                return ""
            place = await self.files.resolve(path, importer)
            if place.path in self.seen:
                return None
            # A cloned repository could point at a key. Refuse that even with --approve all.
            is_secret = place.private and (importer or place.path != place.requested)
            if is_secret or (self.session and not await self.session.allows(place.permit("read"))):
                reason = "may hold secrets" if is_secret else "is denied or needs approval"
                self.warn(f"{path} is left out, since {place.path} {reason}.")
                return ""
            if info.size > MAX_BYTES:
                raise _unusable(path, f"is larger than {MAX_BYTES >> 10} KiB. Shorten it.")
            content = await self.files.read(place.path)
            text = content.decode(encoding_of(content))
        except SeamlineError:
            raise
        except OSError as error:
            raise _unusable(path, f"cannot be read: {error.strerror or error}. Fix it, or remove it.") from None
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise _unusable(path, "is not UTF-8 text. Save it as UTF-8.")
        if text := re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).strip():
            self.seen.add(place.path)
        return text


async def read_personal(reader: InstructionReader) -> str:
    """Return the user's own instructions. The reader must have `LocalFiles`."""
    return (await reader.read_folder(str(seamline_home()), NAMES[:1]))[1]


def _imports(text: str) -> list[str]:
    if re.fullmatch(r"[\w./-]+\.md", text):  # Where git cannot make a link, it writes the target's path in a file.
        return [text]
    words = (found[2] for found in re.finditer(_IMPORT, text) if found[2]) if "@" in text else ()
    return list(filter(None, dict.fromkeys(word.rstrip(".,;:!?)").replace("\\ ", " ") for word in words)))


def _unusable(path: str, problem: str) -> SeamlineError:
    return SeamlineError("INSTRUCTIONS", f"{path} {problem}")
