"""Completes /commands and @files. Paths come from the `fs` seam, so they are in the agent's world."""

import asyncio
import heapq
import posixpath
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from seamline import SeamlineError
from seamline.fs import Fs
from seamline.sessions import Session

MAX_PATHS = 20_000
MAX_COMPLETIONS = 50
WALK_SECONDS = 2
CACHE_SECONDS = 5

_COMMAND = re.compile(r"/([\w:-]*)")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')


class _PathCache(NamedTuple):
    session: Session
    walked_at: float
    paths: list[str]


class Completions(Completer):
    def __init__(self, fs: Fs, session: Callable[[], Session], commands: Callable[[], Mapping[str, str]]) -> None:
        self._fs, self._session, self._commands = fs, session, commands
        self._cache: _PathCache | None = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        if typed := _COMMAND.fullmatch(document.text):
            for name, description in self._commands().items():
                if name.startswith(typed[1]) or name.partition(":")[2].startswith(typed[1]):
                    yield Completion(f"/{name} ", -len(typed[0]), f"/{name}", description)

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        for completion in self.get_completions(document, complete_event):
            yield completion
        if mention := _MENTION.search(document.text_before_cursor[-1000:]):
            for path in await self._paths(mention[1] or mention[2] or ""):
                yield Completion(_as_mention(path), -len(mention[0]), path)

    async def _paths(self, typed: str) -> list[str]:
        """Return matching paths, the typed folder's entries first. Those are found even in a huge workspace."""
        folder, wanted = typed[: typed.rfind("/") + 1], typed.lower()
        in_folder = [folder + name for name in await self._walk(folder or ".", depth=1)]
        found = [path for path in in_folder if path.lower().startswith(wanted)]
        found.sort(key=lambda path: path[len(folder) :].startswith("."))
        if typed and not typed.startswith(("/", "~", "../")):
            matching = (path for path in await self._all_paths() if wanted in path.lower())
            found += heapq.nsmallest(MAX_COMPLETIONS, matching, key=lambda path: _rank(wanted, path))
        return [path for path in dict.fromkeys(found) if path != folder][:MAX_COMPLETIONS]

    async def _all_paths(self) -> list[str]:
        session, cache = self._session(), self._cache
        if not (cache and cache.session is session and time.monotonic() - cache.walked_at < CACHE_SECONDS):
            paths = await self._walk(".", depth=None)
            self._cache = cache = _PathCache(session, time.monotonic(), paths)
        return cache.paths

    async def _walk(self, folder: str, depth: int | None) -> list[str]:
        """List paths under `folder`, until the time limit or `MAX_PATHS` is reached."""
        session, paths = self._session(), []
        with suppress(OSError, ValueError, SeamlineError):
            root = await self._fs.resolve(session, folder)
            async with asyncio.timeout(WALK_SECONDS), aclosing(self._fs.walk(session, root.path, depth)) as walk:
                async for path in walk:
                    paths.append(path)
                    if len(paths) == MAX_PATHS:
                        break
        return [path for path in paths if path.isprintable()]


def _rank(wanted: str, path: str) -> tuple[bool, bool, int]:
    name = posixpath.basename(path.rstrip("/")).lower()
    return not name.startswith(wanted), wanted not in name, len(path)


def _as_mention(path: str) -> str:
    """Return the text to insert. A folder gets no closing quote or space, so that typing can continue."""
    quote = '"' if " " in path else ""
    return f"@{quote}{path}" if path.endswith("/") else f"@{quote}{path}{quote} "
