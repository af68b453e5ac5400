"""The `skills` seam: instructions, and the files that go with them, which are loaded only when a task needs them."""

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
_READ_AT_ONCE = 16


@dataclass(frozen=True)
class Skill:
    """What is known of a skill before it is loaded."""

    name: str  # It passes `is_skill_name`, so it can name a folder.
    description: str
    origin: str = ""  # Where it is kept, for messages.
    _: KW_ONLY
    folder: str | None = None  # Its path from the workspace, if it is in there.
    is_manual: bool = False  # It is used only when the user asks for it.


@dataclass(frozen=True)
class SkillFile:
    """One file of a skill. The instructions are in `SKILL.md`."""

    content: bytes
    is_executable: bool = False


class Library(Protocol):
    """A skill that it is given is one that it has listed in that session. Failures are `SeamlineError`."""

    async def list(self, session: Session) -> Sequence[Skill]:
        """As they are now. One that is broken is left out, with one warning. It is called for each turn."""

    async def paths(self, session: Session, skill: Skill) -> Sequence[str]:
        """Of its files, from its folder. The seam drops those that are private or unsafe, such as `.env` and `../x`."""

    async def read(self, session: Session, skill: Skill, path: str) -> SkillFile:
        """`SKILL.md`, or another of its paths."""


@dataclass(frozen=True)
class Bundle:
    """A skill, and the way to its files."""

    skill: Skill
    _library: Library
    _session: Session

    async def paths(self) -> list[str]:
        """Sorted. Each is safe to write beneath a folder."""
        return sorted(filter(_is_safe, await self._library.paths(self._session, self.skill)))

    async def read(self, path: str = INSTRUCTIONS) -> SkillFile:
        """A path that is not among `paths` is a `SeamlineError` with the code `NO_SKILL`."""
        if path != INSTRUCTIONS and path not in (paths := await self.paths()):
            raise SeamlineError("NO_SKILL", f'"{self.skill.name}" has no file "{path}". {suggest(path, paths)}')
        return await self._library.read(self._session, self.skill, path)

    async def files(self) -> dict[str, SkillFile]:
        """More than 64 MiB in all is a `SeamlineError` with the code `BAD_SKILL`."""
        paths = await self.paths()
        files: list[SkillFile] = []
        while batch := paths[len(files) : len(files) + _READ_AT_ONCE]:
            files += await asyncio.gather(*(self._library.read(self._session, self.skill, path) for path in batch))
            if sum(len(file.content) for file in files) > MAX_BYTES:
                problem = f'the files of the skill "{self.skill.name}" take over {MAX_BYTES >> 20} MiB'
                raise SeamlineError("BAD_SKILL", f"{problem}. Move the largest out of it.")
        return dict(zip(paths, files, strict=True))


class Skills(Seam[Library]):
    requires = ("list", "paths", "read")
    routed = True
    may_be_empty = True

    async def list(self, session: Session) -> Sequence[Skill]:
        """Of all routes, by name. Of two with one name, that of the earlier row counts."""
        found = await self._found(session)
        return [found[name].skill for name in sorted(found)]

    async def find(self, session: Session, name: str) -> Bundle:
        """A name that is not there is a `SeamlineError` with the code `NO_SKILL`."""
        if name not in (found := await self._found(session)):
            advice = suggest(name, found) if self.routes else "This profile looks for none. Add --patch skills."
            raise SeamlineError("NO_SKILL", f'there is no skill "{name}". {advice}')
        return found[name]

    async def files(self, session: Session, name: str) -> Mapping[str, SkillFile]:
        """All of them, by their paths in the skill's folder."""
        return await (await self.find(session, name)).files()

    async def _found(self, session: Session) -> dict[str, Bundle]:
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
    """Up to 64 letters, digits, `_`, `-` and `.`, of which the last two come neither first nor last."""
    return bool(re.fullmatch(r"\w([\w.-]{0,62}\w)?", name)) and len(name.encode()) < 256


def _is_safe(path: str) -> bool:
    is_plain = not re.search(r"[\\\0-\x1f\x7f\ud800-\udfff]", path)
    return is_plain and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")) and not is_private(f"/{path}")
