"""Runs language servers on stdio. They start through `subprocess`, so they run in its world."""

import posixpath
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager

from seamline import Context, Finding, Power, SeamlineError, hookimpl
from seamline._util.fingerprint import fingerprint
from seamline._util.secrets.command_lines import masked_argv
from seamline._util.shell_lines import script_files
from seamline.lsp import Diagnostic, Document, Location, Position, Symbol
from seamline.sessions import Session
from seamline.subprocess import Launch
from seamline_plugins.lsp.stdio import protocol
from seamline_plugins.lsp.stdio.config import Config, ServerConfig
from seamline_plugins.lsp.stdio.server import Server
from seamline_plugins.lsp.stdio.supervisor import ServerSupervisor

inject = ["lsp", "subprocess", "fs"]


class StdioProvider:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.servers = config.servers

    def server_for(self, path: str) -> str | None:
        return next((name for name, server in self.servers.items() if server.language_of(path)), None)

    async def definition(self, session: Session, document: Document, position: Position) -> list[Location]:
        params = protocol.position_params(document, position)
        async with self._server(session, document) as server:
            return protocol.parse_locations(await server.request("textDocument/definition", params))

    async def references(self, session: Session, document: Document, position: Position) -> list[Location]:
        params = protocol.position_params(document, position) | {"context": {"includeDeclaration": True}}
        async with self._server(session, document) as server:
            return protocol.parse_locations(await server.request("textDocument/references", params, needs_index=True))

    async def hover(self, session: Session, document: Document, position: Position) -> str:
        params = protocol.position_params(document, position)
        async with self._server(session, document) as server:
            return protocol.parse_hover(await server.request("textDocument/hover", params))

    async def symbols(self, session: Session, document: Document) -> list[Symbol]:
        async with self._server(session, document) as server:
            found = await server.request("textDocument/documentSymbol", protocol.document_params(document))
            return list(protocol.parse_symbols(found, document.path))

    async def search(self, session: Session, document: Document, query: str) -> list[Symbol]:
        async with self._server(session, document) as server:
            found = await server.request("workspace/symbol", {"query": query}, needs_index=True)
            return list(protocol.parse_symbols(found, document.path))

    async def diagnostics(self, session: Session, document: Document) -> list[Diagnostic]:
        async with self._server(session, document) as server:
            return protocol.parse_diagnostics(await server.diagnostics(document))

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        """Check that the programs exist. They are not started, because starting one needs approval."""
        present, missing = list[str](), list[str]()
        for name, server in self.servers.items():
            group = present if await self._is_installed(session, server) else missing
            group.append(f"{name} ({server.command[0]})")
        missing_note = f"; not installed: {', '.join(missing)}" if missing else ""
        if present:
            yield Finding("ok", f"language servers: {', '.join(present)}{missing_note}")
        else:
            fix = f"Install one where commands run, or add one to {self.ctx.id}.servers."
            yield Finding("warning", f"no language server can run{missing_note}", fix)

    def powers(self) -> Iterator[Power]:
        for name, server in self.servers.items():
            command, setting = masked_argv(server.command), ("servers", name)
            yield Power("command", command, "asks", (*setting, "command"), tools=["*lsp"], through="subprocess")
            # A rule approves only the command line, and these can make the same line run other code.
            if given := server.model_dump(include={"env", "options", "settings"}, exclude_defaults=True):
                target = f"{command}, with its {' and '.join(given)}"
                yield Power("code", target, "asks", setting, fingerprint=fingerprint(given))

    async def _is_installed(self, session: Session, server: ServerConfig) -> bool:
        argv = ["sh", "-c", 'cd -- "$1" && command -v -- "$2"', "sh", server.root, server.command[0]]
        process = await self.ctx.subprocess.spawn(session, argv, Launch(env=server.env))
        return await process.wait() == 0

    def _server(self, session: Session, document: Document) -> AbstractAsyncContextManager[Server]:
        if not (name := self.server_for(document.path)):
            globs = " ".join(glob for server in self.servers.values() for glob in server.globs) or "nothing"
            problem = f"No language server is set for {posixpath.basename(document.path)}, only for: {globs}."
            raise SeamlineError("UNSUPPORTED", f"{problem} Use grep, or have one added to {self.ctx.id}.servers.")
        supervisor = session.memo((self, name), lambda: ServerSupervisor(self.ctx, session, name, self.servers[name]))
        return supervisor.acquire(document)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    provider = StdioProvider(ctx, config)
    ctx.lsp.register(["stdio"], provider)
    ctx.doctor(provider.doctor)
    ctx.declare_powers(provider.powers)
    for server in config.servers.values():
        ctx.add_sources(script_files(shlex.join(server.command)))
