"""Contents of files, each in a private file named by its SHA-256. All sessions share them, so a fork has its own."""

import asyncio
import hashlib
import os
from pathlib import Path

from seamline._util.errors import SeamlineError
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately

MAX_BYTES = 64 << 20


def digest_of(content: bytes | None) -> str | None:
    """None stands for no file, as a content and as a digest."""
    return None if content is None else hashlib.sha256(content).hexdigest()


def path_of(digest: str) -> Path:
    return seamline_home() / "checkpoints" / digest


def has(digest: str) -> bool:
    return _load(digest) is not None


async def keep(content: bytes) -> None:
    """After this, it survives the death of the machine."""
    await asyncio.to_thread(_keep, content)


async def load(digest: str) -> bytes | None:
    """None if the copy is gone or damaged."""
    return await asyncio.to_thread(_load, digest)


def _keep(content: bytes) -> None:
    path = path_of(hashlib.sha256(content).hexdigest())
    try:
        if not has(path.name):
            write_privately(path, content)
        path.touch()  # Whoever clears out old copies goes by this time.
        for folder in path.parents[:2]:  # A new name is part of its folder.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except OSError as error:
        raise SeamlineError("STORAGE", f"cannot write {path}: {error.strerror}.") from None


def _load(digest: str) -> bytes | None:
    try:
        content = path_of(digest).read_bytes()
    except OSError:
        return None
    return content if digest_of(content) == digest else None
