import os
from functools import lru_cache
from pathlib import Path

from seamline.kernel.errors import SeamlineError

_path = lru_cache(1)(Path)  # Each turn asks for the home, and making a Path is slow.


def seamline_home() -> Path:
    """The folder of `config.yaml`, `auth.json`, `profiles/`, `models/` and `sessions/`. It may not exist yet."""
    path = os.path.expanduser(os.environ.get("SEAMLINE_HOME") or "~/.seamline")
    return _path(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))


def default_model_file() -> Path:
    return seamline_home() / "default-model.yaml"


def write_privately(path: Path, content: bytes) -> None:
    """Replace a file in one step, with mode 0600. If it is a link, the link stays and its target is replaced."""
    import tempfile

    try:
        seamline_home().mkdir(0o700, parents=True, exist_ok=True)
        (path := path.resolve()).parent.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=path.parent) as folder:
            with open(os.open(new := Path(folder, path.name), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)
            new.replace(path)
    except OSError as error:
        raise SeamlineError("STORAGE", f"cannot write {path}: {error.strerror}. It was left as it is.") from None
