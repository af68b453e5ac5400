"""The data that a caller and a worker exchange. It is stored in the log, so it must hold no credential."""

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from seamline import Context
from seamline._util.adhoc import ADHOC_ROUTE
from seamline.fs import Fs
from seamline.llm import Llm, Thinking

FORMAT = 1

# The types of the fleet's own log events.
PROBE = "worker/probe"
VALIDATION = "worker/validate"
STEERED = "worker/steered"
WITHDRAWAL = "worker/withdraw"
COMMAND = "worker/command"
COMMAND_END = "worker/command-end"

_GUARD_EVENTS = "tools/call sessions/permit fs/write llm/stream subagents/run agent/step agent/steer agent/compact"


class CallerProfile(BaseModel):
    """A summary of the caller's profile. A worker refuses the turn if its own profile is less strict."""

    model_config = ConfigDict(defer_build=True)

    tools: list[str]
    guards: list[str]  # Ids of rows.
    world: str | None = None  # None if the caller uses its local files.
    folder: str  # A digest that is equal only for the same folder on the same machine.
    adhoc: str | None = None  # A digest of --base-url, because the URL may hold a password.


class TurnRequest(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    model: str
    thinking: Thinking | None = None
    answer_schema: dict[str, Any] | None = None
    validates: bool | None = None  # Whether the caller has a validator for the answer.
    settings: dict[str, dict[str, Any]]
    caller: CallerProfile


def guard_ids(ctx: Context) -> list[str]:
    """Return the ids of the rows that have middleware on the events inside a turn."""
    events = (event.split("/") for event in _GUARD_EVENTS.split())
    return sorted({id for key, name in events for id in getattr(ctx, key).middleware(name)})


def describe_world(fs: Fs) -> str:
    return ", ".join(f"{route} {getattr(fs.adapter(route), 'name', '')}".strip() for route in fs.routes)


def folder_digest(path: str) -> str:
    machine = platform.node()
    with suppress(OSError):
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    stat = os.stat(path)
    return _digest(f"{machine} {stat.st_dev} {stat.st_ino}")


def base_url_digest(llm: Llm) -> str | None:
    return _digest(llm.describe(ADHOC_ROUTE).base_url or "") if ADHOC_ROUTE in llm.routes else None


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=8).hexdigest()
