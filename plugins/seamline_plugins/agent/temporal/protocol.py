"""What a caller asks of a worker. It travels in the log, and holds no credential."""

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from seamline import Context
from seamline._util.adhoc import ADHOC_ROUTE
from seamline._util.events import EventType
from seamline.fs import Fs
from seamline.llm import Llm, Thinking

FORMAT = 1

# Events, besides those of a turn.
ARRIVAL = EventType.WORKER_START
PROBE = "worker/probe"
VALIDATION = "worker/validate"
STEERED = "worker/steered"
WITHDRAWAL = "worker/withdraw"
COMMAND = "worker/command"
COMMAND_END = "worker/command-end"

_INSIDE_A_TURN = "tools/call sessions/permit fs/write llm/stream subagents/run agent/step agent/steer agent/compact"


class Caller(BaseModel):
    """How the caller's profile stands, so that a worker can refuse to be less careful than it."""

    model_config = ConfigDict(defer_build=True)

    tools: list[str]
    guards: list[str]  # Ids of rows.
    world: str | None = None  # None for the caller's own files.
    folder: str  # The same wherever the workspace is the very same folder, on the same machine.
    adhoc: str | None = None  # A digest of --base-url, which may hold a password.


class Order(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    model: str
    thinking: Thinking | None = None
    answer_schema: dict[str, Any] | None = None
    validates: bool | None = None  # Whether the caller must accept the answer.
    settings: dict[str, dict[str, Any]]
    caller: Caller


def guards_of(ctx: Context) -> list[str]:
    """The rows with middleware around what happens inside a turn."""
    events = (event.split("/") for event in _INSIDE_A_TURN.split())
    return sorted({id for key, name in events for id in getattr(ctx, key).middleware(name)})


def world_of(fs: Fs) -> str:
    return ", ".join(f"{route} {getattr(fs.adapter(route), 'name', '')}".strip() for route in fs.routes)


def folder_of(path: str) -> str:
    machine = platform.node()
    with suppress(OSError):
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    found = os.stat(path)
    return _digest(f"{machine} {found.st_dev} {found.st_ino}")


def adhoc_of(llm: Llm) -> str | None:
    return _digest(llm.describe(ADHOC_ROUTE).base_url or "") if ADHOC_ROUTE in llm.routes else None


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=8).hexdigest()
