"""Writes the files that Seamline keeps in its home, and takes the digests of files."""

import hashlib
import os
from pathlib import Path

from seamline._util.errors import SeamlineError
from seamline._util.home import seamline_home


def write_privately(path: Path, content: bytes) -> None:
    """Replace a file atomically, with mode 0600. If the path is a link, the target of the link is replaced."""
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


def digest_of(path: Path) -> str | None:
    """Return the SHA-256 of a regular file, or None if there is no such file that can be read."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power failure. Syncing a new file does not sync the file's name."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
