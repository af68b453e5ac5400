"""The folders that hold skills. The project's folders are in the world, and the user's are on this machine."""

import asyncio
import os
from collections.abc import AsyncGenerator
from pathlib import Path, PurePosixPath
from typing import Any

from seamline import seamline_home
from seamline.fs import FileInfo, Fs, Place
from seamline.machine import Disk
from seamline.sessions import Session

PROJECT_FOLDERS = (".agents/skills", ".claude/skills")


class ProjectSource:
    def __init__(self, fs: Fs, session: Session, path: str, repository: PurePosixPath) -> None:
        self.fs = fs
        self.session = session
        self.path = path
        self.repository = repository

    async def stat(self, folder: str, path: str = ".") -> tuple[Place, FileInfo | None]:
        """Resolve and stat a path. The entire repository counts as the workspace."""
        path = str(PurePosixPath(folder, path))
        place, info = await asyncio.gather(self.fs.resolve(self.session, path), self.fs.stat(self.session, path))
        is_in_repository = place.zone == "outside" and PurePosixPath(place.path).is_relative_to(self.repository)
        return place._replace(zone="workspace") if is_in_repository else place, info

    async def read(self, path: str, size: int) -> bytes:
        return await self.fs.read(self.session, path, 0, size)

    def walk(self, folder: str) -> AsyncGenerator[str, None]:
        return self.fs.walk(self.session, folder, None)

    def entries(self, folder: str) -> AsyncGenerator[Any, None]:
        """Yield the path and state of each entry of `folder`."""
        return self.fs.scan(self.session, folder, ["*"], 1)

    def workspace_path(self, folder: Place) -> str | None:
        is_inside = PurePosixPath(folder.path).is_relative_to(folder.workspace)
        return folder.shown if is_inside else None


class UserSource:
    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self.home = Path(os.path.realpath(seamline_home()))
        self.disk = Disk(self.path, str(self.home))

    async def stat(self, folder: str, path: str = ".") -> tuple[Place, FileInfo | None]:
        """Resolve and stat a path. The skill's folder and this source count as workspace, even in Seamline's home."""
        place = Place(*self.disk.resolve(os.path.join(folder, path)))
        for top in (folder, place.workspace):
            if Path(place.path).is_relative_to(top):
                if not self.home.is_relative_to(top):
                    place = place._replace(zone="workspace", workspace=top)
                break
        found = self.disk.stat(place.path)
        return place, FileInfo(*found) if found else None

    async def read(self, path: str, size: int) -> bytes:
        return await self.disk.read(path, 0, size)

    def walk(self, folder: str) -> AsyncGenerator[str, None]:
        return self.disk.walk(folder, None)

    def entries(self, folder: str) -> AsyncGenerator[Any, None]:
        return self.disk.scan(folder, bool, 1)

    def workspace_path(self, folder: Place) -> None:
        """Return None. The world may be another machine, where the folder's path means nothing."""


SkillSource = ProjectSource | UserSource


async def project_sources(fs: Fs, session: Session) -> list[ProjectSource]:
    """Return the skill folders of the workspace, then of its parents in the repository. They may not exist."""
    workspace = PurePosixPath((await fs.resolve(session, ".")).path)
    folders = [workspace, *workspace.parents]
    gits = await asyncio.gather(*(fs.stat(session, str(folder / ".git")) for folder in folders))
    repository = next((folder for folder, git in zip(folders, gits, strict=True) if git), workspace)
    inside = [folder for folder in folders if folder.is_relative_to(repository)]
    return [ProjectSource(fs, session, str(each / name), repository) for each in inside for name in PROJECT_FOLDERS]
