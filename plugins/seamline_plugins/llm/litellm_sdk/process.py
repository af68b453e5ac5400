"""Starts the process that runs `worker.py`, and opens a connection to it for each request.

The import takes seconds, so one process serves every tree of this program, as an imported module would.
"""

import asyncio
import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from seamline.wire import MAX_REPLY_BYTES
from seamline_plugins.llm.litellm_sdk.catalog import library_folder

_PASSED_ON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
_ENVIRONMENT = {
    "HOME": os.devnull,  # No login or cache is found there, and none can be written.
    "PYTHONUTF8": "1",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise the import loads a .env file.
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_RUST": "false",  # The worker's audit hook would not see a connection that Rust code makes.
    "DEFAULT_MAX_RETRIES": "0",  # For some vendors, the library does not pass max_retries on to OpenAI's SDK.
    "HF_HUB_OFFLINE": "1",
}


class _Worker:
    def __init__(self) -> None:
        self.parent = os.getpid()
        self.control, theirs = socket.socketpair()  # The worker exits when this closes, even if we are killed.
        self.control.setblocking(False)
        env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | _ENVIRONMENT
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(library_folder().parent)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=env,  # Our sys.path is not passed on, since it may have the working directory.
                start_new_session=True,  # Ctrl-C cancels a turn, and the next turn needs the worker.
            )
        atexit.register(self.stop)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.control.close()
        if self.parent == os.getpid():
            self.process.kill()
            self.process.wait()


_worker: _Worker | None = None
_lock = threading.Lock()  # A program may run a loop in each of several threads.


@asynccontextmanager
async def connect() -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """Open a connection to the worker, which starts if it is not running. Closing ends the worker's side too."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            while not _hand_over(theirs):
                await asyncio.sleep(0.05)
        reader, writer = await asyncio.open_unix_connection(sock=ours.dup(), limit=MAX_REPLY_BYTES)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def _hand_over(connection: socket.socket) -> bool:
    """Give the worker its end of a connection. Return False if too many are waiting for the import to finish."""
    global _worker
    with _lock:
        if _worker and (_worker.parent != os.getpid() or _worker.process.poll() is not None):
            _worker.stop()
            _worker = None
        _worker = _worker or _Worker()
        try:
            socket.send_fds(_worker.control, [b"."], [connection.fileno()])
        except BlockingIOError:
            return False
    return True
