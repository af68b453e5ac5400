"""The `skills` seam: instructions and their files, which the model loads only when a task needs them."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

from seamline._kernel.registry import Seam
from seamline._util.errors import SeamlineError, suggest
from seamline.fs import is_private
from seamline.sessions import Session

__all__ = ["INSTRUCTIONS", "Bundle", "Library", "Skill", "SkillFile", "Skills", "is_skill_name"]

INSTRUCTIONS = "SKILL.md"
MAX_BYTES = 64 << 20
_PARALLEL_READS = 16


@dataclass(frozen=True)
class Skill:
    """A skill's entry in a listing, which is available before the skill is loaded."""

    name: str  # It passes `is_skill_name`, so it can name a folder.
    description: str
    origin: str = ""  # Where the skill is stored, for messages.
    _: KW_ONLY
    folder: str | None = None  # Relative to the workspace, if the skill is inside the workspace.
    is_manual: bool = False  # The skill is used only when the user asks for it.


@dataclass(frozen=True)
class SkillFile:
    """One file of a skill. The instructions are in `SKILL.md`."""

    content: bytes
    is_executable: bool = False


class Library(Protocol):
    """A source of skills. A `skill` argument comes from `list` in the same session. Failures raise `SeamlineError`."""

    async def list(self, session: Session) -> Sequence[Skill]:
        """Return the current skills. This is called for each turn. Skip a broken skill, and warn about it once."""

    async def paths(self, session: Session, skill: Skill) -> Sequence[str]:
        """Return the skill's files, relative to its folder. The seam drops paths such as `.env` and `../x`."""

    async def read(self, session: Session, skill: Skill, path: str) -> SkillFile:
        """Return `SKILL.md`, or another file from `paths`."""


@dataclass(frozen=True)
class Bundle:
    """A skill with access to its files, as `Skills.find` returns it."""

    skill: Skill
    _library: Library
    _session: Session

    async def paths(self) -> list[str]:
        """Return the sorted paths of the files, without private files and paths that could escape a folder."""
        return sorted(filter(_is_safe, await self._library.paths(self._session, self.skill)))

    async def read(self, path: str = INSTRUCTIONS) -> SkillFile:
        """Return one file. A path that is not in `paths` raises `NO_SKILL`."""
        if path != INSTRUCTIONS and path not in (paths := await self.paths()):
            raise SeamlineError("NO_SKILL", f'"{self.skill.name}" has no file "{path}". {suggest(path, paths)}')
        return await self._library.read(self._session, self.skill, path)

    async def files(self) -> dict[str, SkillFile]:
        """Return all the files by path. More than 64 MiB in total raises `BAD_SKILL`."""
        paths = await self.paths()
        files: list[SkillFile] = []
        while batch := paths[len(files) : len(files) + _PARALLEL_READS]:
            files += await asyncio.gather(*(self._library.read(self._session, self.skill, path) for path in batch))
            if sum(len(file.content) for file in files) > MAX_BYTES:
                problem = f'the files of the skill "{self.skill.name}" take over {MAX_BYTES >> 20} MiB'
                raise SeamlineError("BAD_SKILL", f"{problem}. Move the largest out of it.")
        return dict(zip(paths, files, strict=True))


class Skills(Seam[Library]):
    """Lists and reads the skills of all routes."""

    requires = ("list", "paths", "read")
    routed = True
    may_be_empty = True

    async def list(self, session: Session) -> Sequence[Skill]:
        """Return the skills of all routes, sorted by name. If two skills have the same name, the earlier row wins."""
        found = await self._find_all(session)
        return [found[name].skill for name in sorted(found)]

    async def find(self, session: Session, name: str) -> Bundle:
        """Return the skill with this name, or raise `NO_SKILL`."""
        if name not in (found := await self._find_all(session)):
            advice = suggest(name, found) if self.routes else "This profile looks for none. Add --patch skills."
            raise SeamlineError("NO_SKILL", f'there is no skill "{name}". {advice}')
        return found[name]

    async def files(self, session: Session, name: str) -> Mapping[str, SkillFile]:
        """Return all of a skill's files, by their paths in the skill's folder."""
        return await (await self.find(session, name)).files()

    async def _find_all(self, session: Session) -> dict[str, Bundle]:
        listings = await asyncio.gather(*(self.adapter(route).list(session) for route in self.routes))
        found: dict[str, Bundle] = {}
        for route, skills in zip(self.routes, listings, strict=True):
            for skill in skills:
                if not is_skill_name(skill.name):
                    problem = f'the skills route "{route}" lists {skill.name!r}, which cannot name a folder'
                    raise SeamlineError("BAD_PLUGIN", f"{problem}. Check names with is_skill_name.")
                found.setdefault(skill.name, Bundle(skill, self.adapter(route), session))
        return found


def is_skill_name(name: str) -> bool:
    """Return whether `name` has 1 to 64 letters, digits, `_`, `-` and `.`, with no `-` or `.` at either end."""
    return bool(re.fullmatch(r"\w([\w.-]{0,62}\w)?", name)) and len(name.encode()) < 256


def _is_safe(path: str) -> bool:
    is_plain = not re.search(r"[\\\0-\x1f\x7f\ud800-\udfff]", path)
    return is_plain and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")) and not is_private(f"/{path}")
