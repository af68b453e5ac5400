"""Files that are put in a world for the length of a task."""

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
class _Ledger:
    """Tasks that run side by side in one folder share what was put there, and the last to end removes it."""

    users: Counter[str] = field(default_factory=Counter)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_LEDGERS = WeakKeyDictionary[FileSystem, _Ledger]()


class Staging:
    """It writes beneath `fs/write` middleware, since an undo has nothing to take back here."""

    def __init__(self, files: FileSystem, session: Session) -> None:
        self._files, self._session = files, session
        self._ledger = _LEDGERS.setdefault(files, _Ledger())
        self._held: list[tuple[str, bytes | None]] = []  # A folder has no content, and comes before what it holds.

    async def put(self, folder: str, contents: Mapping[str, bytes]) -> bool:
        """Make `folder`, with these files in it. False, with nothing written, if it is someone else's."""
        async with self._ledger.lock:
            if not await self._hold_folder(folder):
                return False
            for name, content in contents.items():
                await self._hold_folder(posixpath.dirname(path := posixpath.join(folder, name)))
                self._hold(path, content)
                if not await self._files.stat(self._session, path):
                    await self._files.write(self._session, path, content)
        return True

    async def aclose(self) -> None:
        """A file that was changed meanwhile stays, and so does a folder that was added to."""
        async with self._ledger.lock:
            for path, content in reversed(self._held):
                self._ledger.users[path] -= 1
                if not self._ledger.users[path]:
                    del self._ledger.users[path]
                    with suppress(OSError):
                        if await self._is_as_it_was_put(path, content):
                            await self._files.remove(self._session, path)

    async def _is_as_it_was_put(self, path: str, content: bytes | None) -> bool:
        if (await self._files.resolve(self._session, path)).path != path:  # A link has taken its place.
            return False
        if content is None:
            found = await self._files.stat(self._session, path)
            return found is not None and found.kind == "folder"
        return content == await self._files.read(self._session, path, 0, len(content) + 1)

    async def _hold_folder(self, folder: str) -> bool:
        if folder not in self._ledger.users and await self._files.stat(self._session, folder):
            return False
        await self._hold_folder(posixpath.dirname(folder))
        self._hold(folder, None)
        return True

    def _hold(self, path: str, content: bytes | None) -> None:
        self._ledger.users[path] += 1
        self._held.append((path, content))
