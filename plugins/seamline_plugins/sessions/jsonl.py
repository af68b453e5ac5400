"""Stores each session in `$SEAMLINE_HOME/sessions/<id>.jsonl`: a private, append-only file with one event a line."""

import asyncio
import errno
import fcntl
import mmap
import os
import re
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from seamline import Context, Finding, SeamlineError, hookimpl, seamline_home
from seamline._util import event_types, logger
from seamline._util.storage import sync_folder
from seamline.sessions import Damage, Event, Session, Summary

inject = ["sessions"]

MAX_LINE_BYTES = 256 << 20
_ID = re.compile(r"[\w .()-]{1,100}")
_ADVICE = "Fix that, or set SEAMLINE_HOME to a folder that you can write to."


@hookimpl
def apply(ctx: Context) -> None:
    path = seamline_home() / "sessions"
    ctx.sessions.register(["jsonl"], JsonlStore(path))

    @ctx.doctor
    async def check_folder(session: Session) -> AsyncIterator[Finding]:
        nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
            yield Finding("ok", f"sessions are kept in {path}")
        else:
            yield Finding("problem", f"{nearest} is not a folder that you can write to.", _ADVICE)


class JsonlStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    async def create(self, id: str) -> "JsonlLog":
        if not _ID.fullmatch(id):  # The id may come from another store.
            raise SeamlineError("USAGE", f'"{id}" cannot name a file. To give the session a new id, use --fork.')
        with _storage_errors(self.path):
            if not self.path.is_dir():
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.path.mkdir(0o700, exist_ok=True)
            return JsonlLog(self.path / f"{id}.jsonl", is_new=True)

    async def open(self, id: str) -> "JsonlLog":
        with _storage_errors(self.path):
            return JsonlLog(self._find_log(id), is_new=False)

    async def read(self, id: str) -> AsyncIterator[Event | Damage]:
        path, expected = self._find_log(id), 1
        with _storage_errors(path), path.open("rb") as file:
            for number, line in enumerate(_read_lines(file), 1):
                if event := Event.from_line(line):
                    if expected and event.seq != expected:
                        yield Damage(f"{path}:{number}", f"event {expected} should be here, not {event.seq}")
                    expected = event.seq + 1
                    yield event
                elif line.strip() and line.endswith(b"\n"):
                    expected = 0
                    yield Damage(f"{path}:{number}", "this line is not an event")
                if not line.endswith(b"\n"):  # A writer may be in the middle of this line, so stop here.
                    return
                if number % 4096 == 0:
                    await asyncio.sleep(0)  # A long log must not hold up other sessions.

    async def summaries(self) -> AsyncIterator[Summary]:
        with _storage_errors(self.path):
            times = await asyncio.to_thread(self._modified_times)
        for path in sorted(times, key=times.__getitem__, reverse=True):
            try:
                summary = _read_summary(path, times[path] // 1_000_000)
            except OSError as error:
                _warn_skipped(path, error.strerror)
            else:
                yield summary

    def _modified_times(self) -> dict[Path, int]:
        """Return when each log was last written. A bad entry is skipped, so that it cannot hide the other logs."""
        times = {}
        for name in os.listdir(self.path) if os.path.lexists(self.path) else ():
            if (path := self.path / name).suffix != ".jsonl":
                continue
            try:
                if stat.S_ISREG((found := path.stat()).st_mode):
                    times[path] = found.st_mtime_ns
                else:
                    _warn_skipped(path, "Not an ordinary file")
            except OSError as error:
                _warn_skipped(path, error.strerror)
        return times

    def _find_log(self, id: str) -> Path:
        if not (_ID.fullmatch(id) and (path := self.path / f"{id}.jsonl").is_file()):
            advice = '"seamline sessions list" shows their ids.'
            if os.environ.get("SEAMLINE_POSTGRES_URL"):
                advice += " One in the database needs --patch fleet, or --patch postgres."
            raise SeamlineError("NO_SESSION", f'there is no session "{id}". {advice}')
        return path


class JsonlLog:
    def __init__(self, path: Path, is_new: bool) -> None:
        self.path = path
        self.is_new = is_new
        self.is_tail_checked = is_new
        self.failure: SeamlineError | None = None  # A failed write may leave a partial line, so stop appending.
        self.pid_file = path.with_suffix(".pid")  # Only for the busy message. The lock is a flock on the log.
        self.file = _open_private(path, "xb" if is_new else "ab")
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with _open_private(self.pid_file, "wb") as pid_file:
                pid_file.write(b"%d" % os.getpid())
        except OSError as error:
            self.file.close()
            raise self._busy_error() if isinstance(error, BlockingIOError) else error from None

    def append(self, event: Event) -> None:
        if self.failure:
            raise self.failure
        try:
            if len(line := event.as_line()) >= MAX_LINE_BYTES:
                raise OSError(errno.EFBIG, f"an event is over {MAX_LINE_BYTES >> 20} MiB")
            if not self.is_tail_checked:
                self._move_torn_line()
            self.file.write(line)
        except OSError as error:
            message = f"{_storage_error(self.path, error).message} Then open it again: --resume {self.path.stem}"
            self.failure = SeamlineError("STORAGE", message)
            raise self.failure from error

    async def flush(self) -> None:
        with _storage_errors(self.path):
            self.file.flush()

    async def sync(self) -> None:
        with _storage_errors(self.path):
            self.file.flush()
            await asyncio.to_thread(self._sync)

    async def close(self) -> None:
        with _storage_errors(self.path), self.file:
            self.pid_file.unlink(missing_ok=True)

    def _sync(self) -> None:
        os.fsync(self.file)
        if self.is_new:
            self.is_new = False
            sync_folder(self.path.parent)

    def _move_torn_line(self) -> None:
        """Move a half-written last line, which a crash left, to `<id>.torn`."""
        with _memory_map(self.path) as content:
            start = content.rfind(b"\n") + 1
            tail = content[start:]
        if Event.from_line(tail):
            self.file.write(b"\n")
        elif tail:
            with _open_private(self.path.with_suffix(".torn"), "ab") as torn:
                torn.write(tail + b"\n")
            self.file.truncate(start)
        self.is_tail_checked = True

    def _busy_error(self) -> SeamlineError:
        holder = "another process"
        with suppress(OSError, ValueError):
            holder = f"process {int(self.pid_file.read_bytes())}"
        id = self.path.stem
        advice = f"Wait, or work on a copy: --fork {id}"
        return SeamlineError("SESSION_BUSY", f"{holder} has the session {id} open. {advice}")


def _read_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield lines, split only at LF and never at U+2028. An overlong line is replaced by an invalid line."""
    while line := file.readline(MAX_LINE_BYTES):
        if len(line) < MAX_LINE_BYTES:
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = file.readline(1 << 20)
        yield b"too long\n"


def _warn_skipped(path: Path, cause: str | None) -> None:
    logger.warning("%s is left out of the sessions: %s.", path, cause)


def _read_summary(path: Path, updated: int) -> Summary:
    """Summarise a log from its first lines, so that listing is fast and later damage cannot hide the session."""
    cwd, task, parent = "", "", None
    with path.open("rb") as file:
        for event in filter(None, map(Event.from_line, islice(_read_lines(file), 32))):
            match event:
                case Event(type=event_types.SESSION_START, data={"cwd": str(cwd)}):
                    parent = event.data.get("parent")
                case Event(type=event_types.USER_MESSAGE, data={"content": [{"text": str(task)}, *_]}):
                    break
                case Event(type=event_types.USER_MESSAGE):
                    task = "[no text]"
                    break
    if not os.path.isdir(cwd):
        with _memory_map(path) as content:
            if (at := content.rfind(b'"type":"session/move"')) >= 0:
                moved = Event.from_line(content[content.rfind(b"\n", 0, at) + 1 : content.find(b"\n", at)])
                cwd = str(moved.data.get("cwd", cwd)) if moved else cwd
    return Summary(path.stem, updated, cwd, task[:1000], parent)


def _open_private(path: Path, mode: str) -> BinaryIO:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))  # type: ignore[return-value]


@contextmanager
def _memory_map(path: Path) -> Iterator[mmap.mmap | bytes]:
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:  # An empty file cannot be mapped.
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


@contextmanager
def _storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _storage_error(path, error) from error


def _storage_error(path: Path, error: OSError) -> SeamlineError:
    return SeamlineError("STORAGE", f"cannot keep the session log at {path}: {error.strerror}. {_ADVICE}")
