"""One skill's folder, and which of its files may be handed out."""

import asyncio
import posixpath
import unicodedata
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from seamline import Finding, SeamlineError
from seamline.fs import FileInfo, Place
from seamline.sessions import Session
from seamline.skills import INSTRUCTIONS, Skill, SkillFile, is_skill_name
from seamline_plugins.skills.folders.front_matter import Flaw, FrontMatter, as_flaw, parse
from seamline_plugins.skills.folders.sources import Shelf

MAX_INSTRUCTIONS_BYTES = 128 << 10  # So that they fit in one result of a tool.
MAX_FILE_BYTES = 16 << 20
MAX_FILES = 2000
MAX_ON_A_SHELF = 500

_Found = tuple[Skill, Folder] | Finding | None


@dataclass(frozen=True)
class Folder:
    shelf: Shelf
    session: Session
    place: Place

    async def skill(self) -> Skill | None:
        """None if it has no SKILL.md. Raises `Flaw` or `OSError`."""
        place, info = await self.shelf.look(self.place.path, INSTRUCTIONS)
        if info is None:
            return None
        await self._require(place)
        if info.size > MAX_INSTRUCTIONS_BYTES:
            raise Flaw(f"it is larger than {MAX_INSTRUCTIONS_BYTES >> 10} KiB", "Move the details to files beside it.")
        parsed: dict[tuple[str, str], FrontMatter] = self.session.memo(__name__, dict)
        if (key := (place.path, info.version)) not in parsed:
            parsed[key] = parse(await self.shelf.read(place.path, MAX_INSTRUCTIONS_BYTES))
        head = parsed[key]
        # People write titles such as "PDF Tools" for a name, and macOS spells a folder's accents apart.
        names = (unicodedata.normalize("NFC", name) for name in (head.name, posixpath.basename(self.place.requested)))
        if not (name := next(filter(is_skill_name, names), None)):
            raise Flaw("it has no usable name", 'Give it a line "name: ...", of up to 64 letters, digits and hyphens.')
        folder = self.shelf.from_workspace(self.place)
        return Skill(name, head.description, self.place.requested, folder=folder, is_manual=head.is_manual)

    async def paths(self) -> list[str]:
        """A link to a folder is followed, but no such link within that, so there are no loops."""
        entries = await self._entries(self.place.path, "", MAX_FILES)
        for path, (place, info) in list(entries.items()):
            is_above = f"{self.place.path}/".startswith(place.path.rstrip("/") + "/")
            if info.kind == "folder" and not is_above:
                entries |= await self._entries(place.path, f"{path}/", MAX_FILES - len(entries))
        return [path for path, (_, info) in entries.items() if info.kind == "file"]

    async def read(self, path: str) -> SkillFile:
        try:
            with as_flaw():
                place, info = await self.shelf.look(self.place.path, path)
                await self._require(place)
                size = info.size if info else 0
                if size > MAX_FILE_BYTES:
                    raise Flaw(f"it is larger than {MAX_FILE_BYTES >> 20} MiB", "Move it out of the skill.")
                content = await self.shelf.read(place.path, size)
        except Flaw as flaw:
            problem = f"{self.place.requested}/{path} cannot be used, since {flaw.cause}"
            raise SeamlineError("BAD_SKILL", f"{problem}. {flaw.fix}") from None
        return SkillFile(content, is_executable=content.startswith(b"#!"))  # The fs seam knows no modes.

    async def _entries(self, root: str, prefix: str, room: int) -> dict[str, tuple[Place, FileInfo]]:
        paths: list[str] = []
        async with aclosing(self.shelf.walk(root, None)) as names:
            async for name in names:
                if not name.endswith("/"):
                    paths.append(prefix + name)
                if len(paths) > room:
                    fix = "Remove some, or name them in a .gitignore there."
                    raise SeamlineError("BAD_SKILL", f"{self.place.requested} has over {MAX_FILES:,} files. {fix}")
        found = await asyncio.gather(*map(self._readable, paths))
        return {path: entry for path, entry in zip(paths, found, strict=True) if entry}

    async def _readable(self, path: str) -> tuple[Place, FileInfo] | None:
        with suppress(Flaw), as_flaw():
            place, info = await self.shelf.look(self.place.path, path)
            await self._require(place)
            return (place, info) if info else None
        return None

    async def _require(self, place: Place) -> None:
        """In a cloned repository any file could be a link to a private key. Not even --approve all hands that out."""
        if place.private:
            raise Flaw(f"{place.path} may hold secrets", "Put the file itself there, and not a link.")
        if not await self.session.allows(place.permit("read")):
            raise Flaw(f"{place.path} may not be read unasked", "Let the rules in approvals allow it, or use a copy.")


