"""A file of JSON lines that keeps each line whole through a crash or a full disk."""

import asyncio
import json
import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any

from seamline._util.errors import SeamlineError
from seamline.text import to_json

FORMAT = 1
Record = dict[str, Any]
ExpectedType = dict[str, type | UnionType]  # The keys that each record has.
MAX_LINE_BYTES = 256 << 20  # More than the longest answer takes.
_OPENING = b'{"format":'


class Records:
    """The file is opened anew for each write, so that none goes to a copy that an editor has since replaced."""

    def __init__(self, path: Path, shape: ExpectedType) -> None:
        self.path = path
        self._shape = shape
        self.torn = b""  # Half a last line, if reading found one.

    def read(self) -> Iterator[tuple[int, Record]]:
        """Each with the number of its line. A file that has anything else in it is refused."""
        if not self.path.exists():
            return
        with storing(self.path), self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise self.foreign(number)
                if record := self._parsed(line):
                    yield number, record
                elif _is_torn(line):
                    self.torn = line
                elif line.removeprefix(BOM_UTF8).strip():
                    raise self.foreign(number)

    def foreign(self, number: int) -> SeamlineError:
        advice = "Give another --out, or if the file is a batch's, mend or delete that line."
        return SeamlineError("USAGE", f"{self.path}:{number}: no batch wrote this line. {advice}")

    def make_ready(self) -> None:
        """After reading it all: create the file, or see that it ends in a whole line."""
        with storing(self.path), self.path.open("a+b") as file:
            size = file.truncate(file.tell() - len(self.torn))
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            _sync_folder(self.path)
        self.torn = b""

    def clear(self) -> None:
        with storing(self.path):
            os.truncate(self.path, 0)
        self.torn = b""

    def append(self, *records: Record) -> None:
        """All or none. After this, they survive the death of the process."""
        content = memoryview(b"".join(to_json({"format": FORMAT} | record) + b"\n" for record in records))
        with storing(self.path), self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while content:
                    content = content[file.write(content) :]
            except OSError:
                file.truncate(size)
                raise

    async def sync(self) -> None:
        """After this, they survive the death of the machine."""
        with storing(self.path), self.path.open("ab") as file:
            await asyncio.to_thread(os.fsync, file.fileno())

    def remove(self, numbers: Container[int]) -> None:
        """Take out those lines, all or none."""
        draft = self.path.with_name(f"{self.path.name}.{os.urandom(4).hex()}.tmp")
        with storing(self.path), self.path.open("rb") as old, draft.open("xb") as new:
            try:
                shutil.copymode(self.path, draft)
                new.writelines(line for number, line in enumerate(old, 1) if number not in numbers)
                new.flush()
                os.fsync(new)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
            _sync_folder(self.path)

    def _parsed(self, line: bytes) -> Record | None:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            return None
        if not (isinstance(record, dict) and type(record.get("format")) is int):
            return None
        if record["format"] > FORMAT:
            formats = f"format {record['format']}, and this Seamline reads up to {FORMAT}"
            raise SeamlineError("USAGE", f"{self.path} has {formats}. Upgrade Seamline, or give another --out.")
        fits = all(key in record and isinstance(record[key], kind) for key, kind in self._shape.items())
        return record if fits else None


def _is_torn(line: bytes) -> bool:
    """Whether it is a record's start and no more. A loss of power can leave zeros for the rest."""
    if line.endswith(b"\n") or not _OPENING.startswith(line.rstrip(b"\0")[: len(_OPENING)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def _sync_folder(path: Path) -> None:
    """A file's name is part of its folder."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def storing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot keep {path}: {error.strerror}. Mend that and run the batch again, which loses nothing."
        raise SeamlineError("STORAGE", message) from error
