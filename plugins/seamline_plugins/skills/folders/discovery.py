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
from seamline_plugins.skills.folders.front_matter import FrontMatter, InvalidSkill, as_invalid_skill, parse_front_matter
from seamline_plugins.skills.folders.sources import SkillSource

MAX_INSTRUCTIONS_BYTES = 128 << 10  # The instructions must fit in one tool result.
MAX_FILE_BYTES = 16 << 20
MAX_FILES = 2000
MAX_ENTRIES = 500  # In one source.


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
        await self._check_readable(place)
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
                await self._check_readable(place)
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
            await self._check_readable(place)
            return (place, info) if info else None
        return None

    async def _check_readable(self, place: Place) -> None:
        """Refuse private files, even with --approve all. In a cloned repository, any file could link to a key."""
        if place.private:
            raise InvalidSkill(f"{place.path} may hold secrets", "Put the file itself there, and not a link.")
        if not await self.session.allows(place.permit("read")):
            fix = "Let the rules in approvals allow it, or use a copy."
            raise InvalidSkill(f"{place.path} may not be read unasked", fix)


_Found = tuple[Skill, SkillFolder] | Finding | None
Discovered = tuple[dict[Skill, SkillFolder], list[Finding]]


async def discover(session: Session, sources: Sequence[SkillSource]) -> Discovered:
    """Scan the sources concurrently. If two skills have the same name, the earlier source wins."""
    named: dict[str, tuple[Skill, SkillFolder]] = {}
    findings = []
    for listing in await asyncio.gather(*(_scan_source(session, source) for source in sources)):
        for found in filter(None, listing):
            if isinstance(found, Finding):
                findings.append(found)
                continue
            skill, folder = found
            first, first_folder = named.setdefault(skill.name.casefold(), found)  # File systems may ignore case.
            if first_folder.place.path != folder.place.path:
                text = f'{skill.origin} is not used, since {first.origin} is also called "{first.name}".'
                findings.append(Finding("warning", text, "To have both, rename one."))
    return dict(named.values()), findings


async def _scan_source(session: Session, source: SkillSource) -> list[_Found]:
    try:
        with as_invalid_skill():
            place, info = await source.stat(source.path)
            names = await _list_entries(source, place.path) if info and info.kind == "folder" else []
    except InvalidSkill as invalid:
        return [_skipped(source.path, invalid.cause, invalid.fix)]
    found = await asyncio.gather(*(_load_entry(session, source, place.path, name) for name in names[:MAX_ENTRIES]))
    if len(names) > MAX_ENTRIES:
        text = f'{source.path} has over {MAX_ENTRIES} entries, so those from "{names[-1]}" on are left out.'
        found.append(Finding("problem", text, "Move some of them elsewhere."))
    return found


async def _list_entries(source: SkillSource, root: str) -> list[str]:
    """Return the entries of a source. Stop at one more than the limit."""
    names: list[str] = []
    async with aclosing(source.entries(root)) as entries:
        async for path, state in entries:
            name = posixpath.basename(path.rstrip("/"))
            # Personal skills are often ignored by git.
            is_wanted = state == "listed" or (state == "ignored" and await _has_instructions(source, root, name))
            if is_wanted and not name.startswith("."):
                names.append(name)
            if len(names) > MAX_ENTRIES:
                break
    return names


async def _has_instructions(source: SkillSource, root: str, name: str) -> bool:
    with suppress(OSError):
        return bool((await source.stat(root, f"{name}/{INSTRUCTIONS}"))[1])
    return False


async def _load_entry(session: Session, source: SkillSource, root: str, name: str) -> _Found:
    path = posixpath.join(source.path, name)
    if name == INSTRUCTIONS:
        return _skipped(path, "it has no folder of its own", "Move it into one that is named after the skill.")
    try:
        with as_invalid_skill():
            place, info = await source.stat(root, name)
            if info is None:
                return _skipped(path, f"it links to {place.path}, which is not there", "Fix the link.")
            if info.kind != "folder":
                return None
            folder = SkillFolder(source, session, place._replace(requested=path))
            if skill := await folder.skill():
                return skill, folder
    except InvalidSkill as invalid:
        return _skipped(f"{path}/{INSTRUCTIONS}", invalid.cause, invalid.fix)
    return Finding("warning", f"{path} has no {INSTRUCTIONS}.", "If it is a skill, add a file with exactly that name.")


def _skipped(path: str, cause: str, fix: str) -> Finding:
    return Finding("problem", f"{path} is left out, since {cause}.", fix)
