"""Finds the skills in each source, reports the invalid ones, and decides which files of a skill may be read."""

import asyncio
import posixpath
import unicodedata
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass

from seamline import Finding, SeamlineError
from seamline.fs import FileInfo, Place
from seamline.sessions import Session
from seamline.skills import INSTRUCTIONS, Skill, SkillFile, is_skill_name
from seamline_plugins._shared.shown_unasked import PACKAGE_FOLDERS
from seamline_plugins.skills.folders.front_matter import FrontMatter, InvalidSkill, as_invalid_skill, parse_front_matter
from seamline_plugins.skills.folders.sources import SkillSource

MAX_INSTRUCTIONS_BYTES = 128 << 10  # The instructions must fit in one tool result.
MAX_FILE_BYTES = 16 << 20
MAX_FILES = 2000
MAX_ENTRIES = 500  # In one folder.
MAX_SOURCE_ENTRIES = 2000  # In one source, with its categories.
MAX_CATEGORY_DEPTH = 3


@dataclass(frozen=True)
class SkillFolder:
    source: SkillSource
    session: Session
    place: Place

    async def skill(self) -> Skill | None:
        """Return the skill, or None if the folder has no SKILL.md. Raises `InvalidSkill` or `OSError`."""
        place, info = await self.source.stat(self.place.path, INSTRUCTIONS)
        if info is None:
            return None
        await self.check_readable(place)
        if info.size > MAX_INSTRUCTIONS_BYTES:
            fix = "Move the details to files beside it."
            raise InvalidSkill(f"it is larger than {MAX_INSTRUCTIONS_BYTES >> 10} KiB", fix)
        cache: dict[tuple[str, str], FrontMatter] = self.session.memo(__name__, dict)
        if (key := (place.path, info.version)) not in cache:
            cache[key] = parse_front_matter(await self.source.read(place.path, MAX_INSTRUCTIONS_BYTES))
        given_name, description, is_manual = cache[key]
        # Some names are titles, such as "PDF Tools". macOS stores the accents of a folder name decomposed.
        names = (unicodedata.normalize("NFC", name) for name in (given_name, posixpath.basename(self.place.requested)))
        if not (name := next(filter(is_skill_name, names), None)):
            fix = 'Give it a line "name: ...", of up to 64 letters, digits and hyphens.'
            raise InvalidSkill("it has no usable name", fix)
        folder = self.source.workspace_path(self.place)
        return Skill(name, description, self.place.requested, folder=folder, is_manual=is_manual)

    async def paths(self) -> list[str]:
        """List the skill's files. Links to folders are followed one level deep, so there are no loops."""
        entries = await self._readable_files(self.place.path, "", MAX_FILES)
        for path, (place, info) in list(entries.items()):
            is_ancestor = f"{self.place.path}/".startswith(place.path.rstrip("/") + "/")
            if info.kind == "folder" and not is_ancestor:
                entries |= await self._readable_files(place.path, f"{path}/", MAX_FILES - len(entries))
        return [path for path, (_, info) in entries.items() if info.kind == "file"]

    async def read(self, path: str) -> SkillFile:
        try:
            with as_invalid_skill():
                place, info = await self.source.stat(self.place.path, path)
                await self.check_readable(place)
                size = info.size if info else 0
                if size > MAX_FILE_BYTES:
                    raise InvalidSkill(f"it is larger than {MAX_FILE_BYTES >> 20} MiB", "Move it out of the skill.")
                content = await self.source.read(place.path, size)
        except InvalidSkill as invalid:
            problem = f"{self.place.requested}/{path} cannot be used, since {invalid.cause}"
            raise SeamlineError("BAD_SKILL", f"{problem}. {invalid.fix}") from None
        return SkillFile(content, is_executable=content.startswith(b"#!"))  # `fs` has no file modes.

    async def _readable_files(self, root: str, prefix: str, limit: int) -> dict[str, tuple[Place, FileInfo]]:
        paths: list[str] = []
        async with aclosing(self.source.walk(root)) as names:
            async for name in names:
                if not name.endswith("/"):
                    paths.append(prefix + name)
                if len(paths) > limit:
                    fix = "Remove some, or name them in a .gitignore there."
                    raise SeamlineError("BAD_SKILL", f"{self.place.requested} has over {MAX_FILES:,} files. {fix}")
        found = await asyncio.gather(*map(self._stat_if_readable, paths))
        return {path: entry for path, entry in zip(paths, found, strict=True) if entry}

    async def _stat_if_readable(self, path: str) -> tuple[Place, FileInfo] | None:
        with suppress(InvalidSkill), as_invalid_skill():
            place, info = await self.source.stat(self.place.path, path)
            await self.check_readable(place)
            return (place, info) if info else None
        return None

    async def check_readable(self, place: Place) -> None:
        """Refuse private files, even with --approve all. In a cloned repository, any file could link to a key."""
        if place.private:
            raise InvalidSkill(f"{place.path} may hold secrets", "Put the file itself there, and not a link.")
        if not await self.session.allows(place.permit("read")):
            fix = "Let the rules in approvals allow it, or use a copy."
            raise InvalidSkill(f"{place.path} may not be read unasked", fix)


@dataclass(frozen=True)
class _Category:
    """A folder with no SKILL.md of its own, which may hold skills."""

    path: str
    real_path: str
    is_ignored: bool


_Found = tuple[Skill, SkillFolder] | Finding | None
Discovered = tuple[dict[Skill, SkillFolder], list[Finding]]


