"""The messages between the harness and the host server: one JSON array on each line, in ASCII to suit any pipe.

    to the server     ["call", ID, METHOD, *ARGUMENTS], ["cancel", ID], ["heartbeat"]
    from the server   ["ready"], ["done", ID, VALUE], ["failed", ID, ERRNO, TEXT, PATH], ["heartbeat"],
                      ["stdout" or "stderr", PROGRAM, BYTES], ["exit", PROGRAM, STATUS]

Both ends always come from the same release, so this format may change freely.
"""

from __future__ import annotations

import base64
import errno
import json
from collections.abc import Iterator
from typing import Any

MAX_LINE_BYTES = 256 << 20
WINDOW_BYTES = 1 << 20  # How far a program's output may run ahead of its reader.
_BYTES = "\0"  # The key that marks bytes. No path or variable can have this name.


def encode(*message: object) -> bytes:
    return json.dumps(message, default=lambda data: {_BYTES: base64.b64encode(data).decode()}).encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=lambda fields: base64.b64decode(fields[_BYTES]) if _BYTES in fields else fields)


def serialize_error(error: Exception) -> tuple[str | None, str, str | None]:
    """Return the errno, text and path. The errno is sent by name, since the numbers differ between systems."""
    if isinstance(error, ValueError):
        return None, str(error), None
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return errno.errorcode[error.errno], str(error.strerror), error.filename
    return "EIO", f"{type(error).__name__}: {error}", None


def deserialize_error(name: str | None, text: str, path: str | None) -> Exception:
    return ValueError(text) if name is None else OSError(getattr(errno, name, errno.EIO), text, path)


class LineSplitter:
    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes]:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self.unfinished = bytes(self.unfinished + end), bytearray()
            yield line
        self.unfinished += rest
        if len(self.unfinished) > MAX_LINE_BYTES:
            raise ValueError(f"a message is over {MAX_LINE_BYTES >> 20} MiB")
