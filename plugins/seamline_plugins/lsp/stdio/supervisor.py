"""Starts and restarts one language server for one session, and turns its failures into errors for the model."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from seamline import Context, SeamlineError, Secrets
from seamline.lsp import Document
from seamline.sessions import Permit, Session
from seamline.subprocess import Launch
from seamline.text import inert, one_line
from seamline_plugins.lsp.stdio.config import ServerConfig
from seamline_plugins.lsp.stdio.connection import METHOD_NOT_FOUND, ConnectionEnded, ResponseError
from seamline_plugins.lsp.stdio.project import MAX_OPEN, Change, Project, Versions, changes_between
from seamline_plugins.lsp.stdio.server import Server


class ServerSupervisor:
    def __init__(self, ctx: Context, session: Session, name: str, config: ServerConfig) -> None:
        self.ctx = ctx
        self.session = session
        self.config = config
        self.title = f"The {name} language server"
        self.setting = f"{ctx.id}.servers.{name}"
        self._lock = asyncio.Lock()
        self._project: Project | None = None  # Set once the server is approved.
        self._server: Server | None = None
        self._message_count_at_timeout: int | None = None

    @asynccontextmanager
    async def acquire(self, document: Document) -> AsyncIterator[Server]:
        """Yield a running server that knows the current files, for one request within the time limit."""
        async with self._lock:
            server = await self._sync(document)
            try:
                async with asyncio.timeout(self.config.timeout):
                    yield server
            except TimeoutError:
                raise await self._timeout_error(server) from None
            except ConnectionEnded as ended:
                await server.connection.kill()
                message = f"{self.title} {ended}. The next call starts it again.{self._stderr_note(server)}"
                raise SeamlineError("TRANSPORT", message) from None
            except ResponseError as error:
                if error.code == METHOD_NOT_FOUND:
                    raise SeamlineError("UNSUPPORTED", f"{self.title} cannot do this. Use grep or read.") from None
                raise SeamlineError("SERVER", f"{self.title} failed: {one_line(str(error), 500)}") from None
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                message = f"{self.title} gave an answer that does not fit the protocol ({error})."
                raise SeamlineError("PROTOCOL", message) from error

    async def _sync(self, document: Document) -> Server:
        project = self._project = self._project or await self._authorize()
        server = self._server
        versions = await project.current_versions([document.path, *(server.documents.versions if server else ())])
        changes = changes_between(server.documents.versions, versions) if server else {}
        if server and _needs_restart(server, project, changes):
            await server.connection.aclose()
        changed_documents = []
        if not server or server.connection.ended:
            server = self._server = await self._start(project.root, versions)
        elif not server.watches_files:
            changed_documents = await project.read(sorted(changes.keys() - {document.path}))
        server.documents.sync(versions, [*changed_documents, document])
        return server

    async def _authorize(self) -> Project:
        """Ask for a command permit, since a server may run a build script or a plugin that the model wrote."""
        root = await self.ctx.fs.resolve(self.session, self.config.root)
        info = await self.ctx.fs.stat(self.session, root.path)
        if not info or info.kind != "folder":
            raise SeamlineError("START", f"{self.title} has no folder {root.shown}. Check {self.setting}.root.")
        command, world = shlex.join(self.config.command), self.ctx.subprocess
        concern = "a language server may run code from the workspace"
        await self.session.permit(Permit("command", command, concern, world=world.branch, confined=world.confined))
        return Project(self.ctx.fs, self.session, self.config, root.path)

    async def _start(self, root: str, versions: Versions) -> Server:
        try:
            launch = Launch(cwd=root, env=self.config.env, stdin=True)
            process = await self.ctx.subprocess.spawn(self.session, self.config.command, launch)
        except OSError as error:
            cause = f"{self.config.command[0]}: {error.strerror or error}"
            raise SeamlineError("START", f"{self.title} cannot be started ({cause}). {self._install_advice}") from None
        server, self._message_count_at_timeout = Server(process, self.config, root, versions), None
        try:
            # Register this after spawning, so that the server shuts down before its world closes.
            await self.session.resource(server.connection, lambda: aclosing(server.connection))
            async with asyncio.timeout(self.config.start_timeout):
                await server.initialize()
        except (TimeoutError, ConnectionEnded, ResponseError) as error:
            await server.connection.kill()
            message = f"{self.title} {self._describe_start_failure(error)}{self._stderr_note(server)}"
            raise SeamlineError("START", message) from None
        except BaseException:
            await server.connection.kill()
            raise
        return server

    @property
    def _install_advice(self) -> str:
        how = f" ({self.config.install})" if self.config.install else ""
        return f"It must be installed where commands run{how}, or {self.setting}.command set to another."

    def _describe_start_failure(self, error: Exception) -> str:
        if isinstance(error, ConnectionEnded):
            return f"{error} as it started. {self._install_advice}"
        if isinstance(error, ResponseError):
            return f"refused to start: {one_line(str(error), 500)}"
        fix = f"Check that {self.setting}.command speaks LSP on stdio, or raise start_timeout."
        return f"did not start in {self.config.start_timeout:g} s. {fix}"

    async def _timeout_error(self, server: Server) -> SeamlineError:
        problem = f"{self.title} gave no answer in {self.config.timeout:g} s, so nothing is known yet."
        if server.connection.message_count == self._message_count_at_timeout and not server.client.active_work:
            await server.connection.kill()
            return SeamlineError("TRANSPORT", f"{problem} It seems stuck, so the next call starts it again.")
        self._message_count_at_timeout = server.connection.message_count
        titles = server.client.active_work.values()
        busy = f" It is busy: {one_line(', '.join(titles))}." if titles else ""
        return SeamlineError("TRANSPORT", f"{problem}{busy} Try again, or raise {self.setting}.timeout.")

    def _stderr_note(self, server: Server) -> str:
        stderr = Secrets(self.config.env).masked(server.connection.stderr.decode(errors="replace").strip(), "<masked>")
        return f"\nThe end of its stderr:\n{inert(stderr)}" if stderr else ""


def _needs_restart(server: Server, project: Project, changes: dict[str, Change]) -> bool:
    if server.connection.ended or any(map(project.is_restart_file, changes)):
        return True
    # A server that watches no files sees a change only if the file is opened.
    return not server.watches_files and (len(changes) >= MAX_OPEN or Change.DELETED in changes.values())
