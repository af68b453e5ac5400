from __future__ import annotations

import errno
import os
import stat
from importlib import util
from io import BufferedReader
from typing import Any


def open_file(path: str) -> BufferedReader:
    """Only a regular file, and with no waiting."""
    # Without O_NONBLOCK, opening a FIFO would wait for a writer. A link now would be one put there since the permit.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", path)
    return open(descriptor, "rb")


def read_file(path: str, start: int, size: int) -> bytes:
    with open_file(path) as file:
        file.seek(start)
        if size > 1 << 20:  # Python sets aside all that is asked for. A file in /proc claims a size of 0.
            size = min(size, os.fstat(file.fileno()).st_size + (1 << 20))
        return file.read(size)


def source_of(module: str) -> str:
    """Without importing it."""
    spec: Any = util.find_spec(module)
    return str(spec.loader.get_data(spec.origin).decode())  # The loader that pytest puts in has no `get_source`.
