"""A plugin that records how much of the session's log has been synced, in the file that $SYNCED names."""

import os
from pathlib import Path

from seamline import hookimpl


def record_syncs(sync):
    def sync_and_record(file):
        opened = Path("/proc/self/fd", str(file if isinstance(file, int) else file.fileno()))
        size = opened.stat().st_size
        sync(file)
        if opened.readlink().suffix == ".jsonl":
            with open(os.environ["SYNCED"], "a") as notes:
                notes.write(f"{size}\n")

    return sync_and_record


@hookimpl
def apply(ctx):
    os.fsync, os.fdatasync = record_syncs(os.fsync), record_syncs(os.fdatasync)
