"""A server as a program. It starts through `subprocess`, so it gets no model's key and never outlives the harness."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcp import types
from mcp.shared.message import SessionMessage

from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess
from seamline.text import from_json, one_line, to_json
from seamline.wire import MAX_EVENT_BYTES
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.failure import Unreachable

GRACE_SECONDS = 1
TAIL_BYTES = 2000


class Program:
    def __init__(self, name: str, server: Server, subprocess: Subprocess, session: Session) -> None:
        self.name = name
        self.server = server
        self.subprocess = subprocess
        self.session = session
        self.process: Process
        self.said = b""  # The end of what it wrote beside its messages.
        self.failure: Unreachable | None = None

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
                self.failure = Unreachable(f"sent a message of over {MAX_EVENT_BYTES >> 20} MiB.", "Ask it for less.")
                return
        ending = "closed its output"
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                status = await self.process.wait()
                ending = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
                await self.errors
        self.failure = Unreachable(f"{ending}.{self.last_words}", "Run its command by hand to see why.")

    def explain(self, cause: str) -> Unreachable:
        return self.failure or Unreachable(f"{cause}{self.last_words}", "Check that its command starts an MCP server.")

    @property
    def last_words(self) -> str:
        words = " ".join(self.said.decode(errors="replace").split())
        return f" It last said: {'…' * (len(words) > 500)}{one_line(words[-500:], 2000)}\n " if words else ""

    async def _spawn(self) -> Process:
        command, launch = self.server.command or "", Launch(cwd=self.server.cwd, env=self.server.env, stdin=True)
        try:
            return await self.subprocess.spawn(self.session, [command, *self.server.args], launch)
        except (OSError, ValueError) as error:
            cause = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else error
            fix = "Put its arguments in args." if " " in command else f"Install {command}, or mend its command or cwd."
            raise Unreachable(f"cannot be started ({cause}).", fix) from None

    def _parsed(self, line: bytes) -> SessionMessage | None:
        try:  # By way of our own reader, which takes a lone surrogate.
            fields = from_json(line.decode(errors="replace"))
            return SessionMessage(types.jsonrpc_message_adapter.validate_json(to_json(fields), by_name=False))
        except ValueError:
            self._note(line + b"\n")  # Such as a banner.
            return None

    async def _read_errors(self) -> None:
        while data := await self.process.stderr.read(1 << 16):
            self._note(data)

    def _note(self, data: bytes) -> None:
        self.said = (self.said + data)[-TAIL_BYTES:]
        logging.getLogger("seamline").debug("%s: %s", self.name, data[:TAIL_BYTES].decode(errors="replace").rstrip())
