"""One connection to an outpost, from its start to its end. What comes from there is not trusted to be well formed."""

import asyncio
import base64
import itertools
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from importlib import util
from pathlib import Path
from typing import Any, Protocol

from seamline._util import logger
from seamline._util.errors import explain
from seamline._util.home import seamline_home
from seamline.machine.protocol import MAX_LINE_BYTES, Lines, decoded, encoded, error_from
from seamline.machine.reading import source_of
from seamline.sessions import Session
from seamline.text import one_line
from seamline.world.channel import Channel, Unreachable

START_SECONDS = 60
LAST_WORDS_SECONDS = 1
_READY = encoded("ready").strip()


class Listener(Protocol):
    def hear(self, kind: str, value: Any) -> None: ...

    def lose(self, why: str) -> None: ...


class Link:
    """A task of its own holds the channel, which may have to be left in the task that entered it."""

    def __init__(
        self, name: str, remedy: str, silence: float | None, open: Callable[[], AbstractAsyncContextManager[Channel]]
    ) -> None:
        self.name, self.remedy, self.silence = name, remedy, silence
        self.ids = itertools.count(1)
        self.listeners: dict[int, Listener] = {}
        self.failure: str | None = None  # Why it is over.
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._outbox: list[bytes] = []
        self._has_mail = asyncio.Event()
        self._is_ready = False
        self._is_settled = asyncio.Event()
        self._said = b""  # The end of what came before it was ready, such as a banner or an error.
        self._life = asyncio.create_task(self._live(open))

    async def ready(self) -> None:
        await self._is_settled.wait()
        if self.failure:
            raise Unreachable(self.failure)

    async def call(self, method: str, *arguments: object) -> Any:
        """One round trip. If the link is lost meanwhile, the call is not repeated."""
        if self.failure:
            raise Unreachable(self.failure)
        id = self.tell(method, *arguments)
        self._answers[id] = asyncio.get_running_loop().create_future()
        try:
            return await self._answers[id]
        except asyncio.CancelledError:
            self._post("cancel", id)
            raise
        finally:
            del self._answers[id]

    def tell(self, method: str, *arguments: object) -> int:
        """A call whose answer nobody waits for. Calls begin in order."""
        self._post("call", id := next(self.ids), method, *arguments)
        return id

    async def close(self) -> None:
        if not self.failure:
            self._fail(f"the connection to {self.name} is closed.")
            self._life.cancel()
        await asyncio.wait([self._life])

    def _post(self, *message: object) -> None:
        if len(line := encoded(*message)) > MAX_LINE_BYTES:
            raise Unreachable(f"this is too large to send to {self.name} in one piece.")
        if not self.failure:
            self._outbox.append(line)
            self._has_mail.set()

    async def _live(self, open: Callable[[], AbstractAsyncContextManager[Channel]]) -> None:
        try:
            async with open() as channel:
                sending = asyncio.create_task(self._send(channel))
                try:
                    await self._receive(channel)
                except Exception as error:  # Callers are told now, since closing may take a while.
                    self._fail(self._explained(error))
                finally:
                    sending.cancel()
        except Exception as error:
            self._fail(self._explained(error))
        finally:
            self._fail(f"the connection to {self.name} is closed.")

    async def _send(self, channel: Channel) -> None:
        try:
            await channel.write(parcel(self.silence))
            await self._is_settled.wait()  # Until then, Python's own buffer would swallow messages.
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.silence and self.silence / 4):
                        await self._has_mail.wait()
                mail, self._outbox = self._outbox, []
                self._has_mail.clear()
                await channel.write(b"".join(mail) or encoded("beat"))
        except Exception as error:
            await asyncio.sleep(LAST_WORDS_SECONDS)  # If the outpost has ended, what it said explains more.
            self._fail(self._explained(error))
            self._life.cancel()

    async def _receive(self, channel: Channel) -> None:
        lines = Lines()
        while True:
            async with asyncio.timeout(self.silence if self._is_ready else START_SECONDS):
                if not (data := await channel.read()):
                    raise EOFError
            self._said = b"" if self._is_ready else (self._said + data)[-1000:]
            for line in lines.feed(data):
                if self._is_ready:
                    self._take(*decoded(line))
                elif line == _READY:
                    self._is_ready = True
                    self._is_settled.set()

    def _take(self, kind: str, id: int = 0, *values: Any) -> None:
        if kind not in ("done", "failed"):
            if id in self.listeners:
                self.listeners[id].hear(kind, *values)
        elif (answer := self._answers.get(id)) and not answer.done():
            if kind == "done":
                answer.set_result(*values)
            else:
                answer.set_exception(error_from(*values))

    def _explained(self, error: Exception) -> str:
        logger.debug("the link to %s failed", self.name, exc_info=error)
        if isinstance(error, Unreachable) and not self._is_ready:
            return error.message
        cause = {EOFError: "it ended", TimeoutError: "it went silent"}.get(type(error)) or one_line(explain(error))
        if self._is_ready:
            outcome = "What was under way may have taken effect, and its programs end. The next call connects again."
            return f"the connection to {self.name} was lost ({cause}). {outcome}"
        said = one_line(self._said.decode(errors="replace"), 1000).rstrip(".")
        return f"cannot work in {self.name}: {said or cause}. {self.remedy}"

    def _fail(self, why: str) -> None:
        if not self.failure:
            self.failure = why
            self._is_settled.set()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_exception(Unreachable(why))
            for listener in list(self.listeners.values()):
                listener.lose(why)


ENDING_SECONDS = 10


class Seat:
    """The path of Seamline's home goes along, since the world may be this machine, or share its folders."""

    def __init__(self, link: Link, workspace: str, env: Mapping[str, str]) -> None:
        self.link = link
        self.id = next(link.ids)
        self.tell("enter", workspace, str(seamline_home()), dict(env))

    async def call(self, method: str, *arguments: object) -> Any:
        return await self.link.call(method, self.id, *arguments)

    def tell(self, method: str, *arguments: object) -> None:
        self.link.tell(method, self.id, *arguments)

    async def end(self, method: str, *arguments: object) -> None:
        """A call that ends something. If the link is dead, the outpost sees to that itself."""
        with suppress(OSError):  # Which includes a timeout.
            async with asyncio.timeout(ENDING_SECONDS):
                await self.call(method, *arguments)

    async def aclose(self) -> None:
        await self.end("leave")


SeatOf = Callable[[Session], Awaitable[Seat]]


# What Python is started with. It runs the first line of its input, which is the parcel.
ARGUMENTS = ["-I", "-S", "-c", "exec(input())"]


@cache
def parcel(silence: float | None) -> bytes:
    modules = {"seamline": "", **dict(_modules("seamline.machine"))}
    program = f"{source_of('seamline.machine.bootstrap')}\narrive({modules!r}, {silence!r})"
    packed = base64.b64encode(zlib.compress(program.encode(), 1))
    return b"import base64, zlib; exec(zlib.decompress(base64.b64decode('%s')))\n" % packed


def _modules(package: str) -> Iterator[tuple[str, str]]:
    spec = util.find_spec(package)
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    for file in folder.rglob("*.py"):
        name = ".".join([package, *file.relative_to(folder).with_suffix("").parts])
        yield name.removesuffix(".__init__"), file.read_text("utf-8")
