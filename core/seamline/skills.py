"""The `skills` seam: instructions, and the files that go with them, which are loaded only when a task needs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from seamline.errors import SeamlineError, suggest
from seamline.kernel.registry import Seam
from seamline.sessions import Session

__all__ = ["Library", "Skill", "SkillFile", "Skills"]


@dataclass(frozen=True)
class Skill:
    """What the prompt says of a skill."""

    name: str  # It can name a folder.
    description: str
    origin: str = ""  # Where it is kept, for messages.


@dataclass(frozen=True)
class SkillFile:
    """One file of a skill. The instructions are in `SKILL.md`."""

    content: bytes
    is_executable: bool = False


class Library(Protocol):
    async def list(self, session: Session) -> Sequence[Skill]:
        """One that is broken is left out, with a warning."""

    async def files(self, session: Session, skill: Skill) -> Mapping[str, SkillFile]:
        """By their paths in the skill's folder."""


class Skills(Seam[Library]):
    requires = ("list", "files")
    routed = True
    may_be_empty = True

    async def list(self, session: Session) -> Sequence[Skill]:
        """Of all routes, by name. Of two with one name, that of the earlier row counts."""
        found = await self._found(session)
        return [found[name][1] for name in sorted(found)]

    async def files(self, session: Session, name: str) -> Mapping[str, SkillFile]:
        """A name that is not there is a `SeamlineError` with the code `NO_SKILL`."""
        if name not in (found := await self._found(session)):
            raise SeamlineError("NO_SKILL", f'there is no skill "{name}". {suggest(name, found)}')
        library, skill = found[name]
        return await library.files(session, skill)

    async def _found(self, session: Session) -> dict[str, tuple[Library, Skill]]:
        libraries = map(self.adapter, reversed(self.routes))
        return {skill.name: (library, skill) for library in libraries for skill in await library.list(session)}
