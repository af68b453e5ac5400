"""The folders that hold skills: the project's, which are in the world, and the user's own, on this machine."""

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


class ProjectShelf:
    def __init__(self, fs: Fs, session: Session, path: str, repository: PurePosixPath) -> None:
        self.fs = fs
        self.session = session
        self.path = path
        self.repository = repository

    async def look(self, folder: str, path: str = ".") -> tuple[Place, FileInfo | None]:
        """All of the repository counts as the workspace."""
        path = str(PurePosixPath(folder, path))
        place, info = await asyncio.gather(self.fs.resolve(self.session, path), self.fs.stat(self.session, path))
        is_near = place.zone == "outside" and PurePosixPath(place.path).is_relative_to(self.repository)
        return place._replace(zone="workspace") if is_near else place, info

    async def read(self, path: str, size: int) -> bytes:
        return await self.fs.read(self.session, path, 0, size)

    def walk(self, folder: str, depth: int | None) -> AsyncGenerator[str, None]:
        return self.fs.walk(self.session, folder, depth)

    def entries(self, folder: str) -> AsyncGenerator[Any, None]:
        """Each path in it, with its state."""
        return self.fs.scan(self.session, folder, ["*"], 1)

    def from_workspace(self, folder: Place) -> str | None:
        is_inside = PurePosixPath(folder.path).is_relative_to(folder.workspace)
        return folder.shown if is_inside else None


class OwnShelf:
    def __init__(self, path: Path) -> None:
        self.path = str(path)
        self.home = Path(os.path.realpath(seamline_home()))
        self.disk = Disk(self.path, str(self.home))

    async def look(self, folder: str, path: str = ".") -> tuple[Place, FileInfo | None]:
        """The skill's folder and the shelf count as the workspace, though the rest of Seamline's home is private."""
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

    def walk(self, folder: str, depth: int | None) -> AsyncGenerator[str, None]:
        return self.disk.walk(folder, depth)

    def entries(self, folder: str) -> AsyncGenerator[Any, None]:
        return self.disk.scan(folder, bool, 1)

    def from_workspace(self, folder: Place) -> None:
        """The world may be another machine, where this path means nothing."""


Shelf = ProjectShelf | OwnShelf


async def project_shelves(fs: Fs, session: Session) -> list[ProjectShelf]:
    """Those of the workspace, then of each folder above it in the same repository. They may not exist."""
    workspace = PurePosixPath((await fs.resolve(session, ".")).path)
    folders = [workspace, *workspace.parents]
    marks = await asyncio.gather(*(fs.stat(session, str(folder / ".git")) for folder in folders))
    repository = next((folder for folder, mark in zip(folders, marks, strict=True) if mark), workspace)
    inside = [folder for folder in folders if folder.is_relative_to(repository)]
    return [ProjectShelf(fs, session, str(each / name), repository) for each in inside for name in PROJECT_FOLDERS]
