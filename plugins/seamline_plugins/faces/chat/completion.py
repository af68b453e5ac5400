"""Completes /commands, and @files through the `fs` seam, so in whichever world the agent works."""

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

MOST_PATHS = 20_000
MOST_OFFERED = 50
PATIENCE_SECONDS = 2
FRESH_SECONDS = 5

_COMMAND = re.compile(r"/([a-z0-9-]*)")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')


class _Tree(NamedTuple):
    session: Session
    walked_at: float
    paths: list[str]


class Completions(Completer):
    def __init__(self, fs: Fs, session: Callable[[], Session], commands: Callable[[], Mapping[str, str]]) -> None:
        self._fs, self._session, self._commands = fs, session, commands
        self._tree: _Tree | None = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        if typed := _COMMAND.fullmatch(document.text):
            for name, description in self._commands().items():
                if name.startswith(typed[1]):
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
        """What the typed folder holds comes first. That much is found even where the tree is too large to search."""
        folder, wanted = typed[: typed.rfind("/") + 1], typed.lower()
        beside = [folder + name for name in await self._walk(folder or ".", depth=1)]
        found = [path for path in beside if path.lower().startswith(wanted)]
        found.sort(key=lambda path: path[len(folder) :].startswith("."))
        if typed and not typed.startswith(("/", "~", "../")):
            fitting = (path for path in await self._whole_tree() if wanted in path.lower())
            found += heapq.nsmallest(MOST_OFFERED, fitting, key=lambda path: _distance(wanted, path))
        return [path for path in dict.fromkeys(found) if path != folder][:MOST_OFFERED]

    async def _whole_tree(self) -> list[str]:
        session, tree = self._session(), self._tree
        if not (tree and tree.session is session and time.monotonic() - tree.walked_at < FRESH_SECONDS):
            paths = await self._walk(".", depth=None)
            self._tree = tree = _Tree(session, time.monotonic(), paths)
        return tree.paths

    async def _walk(self, folder: str, depth: int | None) -> list[str]:
        """As many as there is time and room for."""
        session, paths = self._session(), []
        with suppress(OSError, ValueError, SeamlineError):
            root = await self._fs.resolve(session, folder)
            async with asyncio.timeout(PATIENCE_SECONDS), aclosing(self._fs.walk(session, root.path, depth)) as walk:
                async for path in walk:
                    paths.append(path)
                    if len(paths) == MOST_PATHS:
                        break
        return [path for path in paths if path.isprintable()]


def _distance(wanted: str, path: str) -> tuple[bool, bool, int]:
    name = posixpath.basename(path.rstrip("/")).lower()
    return not name.startswith(wanted), wanted not in name, len(path)


def _as_mention(path: str) -> str:
    """That of a folder is left open, to go on with."""
    quote = '"' if " " in path else ""
    return f"@{quote}{path}" if path.endswith("/") else f"@{quote}{path}{quote} "
