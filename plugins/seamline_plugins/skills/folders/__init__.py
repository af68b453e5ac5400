"""Provides skills from folders with a SKILL.md: in the project, in folders that the profile names, and in the home."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from pydantic import Field

from seamline import Context, Finding, PluginConfig, Power, hookimpl, seamline_home
from seamline._util import logger
from seamline.powers import escape_path
from seamline.sessions import Session
from seamline.skills import Skill, SkillFile
from seamline.text import counted, inert, one_line
from seamline_plugins.skills.folders.discovery import Discovered, SkillFolder, discover
from seamline_plugins.skills.folders.sources import UserSource, project_sources

inject = ["skills", "fs"]


class Config(PluginConfig):
    folders: list[Path] = Field([], description="More folders that hold skills, on this machine.")


class FolderProvider:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        self.user_folders = [*config.folders, seamline_home() / "skills"]
        self.reported: set[Finding] = set()

    async def list(self, session: Session) -> Sequence[Skill]:
        skills, findings = await self._discover(session)
        for finding in findings:
            if finding.status == "problem" and finding not in self.reported:
                self.reported.add(finding)
                logger.warning("%s %s", inert(finding.text), finding.fix)
        self._folders_by_skill(session).update(skills)
        return [*skills]

    async def paths(self, session: Session, skill: Skill) -> Sequence[str]:
        return await self._folders_by_skill(session)[skill].paths()

    async def read(self, session: Session, skill: Skill, path: str) -> SkillFile:
        return await self._folders_by_skill(session)[skill].read(path)

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        skills, findings = await self._discover(session)
        names = one_line(", ".join(sorted(skill.name for skill in skills)))
        count = counted(len(skills), "skill")
        yield Finding("ok", f"{count}: {names}" if names else count)
        for finding in findings:
            yield finding

    def powers(self) -> Iterator[Power]:
        for index, folder in enumerate(self.user_folders):
            setting = ("folders", index) if folder in self.config.folders else ()
            yield Power("read", escape_path(folder), setting=setting)

    async def _discover(self, session: Session) -> Discovered:
        sources = await project_sources(self.ctx.fs, session)
        skills, findings = await discover(session, [*sources, *map(UserSource, self.user_folders)])
        for folder in self.config.folders:
            if not os.path.isdir(folder):
                fix = f"Create it, or remove it from {self.ctx.id}.folders."
                findings.append(Finding("problem", f"there is no folder {folder}.", fix))
        return skills, findings

    def _folders_by_skill(self, session: Session) -> dict[Skill, SkillFolder]:
        return session.memo(self, dict)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    folders = FolderProvider(ctx, config)
    ctx.skills.register(["folders"], folders)
    ctx.doctor(folders.doctor)
    ctx.declare_powers(folders.powers)
