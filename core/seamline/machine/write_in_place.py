"""A script that overwrites an open file with its stdin. The arguments are `DESCRIPTOR SIZE`. The status is an errno.

The script is a separate process, so that killing the harness cannot leave the file half written.
"""

import errno
import os
import sys


def overwrite(descriptor: int, content: memoryview) -> None:
    """Write the part beyond the old end first, so that a full disk leaves the old content intact."""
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
    if len(received := sys.stdin.buffer.read()) != int(sys.argv[2]):  # The harness died while sending.
        sys.exit(errno.EPIPE)
    try:
        overwrite(int(sys.argv[1]), memoryview(received))
    except OSError as error:
        sys.exit(error.errno)
