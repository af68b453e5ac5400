"""One language server, from its start to its end."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from seamline import __version__
from seamline.lsp import Document
from seamline.subprocess import Process
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import METHOD_NOT_FOUND, Connection, Ended, Refused
from seamline_plugins.lsp.stdio.project import Documents, Versions
from seamline_plugins.lsp.stdio.protocol import SYMBOL_KINDS, about, path_of, uri_of

_ASK_AGAIN = (-32801, -32802)  # The content was modified; the server cancelled.
_PAUSE_SECONDS = 0.1
_KINDS = {"symbolKind": {"valueSet": list(SYMBOL_KINDS)}}
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
        "symbol": _KINDS,
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "definition": {"linkSupport": True},
        "references": {},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True, **_KINDS},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
    },
}
_ACKNOWLEDGED = (
    "client/unregisterCapability",
    "window/showMessageRequest",
    "window/workDoneProgress/create",
    "workspace/diagnostic/refresh",
)
_TYPESCRIPT_COMMAND = "typescript.tsserverRequest"
_TYPESCRIPT_SEVERITIES = {"warning": 2, "message": 3, "suggestion": 4}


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
        if _TYPESCRIPT_COMMAND in (self.capabilities.get("executeCommandProvider") or {}).get("commands", ()):
            return await _typescript_diagnostics(self.ask, document.path)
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


class Published(NamedTuple):
    version: int | None
    items: Any


class Client:
    def __init__(self, config: ServerConfig, root: str) -> None:
        self.config = config
        self.root = root
        self.folders = [{"uri": uri_of(root), "name": root.rpartition("/")[2]}]
        self.registered: set[str] = set()  # Methods that the server has taken up since it started.
        self.work: dict[object, str] = {}  # The titles of what it is busy with, by token.
        self.published: dict[str, Published] = {}  # By path.
        self.gives_versions = False
        self.news = asyncio.Event()  # Set when any of the above changes.

    def introduction(self) -> dict[str, Any]:
        return {
            "processId": None,  # In another world our id means nothing, and a server that cannot find it exits.
            "clientInfo": {"name": "seamline", "version": __version__},
            "rootUri": uri_of(self.root),
            "rootPath": self.root,
            "workspaceFolders": self.folders,
            "initializationOptions": self.config.options,
            "capabilities": _CAPABILITIES,
        }

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.news.clear()
            await self.news.wait()

    def handle(self, method: str, params: Any) -> object:
        match method, params:
            case "workspace/configuration", {"items": list(items)}:
                return [self._setting(item.get("section")) for item in items]
            case "workspace/workspaceFolders", _:
                return self.folders
            case "workspace/applyEdit", _:
                return {"applied": False, "failureReason": "This client only reads."}
            case "client/registerCapability", {"registrations": list(registrations)}:
                self.registered.update(each["method"] for each in registrations)
            case "$/progress", {"token": token, "value": {"kind": "begin"} as value}:
                self.work[token] = str(value.get("title") or "work")
            case "$/progress", {"token": token, "value": {"kind": "end"}}:
                self.work.pop(token, None)
            case "textDocument/publishDiagnostics", {"uri": str(uri), "diagnostics": items}:
                self.published[path_of(uri)] = Published(params.get("version"), items)
                self.gives_versions |= params.get("version") is not None
            case _ if method not in _ACKNOWLEDGED:
                raise Refused(METHOD_NOT_FOUND, f"{method} is not supported")
        self.news.set()
        return None

    def _setting(self, section: str | None) -> object:
        value: Any = self.config.settings
        if section in value:
            return value[section]
        for key in section.split(".") if section else ():
            value = value.get(key) if isinstance(value, dict) else None
        return value


async def _typescript_diagnostics(ask: Callable[[str, object], Awaitable[Any]], path: str) -> list[dict[str, Any]]:
    """In the protocol's shape."""
    found = []
    for check in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
        params = {"command": _TYPESCRIPT_COMMAND, "arguments": [check, {"file": uri_of(path)}]}
        found += (await ask("workspace/executeCommand", params))["body"]
    return [
        {
            "range": {"start": {"line": each["start"]["line"] - 1}},
            "severity": _TYPESCRIPT_SEVERITIES.get(each["category"], 1),
            "message": each["text"],
            "code": each.get("code"),
        }
        for each in found
    ]
