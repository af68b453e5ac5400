"""One language server, from its start to its end."""

import asyncio
from contextlib import suppress
from typing import Any

from seamline.lsp import Document
from seamline.subprocess import Process
from seamline_plugins.lsp.stdio import typescript
from seamline_plugins.lsp.stdio.client import Client
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import Connection, Ended, Refused
from seamline_plugins.lsp.stdio.documents import Documents
from seamline_plugins.lsp.stdio.project import Versions
from seamline_plugins.lsp.stdio.shapes import about

_ASK_AGAIN = (-32801, -32802)  # The content was modified; the server cancelled.
_PAUSE_SECONDS = 0.1


class Server:
    """It takes one question at a time, and has no time limits of its own."""

    def __init__(self, process: Process, config: ServerConfig, root: str, versions: Versions) -> None:
        self.config = config
        self.client = Client(config, root)
        self.connection = Connection(process, self.client.handle)
        self.connection.reading.add_done_callback(lambda _: self.client.news.set())
        self.documents = Documents(self.connection, config, versions)
        self.capabilities: dict[str, Any] = {}
        self._is_warm = False

    @property
    def follows_changes(self) -> bool:
        """Whether it reads a file again when told of a change. Others find that out late, or never."""
        return "workspace/didChangeWatchedFiles" in self.client.registered

    async def initialize(self) -> None:
        match await self.connection.request("initialize", self.client.introduction()):
            case {"capabilities": dict(capabilities)}:
                self.capabilities = capabilities
        self.connection.notify("initialized", {})
        if self.config.settings:
            self.connection.notify("workspace/didChangeConfiguration", {"settings": self.config.settings})

    async def ask(self, method: str, params: object, *, needs_index: bool = False) -> Any:
        """While a server loads or indexes, it answers with nothing, or with what it has found so far."""
        while True:
            was_ready = self._is_warm and not self.client.work
            try:
                result = await self.connection.request(method, params)
            except Refused as refusal:
                if refusal.code not in _ASK_AGAIN:
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if (was_ready and not self.client.work) or (result and not needs_index):
                return result
            if not self._is_warm:  # One that has just started may not have said yet that it is busy.
                await asyncio.sleep(self.config.settle)
                self._is_warm = True
            await self._until_idle()

    async def diagnostics(self, document: Document) -> Any:
        pull = "textDocument/diagnostic"
        if self.capabilities.get("diagnosticProvider") not in (None, False) or pull in self.client.registered:
            return (await self.ask(pull, about(document), needs_index=True))["items"]
        if typescript.COMMAND in (self.capabilities.get("executeCommandProvider") or {}).get("commands", ()):
            return await typescript.diagnostics(self.ask, document.path)
        return await self._pushed(document)

    async def _pushed(self, document: Document) -> Any:
        """Nothing marks a push as the last, nor says which state of the other files it holds for.

        So the file is opened afresh, which every server answers, and the answer must then stand for a while.
        """
        path = document.path
        self.documents.close(document)
        with suppress(Refused):  # Once this is answered, the empty push that follows a closing is behind us.
            await self.connection.request("$/seamline/ping", {})
        self.client.published.pop(path, None)
        self.documents.show(document)
        while True:
            await self.client.until(lambda: self.connection.ended or self._is_current(path))
            await self._until_idle()
            items = self.client.published[path].items
            await asyncio.sleep(self.config.settle)
            has_stood = self._is_current(path) and self.client.published[path].items == items
            if has_stood and not (self.client.work or self.connection.ended):
                return items

    def _is_current(self, path: str) -> bool:
        expected = self.documents.opened[path].number if self.client.gives_versions else None
        return path in self.client.published and self.client.published[path].version == expected

    async def _until_idle(self) -> None:
        await self.client.until(lambda: self.connection.ended or not self.client.work)
        if self.connection.ended:
            raise Ended(self.connection.ended)
