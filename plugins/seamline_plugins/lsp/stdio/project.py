"""Finds the files that have changed, and tells the server. It polls, since no world reports changes."""

import asyncio
import itertools
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import aclosing, suppress
from enum import IntEnum
from typing import NamedTuple

from seamline import SeamlineError
from seamline.fs import Fs, glob_matcher
from seamline.lsp import Document, read_document
from seamline.sessions import Session
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import Connection
from seamline_plugins.lsp.stdio.protocol import document_params, path_to_uri

MAX_FILES = 100_000
MAX_OPEN = 20  # Servers check every open file again after each change.
_CALLS_AT_ONCE = 128

Versions = dict[str, str]  # The version of each file, by path.


class Change(IntEnum):
    """A kind of change, with the protocol's number."""

    CREATED = 1
    CHANGED = 2
    DELETED = 3


class Project:
    """The files that matter to one server."""

    def __init__(self, fs: Fs, session: Session, config: ServerConfig, root: str) -> None:
        self.fs = fs
        self.session = session
        self.config = config
        self.root = root
        self._matches_restart_glob = glob_matcher(*config.restart_on)

    def is_restart_file(self, path: str) -> bool:
        return self._matches_restart_glob(path.removeprefix(posixpath.join(self.root, "")))

    async def current_versions(self, extra_paths: Iterable[str]) -> Versions:
        """Return the version of each file that exists. `extra_paths` may be ignored by git, or outside the root."""
        listings = await asyncio.gather(self._walk("", None), *map(self._find_restart_files, self.config.restart_on))
        paths = set(extra_paths).union(*listings)
        versions: Versions = {}
        queue = iter(paths)

        async def stat_queued() -> None:
            for path in queue:
                with suppress(OSError):  # Such as a loop of links. The server cannot read it either.
                    if info := await self.fs.stat(self.session, path):
                        versions[path] = info.version

        await asyncio.gather(*(stat_queued() for _ in range(min(len(paths), _CALLS_AT_ONCE))))
        return versions

    async def read(self, paths: Iterable[str]) -> list[Document]:
        """Return the files that can be read without approval. The server may read the others itself."""
        return [document for document in await asyncio.gather(*map(self._read, paths)) if document]

    async def _read(self, path: str) -> Document | None:
        with suppress(OSError, SeamlineError):
            place = await self.fs.resolve(self.session, path)
            if place.path == path and await self.session.allows(place.permit("read")):
                return await read_document(self.fs, self.session, place)
        return None

    async def _find_restart_files(self, glob: str) -> list[str]:
        """Return the paths that a `restart_on` glob may match. They may be ignored by git, as packages often are."""
        fixed, *wildcard = re.split(r"[*?\[{]", glob, maxsplit=1)
        if not wildcard:
            return [posixpath.join(self.root, glob)]
        if folder := posixpath.dirname(fixed):
            with suppress(OSError):
                return await self._walk(folder, None if "**" in glob else glob.count("/") - folder.count("/"))
        return []

    async def _walk(self, folder: str, depth: int | None) -> list[str]:
        top, paths = posixpath.normpath(posixpath.join(self.root, folder)), []
        async with aclosing(self.fs.walk(self.session, top, depth)) as names:
            async for name in names:
                path = posixpath.join(top, name.removesuffix("/"))
                if self.is_restart_file(path) or (not folder and self.config.language_of(name)):
                    paths.append(path)
                if len(paths) > MAX_FILES:
                    fix = 'Give the server a smaller "root", or have git ignore some.'
                    raise SeamlineError("UNSUPPORTED", f"{top} has over {MAX_FILES:,} files of this language. {fix}")
        return paths


def changes_between(old: Versions, new: Versions) -> dict[str, Change]:
    changed = {path: Change.CHANGED if path in old else Change.CREATED for path in new if new[path] != old.get(path)}
    deleted = dict.fromkeys(old.keys() - new.keys(), Change.DELETED)
    return dict(sorted((changed | deleted).items()))


class OpenDocument(NamedTuple):
    document: Document
    number: int  # The protocol's version. Numbers are never reused, so a late message is recognised.


class OpenDocuments:
    """Keeps a server's view of the files up to date."""

    def __init__(self, connection: Connection, config: ServerConfig, versions: Versions) -> None:
        self.connection = connection
        self.config = config
        self.versions = versions
        self.opened: dict[str, OpenDocument] = {}  # The most recently used is last.
        self._numbers = itertools.count(1)

    def sync(self, versions: Versions, to_open: Sequence[Document]) -> None:
        """Notify the server of changes, open the documents in `to_open`, and close other outdated documents."""
        changes, self.versions = changes_between(self.versions, versions), versions
        if changes:
            events = [{"uri": path_to_uri(path), "type": int(change)} for path, change in changes.items()]
            self.connection.notify("workspace/didChangeWatchedFiles", {"changes": events})
        for document in to_open:  # Open first, because some servers drop a project with its last open file.
            self.open(document)
        for path, (other, _) in list(self.opened.items()):
            if other not in to_open and (other.version != versions.get(path) or len(self.opened) > MAX_OPEN):
                self.close(other)

    def open(self, document: Document) -> None:
        before = self.opened.pop(document.path, None)
        if before and before.document.text == document.text:
            self.opened[document.path] = before._replace(document=document)
            return
        self.opened[document.path] = now = OpenDocument(document, next(self._numbers))
        name = {"uri": path_to_uri(document.path), "version": now.number}
        if before:
            content = [{"text": document.text}]
            self.connection.notify("textDocument/didChange", {"textDocument": name, "contentChanges": content})
            self.connection.notify("textDocument/didSave", document_params(document))
        else:
            item = name | {"languageId": self.config.language_of(document.path), "text": document.text}
            self.connection.notify("textDocument/didOpen", {"textDocument": item})

    def close(self, document: Document) -> None:
        del self.opened[document.path]
        self.connection.notify("textDocument/didClose", document_params(document))
