"""A file of JSON lines in which a crash or a full disk never leaves a partial record."""

import asyncio
import json
import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType

from seamline import SeamlineError
from seamline._util import Json
from seamline._util.storage import sync_folder
from seamline.text import to_json

FORMAT = 1
Fields = dict[str, type | UnionType]  # The keys that each record must have, with their types.
MAX_LINE_BYTES = 256 << 20  # Larger than the longest answer.
_PREFIX = b'{"format":'


class RecordFile:
    """The file is reopened for each write, so that no write goes to a file that an editor has replaced."""

    def __init__(self, path: Path, fields: Fields) -> None:
        self.path = path
        self._fields = fields
        self.torn = b""  # A partial last line, if `read` found one.

    def read(self) -> Iterator[tuple[int, Json]]:
        """Yield each record with its line number. Raises if the file has a line that is not a record."""
        if not self.path.exists():
            return
        with storage_errors(self.path), self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise self.foreign_line_error(number)
                if record := self._parse(line):
                    yield number, record
                elif _is_torn(line):
                    self.torn = line
                elif line.removeprefix(BOM_UTF8).strip():
                    raise self.foreign_line_error(number)

    def foreign_line_error(self, number: int) -> SeamlineError:
        advice = "Give another --out, or if the file is a batch's, fix or delete that line."
        return SeamlineError("USAGE", f"{self.path}:{number}: no batch wrote this line. {advice}")

    def repair(self) -> None:
        """Create the file, or remove the torn last line that `read` found. Call this after reading the entire file."""
        with storage_errors(self.path), self.path.open("a+b") as file:
            size = file.truncate(file.tell() - len(self.torn))
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            sync_folder(self.path.parent)
        self.torn = b""

    def clear(self) -> None:
        with storage_errors(self.path):
            os.truncate(self.path, 0)
        self.torn = b""

    def append(self, *records: Json) -> None:
        """Append all the records or none. They then survive a crash of the process."""
        content = memoryview(b"".join(to_json({"format": FORMAT} | record) + b"\n" for record in records))
        with storage_errors(self.path), self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while content:
                    content = content[file.write(content) :]
            except OSError:
                file.truncate(size)
                raise

    async def sync(self) -> None:
        """Make the appended records survive a power failure."""
        with storage_errors(self.path), self.path.open("ab") as file:
            await asyncio.to_thread(os.fsync, file.fileno())

    def remove(self, numbers: Container[int]) -> None:
        """Remove the lines with these numbers, atomically."""
        temporary = self.path.with_name(f"{self.path.name}.{os.urandom(4).hex()}.tmp")
        with storage_errors(self.path), self.path.open("rb") as old, temporary.open("xb") as new:
            try:
                shutil.copymode(self.path, temporary)
                new.writelines(line for number, line in enumerate(old, 1) if number not in numbers)
                new.flush()
                os.fsync(new)
                temporary.replace(self.path)
            finally:
                temporary.unlink(missing_ok=True)
            sync_folder(self.path.parent)

    def _parse(self, line: bytes) -> Json | None:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            return None
        if not (isinstance(record, dict) and type(record.get("format")) is int):
            return None
        if record["format"] > FORMAT:
            formats = f"format {record['format']}, and this Seamline reads up to {FORMAT}"
            raise SeamlineError("USAGE", f"{self.path} has {formats}. Upgrade Seamline, or give another --out.")
        fits = all(key in record and isinstance(record[key], kind) for key, kind in self._fields.items())
        return record if fits else None


def _is_torn(line: bytes) -> bool:
    """Whether the line is only the start of a record. A power failure can leave zeros in place of the rest."""
    if line.endswith(b"\n") or not _PREFIX.startswith(line.rstrip(b"\0")[: len(_PREFIX)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot keep {path}: {error.strerror}. Fix that and run the batch again, which loses nothing."
        raise SeamlineError("STORAGE", message) from error
