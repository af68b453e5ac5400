"""The saved copies of files. Each copy is named by its SHA-256, so all sessions and their forks share the copies."""

import hashlib
from pathlib import Path

from seamline._util.errors import SeamlineError
from seamline._util.home import seamline_home
from seamline._util.storage import sync_folder, write_privately

MAX_BYTES = 64 << 20


def digest_of(content: bytes | None) -> str | None:
    """Return the SHA-256 of `content`. None means "no file", both as a content and as a digest."""
    return None if content is None else hashlib.sha256(content).hexdigest()


def path_of(digest: str) -> Path:
    return seamline_home() / "checkpoints" / digest


def save(content: bytes) -> None:
    """Save a copy, and sync it so that it survives a power failure."""
    path = path_of(hashlib.sha256(content).hexdigest())
    try:
        if load(path.name) is None:
            write_privately(path, content)
        path.touch()  # Users delete old copies by modification time.
        sync_folder(path.parent)
        sync_folder(path.parent.parent)
    except OSError as error:
        raise SeamlineError("STORAGE", f"cannot write {path}: {error.strerror}.") from None


def load(digest: str) -> bytes | None:
    """Return the content of a copy, or None if the copy is missing or damaged."""
    try:
        content = path_of(digest).read_bytes()
    except OSError:
        return None
    return content if digest_of(content) == digest else None
