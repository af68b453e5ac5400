"""The harness's end of a connection to a host server. Messages from the server are not trusted to be well formed."""

import asyncio
import base64
import itertools
import zlib
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from seamline._util import logger
from seamline._util.errors import explain
from seamline._util.home import seamline_home
from seamline.machine.protocol import MAX_LINE_BYTES, LineSplitter, decode, deserialize_error, encode
from seamline.machine.reading import read_source
from seamline.sessions import Session
from seamline.text import one_line
from seamline.world.channel import Channel, Unreachable

START_SECONDS = 60
CLOSE_SECONDS = 10
EXIT_MESSAGE_SECONDS = 1
PYTHON_ARGUMENTS = ["-I", "-S", "-c", "exec(input())"]  # Runs the first line of input: the bootstrap payload.
_READY = encode("ready").strip()


class Listener(Protocol):
    def on_message(self, kind: str, value: Any) -> None: ...

    def on_disconnect(self, reason: str) -> None: ...


class HostConnection:
    """One connection to a host server. A single task holds the channel, since a channel may be tied to its task."""

    def __init__(
        self, name: str, remedy: str, silence: float | None, open: Callable[[], AbstractAsyncContextManager[Channel]]
    ) -> None:
        self.name, self.remedy, self.silence = name, remedy, silence
        self.ids = itertools.count(1)
        self.listeners: dict[int, Listener] = {}
        self.failure: str | None = None  # Why the connection ended.
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._outbox: list[bytes] = []
        self._has_outgoing = asyncio.Event()
        self._is_ready = False
        self._start_finished = asyncio.Event()
        self._early_output = b""  # The last output before "ready", such as a banner or an error.
        self._task = asyncio.create_task(self._run(open))

    async def wait_until_ready(self) -> None:
        await self._start_finished.wait()
        if self.failure:
            raise Unreachable(self.failure)

    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method and wait for the result. If the connection is lost, the call is not repeated."""
        if self.failure:
            raise Unreachable(self.failure)
        id = self.notify(method, *arguments)
        self._answers[id] = asyncio.get_running_loop().create_future()
        try:
            return await self._answers[id]
        except asyncio.CancelledError:
            self._enqueue("cancel", id)
            raise
        finally:
            del self._answers[id]

    def notify(self, method: str, *arguments: object) -> int:
        """Call a method without waiting for the result. Calls start in the order in which they are sent."""
        self._enqueue("call", id := next(self.ids), method, *arguments)
        return id

    async def close(self) -> None:
        if not self.failure:
            self._fail(f"the connection to {self.name} is closed.")
            self._task.cancel()
        await asyncio.wait([self._task])

    def _enqueue(self, *message: object) -> None:
        if len(line := encode(*message)) > MAX_LINE_BYTES:
            raise Unreachable(f"this is too large to send to {self.name} in one piece.")
        if not self.failure:
            self._outbox.append(line)
            self._has_outgoing.set()

    async def _run(self, open: Callable[[], AbstractAsyncContextManager[Channel]]) -> None:
        try:
            async with open() as channel:
                sending = asyncio.create_task(self._send(channel))
                try:
                    await self._receive(channel)
                except Exception as error:  # Callers are told now, since closing may take a while.
                    self._fail(self._describe_error(error))
                finally:
                    sending.cancel()
        except Exception as error:
            self._fail(self._describe_error(error))
        finally:
            self._fail(f"the connection to {self.name} is closed.")

    async def _send(self, channel: Channel) -> None:
        try:
            await channel.write(bootstrap_payload(self.silence))
            await self._start_finished.wait()  # Before "ready", Python's input buffer would swallow messages.
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.silence and self.silence / 4):
                        await self._has_outgoing.wait()
                lines, self._outbox = self._outbox, []
                self._has_outgoing.clear()
                await channel.write(b"".join(lines) or encode("heartbeat"))
        except Exception as error:
            await asyncio.sleep(EXIT_MESSAGE_SECONDS)  # If the server has ended, its last output explains more.
            self._fail(self._describe_error(error))
            self._task.cancel()

    async def _receive(self, channel: Channel) -> None:
        lines = LineSplitter()
        while True:
            async with asyncio.timeout(self.silence if self._is_ready else START_SECONDS):
                if not (data := await channel.read()):
                    raise EOFError
            self._early_output = b"" if self._is_ready else (self._early_output + data)[-1000:]
            for line in lines.feed(data):
                if self._is_ready:
                    self._dispatch(*decode(line))
                elif line == _READY:
                    self._is_ready = True
                    self._start_finished.set()

    def _dispatch(self, kind: str, id: int = 0, *values: Any) -> None:
        if kind not in ("done", "failed"):
            if id in self.listeners:
                self.listeners[id].on_message(kind, *values)
        elif (answer := self._answers.get(id)) and not answer.done():
            if kind == "done":
                answer.set_result(*values)
            else:
                answer.set_exception(deserialize_error(*values))

    def _describe_error(self, error: Exception) -> str:
        logger.debug("the connection to %s failed", self.name, exc_info=error)
        if isinstance(error, Unreachable) and not self._is_ready:
            return error.message
        cause = {EOFError: "it ended", TimeoutError: "it went silent"}.get(type(error)) or one_line(explain(error))
        if self._is_ready:
            outcome = "What was under way may have taken effect, and its programs end. The next call connects again."
            return f"the connection to {self.name} was lost ({cause}). {outcome}"
        output = one_line(self._early_output.decode(errors="replace"), 1000).rstrip(".")
        return f"cannot work in {self.name}: {output or cause}. {self.remedy}"

    def _fail(self, reason: str) -> None:
        if not self.failure:
            self.failure = reason
            self._start_finished.set()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_exception(Unreachable(reason))
            for listener in list(self.listeners.values()):
                listener.on_disconnect(reason)


class RemoteSession:
    """One session on the host server. Closing the session ends its programs and removes its scratch folder."""

    def __init__(self, connection: HostConnection, workspace: str, env: Mapping[str, str]) -> None:
        self.connection = connection
        self.id = next(connection.ids)
        # The server must know Seamline's home, since the world may be this machine or may share its folders.
        self.notify("open_session", workspace, str(seamline_home()), dict(env))

    async def call(self, method: str, *arguments: object) -> Any:
        return await self.connection.call(method, self.id, *arguments)

    def notify(self, method: str, *arguments: object) -> None:
        self.connection.notify(method, self.id, *arguments)

    async def call_to_close(self, method: str, *arguments: object) -> None:
        """Make a call that closes something, and ignore failure. A server that is cut off cleans up by itself."""
        with suppress(OSError):  # This includes a timeout.
            async with asyncio.timeout(CLOSE_SECONDS):
                await self.call(method, *arguments)

    async def aclose(self) -> None:
        await self.call_to_close("close_session")


GetRemoteSession = Callable[[Session], Awaitable[RemoteSession]]


@cache
def bootstrap_payload(silence: float | None) -> bytes:
    """Pack the host server's source into one line, so that a world needs no install and both ends always match."""
    files = Path(__file__).parents[1].glob("machine/*.py")
    modules = {f"seamline.machine.{file.stem}".removesuffix(".__init__"): file.read_text("utf-8") for file in files}
    modules["seamline"] = ""
    program = f"{read_source('seamline.machine.bootstrap')}\nstart({modules!r}, {silence!r})"
    packed = base64.b64encode(zlib.compress(program.encode(), 1))
    return b"import base64, zlib; exec(zlib.decompress(base64.b64decode('%s')))\n" % packed
