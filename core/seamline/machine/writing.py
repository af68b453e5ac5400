"""Writes files so that a crash leaves either the old content or the new, and the file's attributes do not change."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from seamline.machine.reading import read_source

LOCK_SECONDS = 5
# These errors mean that a new file cannot replace the old file, due to its folder, owner, attributes or a bind mount.
_IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EBUSY, errno.EROFS)
_CONTENT_ATTRIBUTES = ("security.capability", "security.ima", "security.evm")  # The kernel drops or renews these.
_GET_FLAGS, _CHATTR_FLAGS = 0x80086601, 0x028080CF  # Linux's FS_IOC_GETFLAGS, and those flags that a user can set.
# The script waits for a line. If its input ends first, we have died. A shell starts ten times as fast as Python.
_CLEANUP_SCRIPT = 'trap "" HUP INT TERM; read _ || command -p rm -rf -- "$0"*'


def write_file(path: str, content: bytes) -> None:
    while True:
        with suppress(FileChanged):  # Another writer got there first, so try again.
            if not os.path.lexists(path):
                return _create(path, content)
            with _open_locked(path) as old:
                return _replace_content(path, content, old, lambda: None)


def write_if_unchanged(path: str, content: bytes | None, sha256: str | None) -> None:
    """See `Disk.write_if_unchanged`. Writers lock the file itself, so all the worlds on one machine take turns."""
    if sha256 is None:
        return None if content is None else _create(path, content)
    with _open_locked(path) as old:

        def check() -> None:
            before, digest, at = os.fstat(old), hashlib.sha256(), 0
            while block := os.pread(old, 1 << 20, at):
                digest.update(block)
                at += len(block)
            if digest.hexdigest() != sha256 or not _is_unchanged(path, before):
                raise FileChanged(path)

        check()
        return os.unlink(path) if content is None else _replace_content(path, content, old, check)


class FileChanged(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(errno.ESTALE, "Something else has changed it", path)


def _is_unchanged(path: str, file: os.stat_result) -> bool:
    with suppress(FileNotFoundError):
        now = os.lstat(path)
        return os.path.samestat(now, file) and (now.st_ctime_ns, now.st_size) == (file.st_ctime_ns, file.st_size)
    return False


@contextmanager
def _open_locked(path: str) -> Iterator[int]:
    """Open the file for writing and lock it. This refuses a read-only file, although a rename could replace it."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        descriptor = _open_for_writing(path)
    except FileNotFoundError:
        raise FileChanged(path) from None
    try:
        deadline = time.monotonic() + LOCK_SECONDS
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise OSError(errno.EAGAIN, "Another program has it locked. Try again when that has ended", path)
            time.sleep(0.005)
        yield descriptor
    finally:
        os.close(descriptor)


def _open_for_writing(path: str) -> int:
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(path, os.O_RDWR | flags)
    except OSError as error:
        if error.errno == errno.ETXTBSY:  # A running program can still be replaced by a rename.
            return os.open(path, os.O_RDONLY | flags)
        raise


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Without locks, the check just before the write is the only protection.
        return not isinstance(error, BlockingIOError)
    return True


def _create(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _write_temp_file(path, content, None) as temporary:
        try:
            os.link(temporary, path)  # Unlike a rename, this fails if a file has appeared there.
        except OSError:
            if os.path.lexists(path):
                raise FileChanged(path) from None
            os.replace(temporary, path)  # The file system has no hard links.


def _replace_content(path: str, content: bytes, old: int, check: Callable[[], None]) -> None:
    """Rename a new file over the old file. If that would lose a hard link or an attribute, write in place."""
    # Where Python cannot copy extended attributes, as on macOS, only a change in place keeps them.
    if os.fstat(old).st_nlink == 1 and hasattr(os, "listxattr"):
        try:
            with _write_temp_file(path, content, old) as temporary:
                check()  # Check again, since writing took time and an editor takes no lock.
                os.replace(temporary, path)
                return
        except OSError as error:
            if error.errno not in _IRREPLACEABLE:
                raise
    if not os.path.samestat(os.lstat(path), os.fstat(old)):
        raise FileChanged(path)
    check()
    script = "-I", "-S", "-c", read_source("seamline.machine.write_in_place")
    argv = [sys.executable, *script, str(old), str(len(content))]
    status = subprocess.run(argv, input=content, capture_output=True, pass_fds=[old], start_new_session=True).returncode
    if status:
        number = status if status > 0 else errno.EINTR
        raise OSError(number, os.strerror(number), path)


@contextmanager
def _write_temp_file(path: str, content: bytes, old: int | None) -> Iterator[str]:
    """Write the content to a temporary file beside `path`, with the attributes of the old file."""
    with temp_prefix(folder := os.path.dirname(path), ".seamline-") as name:
        temporary, mode = os.path.join(folder, f"{name}.tmp"), 0o666 if old is None else 0o600
        try:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
                file.flush()
                if old is not None:
                    _copy_attributes(old, file.fileno())
                os.fsync(file)
            yield temporary
        except OSError as error:
            error.filename = path  # Report the real path, not the temporary name.
            raise
        finally:
            with suppress(OSError):
                os.unlink(temporary)


def _copy_attributes(old: int, new: int) -> None:
    """Copy the owner, the mode and the extended attributes, which include ACLs and security labels."""
    info = os.fstat(old)
    os.fchown(new, info.st_uid, info.st_gid)
    wanted, present = _extended_attributes(old), _extended_attributes(new)
    for name in present.keys() - wanted.keys():  # Such as the default ACL of the folder.
        os.removexattr(new, name)
    for name, value in wanted.items() - present.items():
        os.setxattr(new, name, value)
    os.fchmod(new, stat.S_IMODE(info.st_mode))
    if _chattr_flags(old) != _chattr_flags(new):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))


def _extended_attributes(file: int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file)
    except OSError:  # The file system has no extended attributes.
        return {}
    return {name: os.getxattr(file, name) for name in names if name not in _CONTENT_ATTRIBUTES}


def _chattr_flags(file: int) -> int:
    with suppress(OSError):
        return int.from_bytes(fcntl.ioctl(file, _GET_FLAGS, bytes(8))[:4], sys.byteorder) & _CHATTR_FLAGS
    return 0


@contextmanager
def temp_prefix(folder: str, prefix: str) -> Iterator[str]:
    """Yield `prefix`, made unique. If this process dies inside the block, `folder/prefix*` is removed."""
    prefix += os.urandom(6).hex()
    with ExitStack() as stack:
        with suppress(OSError):  # If the shell cannot start, continue without the clean-up.
            cleaner = subprocess.Popen(
                ["/bin/sh", "-c", _CLEANUP_SCRIPT, os.path.join(folder, prefix)],
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.callback(cleaner.communicate, b"\n")
        yield prefix
