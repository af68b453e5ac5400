"""Reads and writes `auth.json`. A route's entry is `{"api_key": KEY}` or `{"oauth": TOKENS}`. See also `Login`."""

import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seamline._util import Json
from seamline._util.errors import LlmError, SeamlineError
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately
from seamline.text import from_json

LOCK_SECONDS = 90  # Longer than a refresh may take.
Entries = dict[str, Json]


def path() -> Path:
    return seamline_home() / "auth.json"


def read() -> Entries:
    """Return all entries. This needs no lock, since a writer replaces the file in one step."""
    file = path()
    try:
        if file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise LlmError("AUTH", f"other users can access {file}, so it is not used. Run: chmod 600 {file}")
        if isinstance(entries := from_json(file.read_bytes().strip() or b"{}"), dict):
            return entries
        raise TypeError
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise LlmError("AUTH", f"cannot read {file}: {error.strerror}.") from None
    except (ValueError, TypeError) as error:
        where = f" (line {error.lineno})" if hasattr(error, "lineno") else ""
        raise LlmError("AUTH", f'{file}{where} must be JSON of the form {{"ROUTE": {{"api_key": "..."}}}}.') from None


def entry_of(route: str) -> Json:
    """Return the route's entry, or {}. Other entries are not checked, since a later release may have written them."""
    if (entry := read().get(route)) is not None and not _is_entry(entry):
        raise LlmError("AUTH", f'in {path()}, "{route}" must be JSON of the form {{"api_key": "..."}}.')
    return entry or {}


@contextmanager
def editing() -> Iterator[Entries]:
    """Lock the file and yield its entries. Changes to the entries are saved, unless the block raises."""
    from filelock import FileLock, Timeout

    try:
        seamline_home().mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(f"{path().resolve()}.lock", mode=0o600).acquire(timeout=LOCK_SECONDS)
    except Timeout:
        raise SeamlineError("STORAGE", f"another process has held {path()} for {LOCK_SECONDS} s. End it.") from None
    except OSError as error:
        raise SeamlineError("STORAGE", f"cannot lock {path()}: {error.strerror}.") from None
    with lock:
        entries = read()
        before = json.dumps(entries)
        yield entries
        if json.dumps(entries) != before:
            write_privately(path(), json.dumps(entries, indent=2).encode() + b"\n")


def _is_entry(entry: object) -> bool:
    match entry:
        case {"api_key": key}:
            return isinstance(key, str)
        case {"oauth": {"access_token": str(), **rest}}:
            return isinstance(rest.get("expires_at"), int | float | None)
    return False
