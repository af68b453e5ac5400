"""Temporary files that exist in a world for the length of a task."""

import asyncio
import posixpath
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from seamline.fs import FileSystem
from seamline.sessions import Session


@dataclass
class _SharedPaths:
    """Counts the tasks that use each path. Concurrent tasks share the files, and the last task removes them."""

    users: Counter[str] = field(default_factory=Counter)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_SHARED = WeakKeyDictionary[FileSystem, _SharedPaths]()


class Staging:
    """The temporary files of one task. Writes bypass `fs/write` middleware, because undo has nothing to restore."""

    def __init__(self, files: FileSystem, session: Session) -> None:
        self._files, self._session = files, session
        self._shared = _SHARED.setdefault(files, _SharedPaths())
        self._paths: list[tuple[str, bytes | None]] = []  # A folder has content None, and precedes its files.

    async def put(self, folder: str, contents: Mapping[str, bytes]) -> bool:
        """Create `folder` with these files. If the folder exists and no task created it, only return False."""
        async with self._shared.lock:
            if not await self._track_folder(folder):
                return False
            for name, content in contents.items():
                await self._track_folder(posixpath.dirname(path := posixpath.join(folder, name)))
                self._track(path, content)
                if not await self._files.stat(self._session, path):
                    await self._files.write(self._session, path, content)
        return True

    async def aclose(self) -> None:
        """Remove the files, but keep any file that was changed and any folder that has new content."""
        async with self._shared.lock:
            for path, content in reversed(self._paths):
                self._shared.users[path] -= 1
                if not self._shared.users[path]:
                    del self._shared.users[path]
                    with suppress(OSError):
                        if await self._is_unchanged(path, content):
                            await self._files.remove(self._session, path)

    async def _is_unchanged(self, path: str, content: bytes | None) -> bool:
        if (await self._files.resolve(self._session, path)).path != path:  # A link has replaced the file.
            return False
        if content is None:
            found = await self._files.stat(self._session, path)
            return found is not None and found.kind == "folder"
        return content == await self._files.read(self._session, path, 0, len(content) + 1)

    async def _track_folder(self, folder: str) -> bool:
        if folder not in self._shared.users and await self._files.stat(self._session, folder):
            return False
        await self._track_folder(posixpath.dirname(folder))
        self._track(folder, None)
        return True

    def _track(self, path: str, content: bytes | None) -> None:
        self._shared.users[path] += 1
        self._paths.append((path, content))
