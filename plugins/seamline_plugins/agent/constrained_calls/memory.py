"""Remembers across sessions which models need constrained calls. Each model has a file, so no two runs collide."""

import asyncio
import hashlib
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seamline import SeamlineError
from seamline._util import logger
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately
from seamline.text import from_json, to_json

FORMAT = 1


class Key(NamedTuple):
    server: str  # The same id may be another model on another server.
    model: str


def has(key: Key, days: int) -> bool:
    """Return whether the model was switched within `days`. The file is only a cache, so a broken file means no."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = from_json(_file(key).read_bytes())
        return bool(stored["format"] == FORMAT and time.time() - stored["time"] < days * 86400)
    return False


async def save(key: Key, is_needed: bool) -> None:
    try:
        if is_needed:  # The server's URL is not stored, since it may hold a password.
            content = to_json({"format": FORMAT, "model": key.model, "time": int(time.time())})
            await asyncio.to_thread(write_privately, _file(key), content)
        else:
            _file(key).unlink(missing_ok=True)
    except (SeamlineError, OSError) as error:
        logger.warning("The change to the calls of %s holds only for this session: %s", key.model, error)


def _file(key: Key) -> Path:
    return seamline_home() / "constrained-calls" / f"{hashlib.sha256(to_json(key)).hexdigest()[:32]}.json"
