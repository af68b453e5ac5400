"""The sessions that clients are using. Those that are left alone are closed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seamline import Context, SeamlineError
from seamline._util import logger
from seamline.http import HttpError
from seamline_plugins.http.session_api.channel import Channel, Choices

KEPT_FOR_LOOKING = 5  # Seconds. A page asks for several things in a row.


class Hub:
    def __init__(self, ctx: Context, idle: float, max_open: int) -> None:
        self.ctx = ctx
        self.idle = idle
        self.max_open = max_open
        self.channels: dict[str, Channel] = {}
        self.choices: Choices = {}

    async def create(self, fork: str | None) -> Channel:
        await self._make_room()
        if fork is not None:
            await self.flush(fork)
        channel = Channel(self.ctx, "", self.choices)
        await channel.hold(fork=fork)
        self.channels[channel.id] = channel
        if fork in self.choices:
            channel.dialogue.model, channel.dialogue.thinking = self.choices[channel.id] = self.choices[fork]
        return channel

    async def look_at(self, id: str) -> Channel:
        """Without opening the session for writing, so that it stays free for another process."""
        channel = self.channels.setdefault(id, Channel(self.ctx, id, self.choices))
        channel.touch()
        await channel.look()
        return channel

    async def held(self, id: str) -> Channel:
        if not (channel := await self.look_at(id)).is_held:
            await self._make_room()
            await channel.hold()
        return channel

    async def flush(self, id: str) -> None:
        """So that its log has all that has happened."""
        if (channel := self.channels.get(id)) and channel.is_held:
            await channel.dialogue.session.flush()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep())
        yield
        sweeping.cancel()
        await asyncio.gather(sweeping, *map(Channel.release, self.channels.values()), return_exceptions=True)

    async def _make_room(self) -> None:
        if len(held := [channel for channel in self.channels.values() if channel.is_held]) < self.max_open:
            return
        if not (resting := [channel for channel in held if not channel.dialogue.is_busy]):
            message = f"{self.max_open:,} sessions are in a turn. Wait, or raise {self.ctx.id}.max_open."
            raise HttpError(429, "SESSION_BUSY", message, headers={"retry-after": "5"})
        await min(resting, key=lambda channel: channel.used_at).release()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(self.idle, KEPT_FOR_LOOKING))
            for channel in list(self.channels.values()):
                if channel.is_held and self._is_left(channel, self.idle):
                    try:
                        await asyncio.shield(channel.release())
                    except SeamlineError as error:
                        logger.warning("The session %s closed badly. %s", channel.id, error)
                if not channel.is_held and self._is_left(channel, KEPT_FOR_LOOKING):
                    del self.channels[channel.id]

    def _is_left(self, channel: Channel, seconds: float) -> bool:
        return not channel.is_in_use and time.monotonic() - channel.used_at > seconds
