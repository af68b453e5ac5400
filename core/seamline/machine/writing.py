"""Writing a file so that a crash leaves the old content or the new, and nothing else about the file changes."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress


def write_file(path: str, content: bytes) -> None:
    try:
        old = os.lstat(path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return _replace(path, content, None)
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    if not os.access(path, os.W_OK):  # Renaming over it would work, and would defeat its owner's wish.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    if old.st_nlink > 1:
        return _overwrite(path, content)
    try:
        return _replace(path, content, old)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY):  # Its folder, its owner, or a bind mount.
            raise
    return _overwrite(path, content)


def _replace(path: str, content: bytes, old: os.stat_result | None) -> None:
    temporary = os.path.join(os.path.dirname(path), f".seamline-{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as file:
            file.write(content)
            file.flush()
            if old:
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _overwrite(path: str, content: bytes) -> None:
    """In place, where a new file could not stand in for the old. It grows first, so a full disk harms nothing."""
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        try:
            rest = memoryview(content)[size:]
            while rest:
                rest = rest[os.write(file.fileno(), rest) :]
        except OSError:
            os.ftruncate(file.fileno(), size)
            raise
        file.seek(0)
        file.write(content[:size])
        file.truncate(len(content))
        os.fsync(file)
