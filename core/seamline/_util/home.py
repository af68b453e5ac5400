"""Finds Seamline's home folder."""

import os
from functools import lru_cache
from pathlib import Path

_path = lru_cache(1)(Path)  # Each turn asks for the home, and making a Path is slow.


def seamline_home() -> Path:
    """Return `$SEAMLINE_HOME`, or `~/.seamline`: the folder of settings and sessions. It may not exist yet."""
    path = os.path.expanduser(os.environ.get("SEAMLINE_HOME") or "~/.seamline")
    return _path(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
