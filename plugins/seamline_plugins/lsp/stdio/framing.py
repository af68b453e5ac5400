"""The protocol's messages as bytes: headers, an empty line, and JSON."""

import re
from collections.abc import AsyncIterator
from typing import Any

from seamline.subprocess import Output
from seamline.text import from_json, to_json

MAX_MESSAGE_BYTES = 64 << 20
_CHUNK = 1 << 16
_MAX_HEADER_BYTES = 1024
# Not anchored, so that what a server or its launcher prints between messages is passed over.
_HEADERS = re.compile(rb"content-length: *(\d{1,20}) *\r?\n(?:[\w-]{1,50}:[^\r\n]{0,200}\r?\n){0,3}\r?\n", re.I)


def framed(message: dict[str, Any]) -> bytes:
    body = to_json({"jsonrpc": "2.0", **message})
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


async def messages(output: Output) -> AsyncIterator[Any]:
    """Until `output` ends. A message that is too large, or is not JSON, is a `ValueError`."""
    buffer = bytearray()
    while True:
        if not (headers := _HEADERS.search(buffer)):
            del buffer[:-_MAX_HEADER_BYTES]
            if not (data := await output.read(_CHUNK)):
                return
            buffer += data
            continue
        start, size = headers.end(), int(headers[1])
        if size > MAX_MESSAGE_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_MESSAGE_BYTES >> 20} MiB")
        while len(buffer) < start + size:
            if not (data := await output.read(_CHUNK)):
                return
            buffer += data
        yield from_json(buffer[start : start + size].decode(errors="replace"))
        del buffer[: start + size]
