"""A server as a program. It starts through `subprocess`, so it gets no model's key and never outlives the harness."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcp import types
from mcp.shared.message import SessionMessage

from seamline import Secrets
from seamline._util import logger
from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess
from seamline.text import from_json, inert, one_line, to_json
from seamline.wire import MAX_EVENT_BYTES
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.failure import ServerFailure

GRACE_SECONDS = 1
TAIL_BYTES = 4000
QUOTED_CHARACTERS = 500


class Program:
    refusal: ServerFailure | None = None  # Only HTTP has any.

    def __init__(self, name: str, server: Server, subprocess: Subprocess, session: Session) -> None:
        self.name = name
        self.server = server
        self.subprocess = subprocess
        self.session = session
        self.secrets = Secrets(server.env)
        self.process: Process
        self.said = b""  # The end of what it wrote beside its messages.
        self.failure: ServerFailure | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.process = await self._spawn()
        self.errors = asyncio.create_task(self._read_errors())
        try:
            yield
            with suppress(TimeoutError, OSError):
                async with asyncio.timeout(GRACE_SECONDS):
                    await self.process.close_stdin()
                    await self.process.wait()
        finally:
            self.errors.cancel()
            await self.process.kill()

    async def send(self, message: SessionMessage) -> None:
        with suppress(OSError):  # It has exited, which `received` is about to find.
            await self.process.write(to_json(message.message.model_dump(by_alias=True, exclude_unset=True)) + b"\n")

    async def received(self) -> AsyncIterator[SessionMessage | Exception]:
        line = bytearray()
        while data := await self.process.stdout.read(1 << 16):
            *ends, rest = data.split(b"\n")
            for end in ends:
                if message := self._parsed(bytes(line + end)):
                    yield message
                line.clear()
            line += rest
            if len(line) > MAX_EVENT_BYTES:
                self.failure = ServerFailure(f"sent a message of over {MAX_EVENT_BYTES >> 20} MiB.", "Ask it for less.")
                return
        ending = "closed its output"
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                status = await self.process.wait()
                ending = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
                await self.errors
        self.failure = ServerFailure(f"{ending}.{self.last_words}", "Run its command by hand to see why.")

    def explain(self, cause: str) -> ServerFailure:
        fix = "Check that its command starts an MCP server."
        return self.failure or ServerFailure(f"{cause}{self.last_words}", fix)

    @property
    def last_words(self) -> str:
        words = " ".join(self._masked(self.said).split())
        if len(words) > QUOTED_CHARACTERS:
            words = "…" + words[-QUOTED_CHARACTERS:]
        return f" It last said: {inert(words)}\n " if words else ""

    async def _spawn(self) -> Process:
        command = os.path.expanduser(self.server.command or "")
        launch = Launch(cwd=self.server.cwd, env=self.server.env, stdin=True)
        try:
            return await self.subprocess.spawn(self.session, [command, *self.server.args], launch)
        except (OSError, ValueError) as error:
            cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else error
            fix = "Put its arguments in args." if " " in command else f"Install {command}, or mend its command or cwd."
            raise ServerFailure(f"cannot be started ({cause}).", fix) from None

    def _parsed(self, line: bytes) -> SessionMessage | None:
        """A banner is passed over, and so is a stray print that lacked its line break."""
        start, fields = max(0, line.find(b'{"')), None
        try:  # By way of our own reader, which takes a lone surrogate.
            fields = from_json(line[start:].decode(errors="replace"))
            return SessionMessage(types.jsonrpc_message_adapter.validate_json(to_json(fields), by_name=False))
        except ValueError:
            self._note(line + b"\n")
        match fields:
            case {"jsonrpc": _, "id": int(id) | str(id), **rest} if "method" not in rest:  # Someone waits for this.
                error = types.ErrorData(code=types.PARSE_ERROR, message=f"(malformed) {one_line(self._masked(line))}")
                return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=id, error=error))
        return None

    async def _read_errors(self) -> None:
        while data := await self.process.stderr.read(1 << 16):
            self._note(data)

    def _note(self, data: bytes) -> None:
        self.said = (self.said + data)[-TAIL_BYTES:]
        logger.debug("%s: %s", self.name, self._masked(data)[:TAIL_BYTES].rstrip())

    def _masked(self, data: bytes) -> str:
        """A server that is refused may well quote its token, and this goes to the model and the log."""
        return self.secrets.masked(data.decode(errors="replace"))
