"""A plugin that notes, in the file that SYNCED names, how much of the session's log has been synced."""

import os
from pathlib import Path

from seamline import hookimpl


def witnessed(sync):
    def syncing(file):
        opened = Path("/proc/self/fd", str(file if isinstance(file, int) else file.fileno()))
        size = opened.stat().st_size
        sync(file)
        if opened.readlink().suffix == ".jsonl":
            with open(os.environ["SYNCED"], "a") as notes:
                notes.write(f"{size}\n")

    return syncing


@hookimpl
def apply(ctx):
    os.fsync, os.fdatasync = witnessed(os.fsync), witnessed(os.fdatasync)