class Survey(NamedTuple):
    skills: dict[Skill, Folder]
    findings: list[Finding]


async def take_stock(session: Session, shelves: Sequence[Shelf]) -> Survey:
    """Of two skills with one name, that on the earlier shelf counts."""
    named: dict[str, tuple[Skill, Folder]] = {}
    findings = []
    for listing in await asyncio.gather(*(_on_shelf(session, shelf) for shelf in shelves)):
        for found in filter(None, listing):
            if isinstance(found, Finding):
                findings.append(found)
                continue
            skill, folder = found
            first, its_folder = named.setdefault(skill.name.casefold(), found)  # Case may not tell folders apart.
            if its_folder.place.path != folder.place.path:
                text = f'{skill.origin} is not used, since {first.origin} is also called "{first.name}".'
                findings.append(Finding("warning", text, "To have both, rename one."))
    return Survey(dict(named.values()), findings)


async def _on_shelf(session: Session, shelf: Shelf) -> list[_Found]:
    try:
        with as_flaw():
            place, info = await shelf.look(shelf.path)
            names = await _names(shelf, place.path) if info and info.kind == "folder" else []
    except Flaw as flaw:
        return [_left_out(shelf.path, flaw)]
    found = await asyncio.gather(*(_in_entry(session, shelf, place.path, name) for name in names[:MAX_ON_A_SHELF]))
    if len(names) > MAX_ON_A_SHELF:
        text = f'{shelf.path} has over {MAX_ON_A_SHELF} entries, so those from "{names[-1]}" on are left out.'
        found.append(Finding("problem", text, "Move some of them elsewhere."))
    return found


async def _names(shelf: Shelf, root: str) -> list[str]:
    """Up to one too many."""
    names: list[str] = []
    async with aclosing(shelf.entries(root)) as entries:
        async for path, state in entries:
            name = posixpath.basename(path.rstrip("/"))
            # People have git ignore their personal skills.
            is_wanted = state == "listed" or (state == "ignored" and await _has_instructions(shelf, root, name))
            if is_wanted and not name.startswith("."):
                names.append(name)
            if len(names) > MAX_ON_A_SHELF:
                break
    return names


async def _has_instructions(shelf: Shelf, root: str, name: str) -> bool:
    with suppress(OSError):
        return bool((await shelf.look(root, f"{name}/{INSTRUCTIONS}"))[1])
    return False


async def _in_entry(session: Session, shelf: Shelf, root: str, name: str) -> _Found:
    path = posixpath.join(shelf.path, name)
    if name == INSTRUCTIONS:
        return _left_out(path, Flaw("it has no folder of its own", "Move it into one that is named after the skill."))
    try:
        with as_flaw():
            place, info = await shelf.look(root, name)
            if info is None:
                return _left_out(path, Flaw(f"it links to {place.path}, which is not there", "Mend the link."))
            if info.kind != "folder":
                return None
            folder = Folder(shelf, session, place._replace(requested=path))
            if skill := await folder.skill():
                return skill, folder
    except Flaw as flaw:
        return _left_out(f"{path}/{INSTRUCTIONS}", flaw)
    return Finding("warning", f"{path} has no {INSTRUCTIONS}.", "If it is a skill, add one, named just so.")


def _left_out(path: str, flaw: Flaw) -> Finding:
    return Finding("problem", f"{path} is left out, since {flaw.cause}.", flaw.fix)
