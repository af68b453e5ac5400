"""Skills that are kept as folders with a SKILL.md: the project's, those that the profile names, and the home's."""

import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pydantic import Field

from seamline import Context, Finding, PluginConfig, hookimpl, seamline_home
from seamline._util import logger
from seamline.sessions import Session
from seamline.skills import Skill, SkillFile
from seamline.text import counted, inert, one_line
from seamline_plugins.skills.folders.discovery import Folder, Survey, take_stock
from seamline_plugins.skills.folders.sources import OwnShelf, project_shelves

inject = ["skills", "fs"]


class Config(PluginConfig):
    folders: list[Path] = Field([], description="More folders that hold skills, on this machine.")


class Folders:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        self.own = [*config.folders, seamline_home() / "skills"]
        self.reported: set[Finding] = set()

    async def list(self, session: Session) -> Sequence[Skill]:
        skills, findings = await self._survey(session)
        for finding in findings:
            if finding.status == "problem" and finding not in self.reported:
                self.reported.add(finding)
                logger.warning("%s %s", inert(finding.text), finding.fix)
        self._listed(session).update(skills)
        return [*skills]

    async def paths(self, session: Session, skill: Skill) -> Sequence[str]:
        return await self._listed(session)[skill].paths()

    async def read(self, session: Session, skill: Skill, path: str) -> SkillFile:
        return await self._listed(session)[skill].read(path)

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        skills, findings = await self._survey(session)
        names = one_line(", ".join(sorted(skill.name for skill in skills)))
        count = counted(len(skills), "skill")
        yield Finding("ok", f"{count}: {names}" if names else count)
        for finding in findings:
            yield finding

    async def _survey(self, session: Session) -> Survey:
        found = await take_stock(session, [*await project_shelves(self.ctx.fs, session), *map(OwnShelf, self.own)])
        for folder in self.config.folders:
            if not os.path.isdir(folder):
                fix = f"Make it, or take it out of {self.ctx.id}.folders."
                found.findings.append(Finding("problem", f"there is no folder {folder}.", fix))
        return found

    def _listed(self, session: Session) -> dict[Skill, Folder]:
        return session.memo(self, dict)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    folders = Folders(ctx, config)
    ctx.skills.register(["folders"], folders)
    ctx.doctor(folders.examine)
