"""Writing a file so that a crash leaves the old content or the new, and nothing else about the file changes."""

from __future__ import annotations

import errno
import os
import stat
import subprocess
import sys
from contextlib import suppress

from seamline.machine.litter import swept_after_a_kill
from seamline.machine.sources import source_of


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
    with swept_after_a_kill(folder := os.path.dirname(path), ".seamline-") as name:
        temporary = os.path.join(folder, f"{name}.tmp")
        try:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as file:
                file.write(content)
                file.flush()
                if old:
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fsync(file)
            os.replace(temporary, path)
        except OSError as error:
            with suppress(OSError):
                os.unlink(temporary)
            raise OSError(error.errno, error.strerror, path) from None  # The temporary name means nothing to anyone.


def _overwrite(path: str, content: bytes) -> None:
    """In place, where a new file could not stand in for the old."""
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
        script = "-I", "-S", "-c", source_of("seamline.machine.overwriter")
        status = subprocess.run(
            [sys.executable, *script, str(file.fileno()), str(len(content))],
            input=content,
            capture_output=True,
            pass_fds=[file.fileno()],
            start_new_session=True,
        ).returncode
    if status:
        number = status if status > 0 else errno.EINTR
        raise OSError(number, os.strerror(number), path)
