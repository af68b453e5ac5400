"""Keeps a server's picture of the files true."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from seamline.lsp import Document
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import Connection
from seamline_plugins.lsp.stdio.project import Versions, changes_between
from seamline_plugins.lsp.stdio.shapes import about, uri_of

MAX_OPEN = 20  # Servers check every open file again after each change.


class Opened(NamedTuple):
    document: Document
    number: int  # The protocol's version. None is used twice, so a late message cannot pass for a new one.


class Documents:
    def __init__(self, connection: Connection, config: ServerConfig, versions: Versions) -> None:
        self.connection = connection
        self.config = config
        self.versions = versions
        self.opened: dict[str, Opened] = {}  # The last is the one last asked about.
        self._numbers = itertools.count(1)

    def sync(self, versions: Versions, fresh: Sequence[Document]) -> None:
        """Tells what has changed, and leaves `fresh` open. Any other open file that is out of date is closed."""
        changes, self.versions = changes_between(self.versions, versions), versions
        if changes:
            events = [{"uri": uri_of(path), "type": int(change)} for path, change in changes.items()]
            self.connection.notify("workspace/didChangeWatchedFiles", {"changes": events})
        for document in fresh:  # First, because some servers drop a project with its last open file.
            self.show(document)
        for path, (other, _) in list(self.opened.items()):
            if other not in fresh and (other.version != versions.get(path) or len(self.opened) > MAX_OPEN):
                self.close(other)

    def show(self, document: Document) -> None:
        before = self.opened.pop(document.path, None)
        if before and before.document.text == document.text:
            self.opened[document.path] = before._replace(document=document)
            return
        self.opened[document.path] = now = Opened(document, next(self._numbers))
        name = {"uri": uri_of(document.path), "version": now.number}
        if before:
            content = [{"text": document.text}]
            self.connection.notify("textDocument/didChange", {"textDocument": name, "contentChanges": content})
            self.connection.notify("textDocument/didSave", about(document))
        else:
            item = name | {"languageId": self.config.language_of(document.path), "text": document.text}
            self.connection.notify("textDocument/didOpen", {"textDocument": item})

    def close(self, document: Document) -> None:
        del self.opened[document.path]
        self.connection.notify("textDocument/didClose", about(document))
