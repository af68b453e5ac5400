"""Reads files without blocking on special files, and without following a final symbolic link."""

from __future__ import annotations

import codecs
import errno
import os
import stat
from functools import cache
from importlib import util
from io import BufferedReader
from typing import Any

# UTF-32 is first, since its little-endian mark begins with that of UTF-16.
_CODECS_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def open_file(path: str) -> BufferedReader:
    """Open a regular file for reading, or raise `OSError`."""
    # Without O_NONBLOCK, opening a FIFO would block. A link here must have been added after the permit was granted.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return open(descriptor, "rb")


def read_file(path: str, start: int, size: int) -> bytes:
    with open_file(path) as file:
        file.seek(start)
        if size > 1 << 20:  # Python allocates `size` bytes up front. A file in /proc reports a size of 0.
            size = min(size, os.fstat(file.fileno()).st_size + (1 << 20))
        return file.read(size)


def encoding_of(start: bytes) -> str:
    """Return the codec for a file that begins with `start`: the one that its byte-order mark names, or else UTF-8.

    The codec decodes the mark as U+FEFF. So it fits any part of the file, and the text encodes back to the same bytes.
    """
    return next((name for mark, name in _CODECS_BY_MARK.items() if start.startswith(mark)), "utf-8")


@cache
def read_source(module: str) -> str:
    """Return a module's source code without importing the module."""
    spec: Any = util.find_spec(module)
    return str(spec.loader.get_data(spec.origin).decode())  # Pytest's loader has no `get_source`.
