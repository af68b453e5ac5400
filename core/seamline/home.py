import os
from pathlib import Path


def seamline_home() -> Path:
    """The folder that holds `config.yaml`, `auth.json`, `profiles/` and `sessions/`. It may not exist yet."""
    return Path(os.environ.get("SEAMLINE_HOME") or "~/.seamline").expanduser().absolute()
