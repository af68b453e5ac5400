"""The editor's side of the talk: what we tell a server that we can do, and what we make of what it says unasked."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from seamline import __version__
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import METHOD_NOT_FOUND, Refused
from seamline_plugins.lsp.stdio.shapes import SYMBOL_KINDS, path_of, uri_of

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
