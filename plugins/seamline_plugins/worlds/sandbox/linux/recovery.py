"""Cleans up after the last command if Seamline is killed before it can: `python -m ...recovery FOLDER`.

A shell waits on a pipe from Seamline, and starts this only if the pipe closes with nothing written to it.
"""

import sys
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import scratch
from seamline_plugins.worlds.sandbox.linux.workspace import Workspace

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if (saved := folder / scratch.UNFINISHED).exists():
        Workspace.recover(saved)
    scratch.remove(folder)
