"""One running language server, and the client's side of the protocol."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from seamline import __version__
from seamline._util import Json
from seamline.lsp import Document
from seamline.subprocess import Process
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import METHOD_NOT_FOUND, Connection, ConnectionEnded, ResponseError
from seamline_plugins.lsp.stdio.project import OpenDocuments, Versions
from seamline_plugins.lsp.stdio.protocol import SYMBOL_KINDS, document_params, path_to_uri, uri_to_path

_RETRY_CODES = (-32801, -32802)  # The content was modified; the server cancelled.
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
    """A running server. It takes one request at a time, and the caller sets the time limits."""

    def __init__(self, process: Process, config: ServerConfig, root: str, versions: Versions) -> None:
        self.config = config
        self.root = root
        self.client = Client(config, root)
        self.connection = Connection(process, self.client.handle)
        self.connection.reader.add_done_callback(lambda _: self.client.changed.set())
        self.documents = OpenDocuments(self.connection, config, versions)
        self.capabilities: Json = {}
        self._has_settled = False

    @property
    def watches_files(self) -> bool:
        """Whether the server rereads a file when told of a change. Other servers notice late, or never."""
        return "workspace/didChangeWatchedFiles" in self.client.registered

    async def initialize(self) -> None:
        params = {
            "processId": None,  # A server in another world would not find our process id, and would exit.
            "clientInfo": {"name": "seamline", "version": __version__},
            "rootUri": path_to_uri(self.root),
            "rootPath": self.root,
            "workspaceFolders": self.client.folders,
            "initializationOptions": self.config.options,
            "capabilities": _CAPABILITIES,
        }
        match await self.connection.request("initialize", params):
            case {"capabilities": dict(capabilities)}:
                self.capabilities = capabilities
        self.connection.notify("initialized", {})
        if self.config.settings:
            self.connection.notify("workspace/didChangeConfiguration", {"settings": self.config.settings})

    async def request(self, method: str, params: object, *, needs_index: bool = False) -> Any:
        """Send a request, and repeat it if the server was loading or indexing, since the result may be partial."""
        while True:
            was_ready = self._has_settled and not self.client.active_work
            try:
                result = await self.connection.request(method, params)
            except ResponseError as error:
                if error.code not in _RETRY_CODES:
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if (was_ready and not self.client.active_work) or (result and not needs_index):
                return result
            if not self._has_settled:  # A server that has just started may not have reported its work yet.
                await asyncio.sleep(self.config.settle)
                self._has_settled = True
            await self._wait_until_idle()

    async def diagnostics(self, document: Document) -> Any:
        pull = "textDocument/diagnostic"
        if self.capabilities.get("diagnosticProvider") not in (None, False) or pull in self.client.registered:
            return (await self.request(pull, document_params(document), needs_index=True))["items"]
        if _TYPESCRIPT_COMMAND in (self.capabilities.get("executeCommandProvider") or {}).get("commands", ()):
            return await self._typescript_diagnostics(document.path)
        return await self._pushed_diagnostics(document)

    async def _typescript_diagnostics(self, path: str) -> list[Json]:
        """Pull diagnostics with typescript-language-server's own command, and convert them to LSP's form.

        That server's pushes are unreliable: an empty list follows the syntax check, and any type errors come later.
        """
        items = []
        for check in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
            params = {"command": _TYPESCRIPT_COMMAND, "arguments": [check, {"file": path_to_uri(path)}]}
            for each in (await self.request("workspace/executeCommand", params))["body"]:
                span = {"start": {"line": each["start"]["line"] - 1}}
                severity = _TYPESCRIPT_SEVERITIES.get(each["category"], 1)
                items.append({"range": span, "severity": severity, "message": each["text"], "code": each.get("code")})
        return items

    async def _pushed_diagnostics(self, document: Document) -> Any:
        """Return diagnostics from a server that only pushes them.

        A push does not say that it is final, or which state of the other files it reflects. So reopen the file, which
        makes every server push, and wait until the pushed diagnostics stop changing.
        """
        path = document.path
        self.documents.close(document)
        with suppress(ResponseError):  # The response arrives after the empty push that closing causes.
            await self.connection.request("$/seamline/ping", {})
        self.client.published.pop(path, None)
        self.documents.open(document)
        while True:
            await self.client.wait_until(lambda: self.connection.ended or self._is_current(path))
            await self._wait_until_idle()
            items = self.client.published[path].items
            await asyncio.sleep(self.config.settle)
            is_stable = self._is_current(path) and self.client.published[path].items == items
            if is_stable and not (self.client.active_work or self.connection.ended):
                return items

    def _is_current(self, path: str) -> bool:
        expected = self.documents.opened[path].number if self.client.sends_versions else None
        return path in self.client.published and self.client.published[path].version == expected

    async def _wait_until_idle(self) -> None:
        await self.client.wait_until(lambda: self.connection.ended or not self.client.active_work)
        if self.connection.ended:
            raise ConnectionEnded(self.connection.ended)


class PublishedDiagnostics(NamedTuple):
    version: int | None
    items: Any


class Client:
    """Handles the requests and notifications that the server sends."""

    def __init__(self, config: ServerConfig, root: str) -> None:
        self.config = config
        self.folders = [{"uri": path_to_uri(root), "name": root.rpartition("/")[2]}]
        self.registered: set[str] = set()  # Methods that the server has registered since it started.
        self.active_work: dict[object, str] = {}  # The titles of work in progress, by token.
        self.published: dict[str, PublishedDiagnostics] = {}  # By path.
        self.sends_versions = False
        self.changed = asyncio.Event()  # Set when any of the above changes.

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()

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
                self.active_work[token] = str(value.get("title") or "work")
            case "$/progress", {"token": token, "value": {"kind": "end"}}:
                self.active_work.pop(token, None)
            case "textDocument/publishDiagnostics", {"uri": str(uri), "diagnostics": items}:
                self.published[uri_to_path(uri)] = PublishedDiagnostics(params.get("version"), items)
                self.sends_versions |= params.get("version") is not None
            case _ if method not in _ACKNOWLEDGED:
                raise ResponseError(METHOD_NOT_FOUND, f"{method} is not supported")
        self.changed.set()
        return None

    def _setting(self, section: str | None) -> object:
        value: Any = self.config.settings
        if section in value:
            return value[section]
        for key in section.split(".") if section else ():
            value = value.get(key) if isinstance(value, dict) else None
        return value
