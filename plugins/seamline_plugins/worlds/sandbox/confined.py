"""What a session's sandbox and a session's container have in common: the limits, and the list of hosts."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from seamline._util import logger
from seamline.world import World
from seamline_plugins.worlds.sandbox.config import Config, memory_bytes
from seamline_plugins.worlds.sandbox.network import PROXY_PORT, HostList
from seamline_plugins.worlds.sandbox.proxy import Destination, serving

HAS_NAMESPACES = sys.platform != "darwin"
SHARED_FOLDER = Path("/.seamline")  # Where a read-only folder of the harness is mounted inside.
SPARE_TASKS = 256  # The kernel's limit is this much higher, so that the host server can still act, and say why.
_SOCKET = "ports"
Call = Callable[..., Awaitable[Any]]


class ConfinedWorld(World):
    """One session's world."""

    silence = None  # A pipe cannot fail unnoticed, and a suspended harness must keep its programs.
    caps_own_tasks = False  # Otherwise whatever starts the world sets the kernel's limit.

    def __init__(self, config: Config, row: str, hosts: HostList | None) -> None:
        super().__init__()
        self.config, self.row, self.hosts = config, row, hosts
        self.notes: list[str] = []  # Notes that the model has not seen yet.

    @property
    def shared_folder(self) -> Path:
        """The folder on this machine that is mounted at `SHARED_FOLDER`."""
        raise NotImplementedError

    @property
    def memory_folders(self) -> list[str]:
        """The folders whose files count as memory."""
        return []

    # A world that has none of the user's files needs none of the next six methods.

    async def update_protection(self) -> None:
        pass

    def is_hidden(self, path: str) -> bool:
        return False

    def check_read(self, path: str) -> None:
        pass

    def guard_write(self, path: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def guard_command(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def clean_up(self) -> None:
        """Make the workspace safe, after a tool call."""

    @asynccontextmanager
    async def _session_scope(self, call: Call) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if HAS_NAMESPACES:
                tasks, memory = self.config.processes, memory_bytes(self.config.memory)
                cap = tasks + SPARE_TASKS if self.caps_own_tasks else None
                await call("set_limits", tasks, memory, self.memory_folders, cap)
                stack.callback(asyncio.create_task(self._report_breaches(call)).cancel)
            if self.hosts and HAS_NAMESPACES:
                listeners = await self._receive_listeners(call, self.hosts, stack)
                await stack.enter_async_context(serving(listeners, self.hosts.connect))
            yield

    async def _report_breaches(self, call: Call) -> None:
        config, row = self.config, self.row
        causes = {
            "processes": f"All commands and jobs were ended, as they had over {config.processes} processes and threads",
            "memory": f"The largest process was ended, as commands used over {config.memory} of memory",
            "files": f"All commands and jobs were ended, as files in /tmp and ~ took over {config.memory} of memory",
        }
        with suppress(OSError, KeyError):
            while breach := await call("next_breach"):
                setting = "processes" if breach == "processes" else "memory"
                if (note := f"{causes[breach]}. Only the user can raise {row}.{setting}.") not in self.notes:
                    self.notes.append(note)
                    logger.warning("%s", note)

    async def _receive_listeners(
        self, call: Call, hosts: HostList, stack: AsyncExitStack
    ) -> dict[socket.socket, Destination | None]:
        """Get sockets that listen on the world's loopback. The harness accepts on them, so no relay runs inside."""
        ports: dict[int, Destination | None] = {port: (name, port) for port, name in hosts.forwarded_ports().items()}
        ports[PROXY_PORT] = None
        stack.callback(os.close, folder := os.open(self.shared_folder, os.O_RDONLY))
        with socket.socket(socket.AF_UNIX) as meeting:
            meeting.bind(path := f"/proc/self/fd/{folder}/{_SOCKET}")  # A socket's path has at most 107 bytes.
            try:
                os.chmod(path, 0o777)  # For the image's user.
                meeting.listen()
                meeting.settimeout(0)
                await call("share_ports", f"{SHARED_FOLDER}/{_SOCKET}", [("127.0.0.1", port) for port in ports])
                with meeting.accept()[0] as server:
                    server.settimeout(0)
                    descriptors = [socket.recv_fds(server, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0] for _ in ports]
            finally:
                os.unlink(path)
        listeners = [stack.enter_context(socket.socket(fileno=each)) for each in descriptors]
        return dict(zip(listeners, ports.values(), strict=True))