async def discover(session: Session, sources: Sequence[SkillSource]) -> Discovered:
    """Scan the sources concurrently. If two skills have the same name, the earlier source wins."""
    named: dict[str, tuple[Skill, SkillFolder]] = {}
    findings = []
    for listing in await asyncio.gather(*(_Scan(session, source).run() for source in sources)):
        for found in filter(None, listing):
            if isinstance(found, Finding):
                findings.append(found)
                continue
            skill, folder = found
            first, first_folder = named.setdefault(skill.name.casefold(), found)  # File systems may ignore case.
            if first_folder.place.path != folder.place.path:
                text = f'{skill.origin} is not used, since {first.origin} is also called "{first.name}".'
                # One source may override another on purpose. Within a source, a clash is a mistake.
                is_clash = first_folder.source is folder.source
                findings.append(Finding("problem" if is_clash else "warning", text, "To have both, rename one."))
    return dict(named.values()), findings


class _Scan:
    """Searches one source, level by level, so that a skill nearer the top hides a deeper skill of the same name."""

    def __init__(self, session: Session, source: SkillSource) -> None:
        self.session = session
        self.source = source
        self.found: list[_Found] = []
        self.opened: set[str] = set()  # Real paths, so that a loop of links ends.
        self.room = MAX_SOURCE_ENTRIES

    async def run(self) -> list[_Found]:
        try:
            with as_invalid_skill():
                place, info = await self.source.stat(self.source.path)
        except InvalidSkill as invalid:
            return [_skipped(self.source.path, invalid.cause, invalid.fix)]
        if not (info and info.kind == "folder"):
            return []
        level = top = await self.open(_Category(self.source.path, place.path, False))
        for _ in range(MAX_CATEGORY_DEPTH):
            level = [inner for category in level for inner in await self.open(category)]
        if too_deep := [each.path for each in level if not each.is_ignored and each.real_path not in self.opened]:
            text = f"{too_deep[0]} is not searched, since it is over {MAX_CATEGORY_DEPTH} categories deep."
            self.found.append(Finding("warning", text, "If it holds skills, move them up."))
        places = [each[1].place for each in self.found if each and not isinstance(each, Finding)]
        paths = [path for place in places for path in (place.requested, place.path)]
        for each in top:
            if not (each.is_ignored or any(path.startswith((f"{each.path}/", f"{each.real_path}/")) for path in paths)):
                fix = "If it is a skill, add a file with exactly that name."
                self.found.append(Finding("warning", f"{each.path} has no {INSTRUCTIONS}.", fix))
        return self.found

    async def open(self, category: _Category) -> list[_Category]:
        """Load the skills in a folder, and return its subfolders that are not skills."""
        if category.real_path in self.opened or self.room < 0:
            return []
        self.opened.add(category.real_path)
        limit = min(MAX_ENTRIES, self.room)
        try:
            with as_invalid_skill():
                entries = await self.list_entries(category, limit + 1)
        except InvalidSkill as invalid:
            self.found.append(_skipped(category.path, invalid.cause, invalid.fix))
            return []
        loaded = await asyncio.gather(*(self.load(category, *entry) for entry in entries[:limit]))
        self.found += [each for each in loaded if not isinstance(each, _Category)]
        self.room -= len(entries)
        if entries[limit:]:
            full = f"{category.path} has over {limit}"
            if limit < MAX_ENTRIES:
                full = f"{self.source.path} and its categories have over {MAX_SOURCE_ENTRIES:,}"
            text = f'{full} entries, so those from "{entries[-1][0]}" on are left out.'
            self.found.append(Finding("problem", text, "Move some of them elsewhere."))
        return [each for each in loaded if isinstance(each, _Category)]

    async def list_entries(self, category: _Category, limit: int) -> list[tuple[str, bool]]:
        """Return each entry's name, and whether git ignores it. Personal skills are often ignored."""
        names: list[tuple[str, bool]] = []
        async with aclosing(self.source.entries(category.real_path)) as entries:
            async for path, state in entries:
                name = posixpath.basename(path.rstrip("/"))
                if state in ("listed", "ignored") and not name.startswith(".") and name not in PACKAGE_FOLDERS:
                    names.append((name, category.is_ignored or state == "ignored"))
                if len(names) == limit:
                    break
        return names

    async def load(self, parent: _Category, name: str, is_ignored: bool) -> _Found | _Category:
        path = posixpath.join(parent.path, name)
        if name == INSTRUCTIONS:
            return _skipped(path, "it has no folder of its own", "Move it into one that is named after the skill.")
        try:
            with as_invalid_skill():
                place, info = await self.source.stat(parent.real_path, name)
                if info is None and not is_ignored:
                    return _skipped(path, f"it links to {place.path}, which is not there", "Fix the link.")
                if info is None or info.kind != "folder":
                    return None
                folder = SkillFolder(self.source, self.session, place._replace(requested=path))
                if skill := await folder.skill():
                    return skill, folder
        except InvalidSkill as invalid:
            return _skipped(f"{path}/{INSTRUCTIONS}", invalid.cause, invalid.fix)
        try:
            with as_invalid_skill():
                await folder.check_readable((await self.source.stat(place.path))[0])
        except InvalidSkill as invalid:
            return _skipped(path, invalid.cause, invalid.fix)
        return _Category(path, place.path, is_ignored)


def _skipped(path: str, cause: str, fix: str) -> Finding:
    return Finding("problem", f"{path} is left out, since {cause}.", fix)
