"""A session's place in an outpost. When the session ends, so do its programs and its scratch folder there."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from seamline._util.home import seamline_home
from seamline.sessions import Session
from seamline.world.link import Link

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
