"""Temporary files that go even if this process is killed."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# It waits for a line. If its input ends without one, we are dead. A shell starts ten times as fast as Python.
_SWEEPER = 'trap "" HUP INT TERM; read _ || command -p rm -rf -- "$0"*'


@contextmanager
def swept_after_a_kill(folder: str, prefix: str) -> Iterator[str]:
    """Gives `prefix`, made unique. If we die inside this block, all in `folder` that begins with it is removed."""
    prefix += os.urandom(6).hex()
    with ExitStack() as stack:
        with suppress(OSError):  # With no shell, or no room for a process, the work still matters more than this.
            sweeper = subprocess.Popen(
                ["/bin/sh", "-c", _SWEEPER, os.path.join(folder, prefix)],
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.callback(sweeper.communicate, b"\n")
        yield prefix
