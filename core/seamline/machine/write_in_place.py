"""A script that writes its input over an open file. Its arguments are `DESCRIPTOR SIZE`, and its status is an errno.

It is a process of its own so that, once it has begun, killing the harness cannot stop it halfway.
"""

import errno
import os
import sys


def overwrite(descriptor: int, content: memoryview) -> None:
    """The file grows first, so a full disk harms nothing."""
    size = os.fstat(descriptor).st_size
    try:
        write_at(descriptor, content[size:], size)
    except OSError:
        os.ftruncate(descriptor, size)
        raise
    write_at(descriptor, content[:size], 0)
    os.ftruncate(descriptor, len(content))
    os.fsync(descriptor)


def write_at(descriptor: int, rest: memoryview, offset: int) -> None:
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written


if __name__ == "__main__":
    if len(given := sys.stdin.buffer.read()) != int(sys.argv[2]):  # The harness died before it had sent all.
        sys.exit(errno.EPIPE)
    try:
        overwrite(int(sys.argv[1]), memoryview(given))
    except OSError as error:
        sys.exit(error.errno)
