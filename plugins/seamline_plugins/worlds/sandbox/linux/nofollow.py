"""File operations that follow no symbolic link, for folders that a sandboxed command can change at any moment."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

MAX_READ_BYTES = 1 << 30
_FLAGS = {"rb": os.O_RDONLY, "ab": os.O_WRONLY | os.O_CREAT | os.O_APPEND, "xb": os.O_WRONLY | os.O_CREAT | os.O_EXCL}
_SHARED = stat.S_ISGID | stat.S_IWGRP
Stamp = tuple[int, int, int]  # The inode, modification time and size. A stamp changes when its file changes.


def to_stamp(found: os.stat_result) -> Stamp:
    return found.st_ino, found.st_mtime_ns, found.st_size


def read_stamp(path: Path | str) -> Stamp | None:
    try:
        return to_stamp(os.lstat(path))
    except OSError:
        return None


@contextmanager
def anchor(path: Path, *, make_folders: bool = False) -> Iterator[str]:
    """Yield a name for the absolute `path` that keeps leading into the same folder, even if folders are renamed."""
    folder = os.open("/", os.O_PATH)
    try:
        for part in path.parts[1:-1]:
            if is_new := make_folders and not os.access(part, os.F_OK, dir_fd=folder):
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            above, folder = folder, os.open(part, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            if is_new:
                _share_with_group(folder, above)
            os.close(above)
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def open_file(path: Path, mode: str = "rb") -> BinaryIO:
    """Open a regular file. Anything else is an error, so this never blocks."""
    with anchor(path, make_folders=mode != "rb") as name:
        descriptor = os.open(name, _FLAGS[mode] | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        if mode != "rb":
            _share_with_group(descriptor, os.path.dirname(name))
    if not stat.S_ISREG(kind := os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EISDIR if stat.S_ISDIR(kind) else errno.EINVAL, "Not a regular file", str(path))
    return open(descriptor, "rb") if mode == "rb" else open(descriptor, "wb")


def read(path: Path) -> bytes:
    """Return the file's content, or b"" if there is no file."""
    try:
        with open_file(path) as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_READ_BYTES:
                raise OSError(errno.EFBIG, "Over 1 GiB", str(path))
            return file.read(size)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


def create(path: Path, content: bytes) -> None:
    with open_file(path, "xb") as file:
        file.write(content)


def copy_if_possible(file: Path, target: Path) -> None:
    """Copy a regular file, unless `target` exists."""
    with suppress(OSError), open_file(file) as old, open_file(target, "xb") as new:
        shutil.copyfileobj(old, new)


def rename(path: Path, target: Path) -> None:
    with anchor(path) as old, anchor(target, make_folders=True) as new:
        os.rename(old, new)


def remove(path: Path) -> None:
    """Remove a file, or a folder with all its content."""
    with suppress(FileNotFoundError, NotADirectoryError), anchor(path) as name:
        try:
            os.unlink(name)
        except IsADirectoryError:
            shutil.rmtree(name)


def copy_tree(folder: Path, target: Path) -> None:
    """Copy the folders, and the regular files that `target` lacks."""
    for parent, _, names in os.walk(folder):
        with anchor((destination := target / Path(parent).relative_to(folder)) / "any", make_folders=True):
            for name in names:
                copy_if_possible(Path(parent, name), destination / name)


def grant_owner_access(folder: Path) -> None:
    with suppress(OSError), anchor(folder) as name:
        descriptor = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.chmod(f"/proc/self/fd/{descriptor}", os.fstat(descriptor).st_mode | stat.S_IRWXU)
        finally:
            os.close(descriptor)


def _share_with_group(descriptor: int, folder: int | str) -> None:
    """Give the group the owner's permissions, as git does with `core.sharedRepository`."""
    with suppress(OSError):
        if os.stat(folder).st_mode & _SHARED == _SHARED:
            mode = os.fstat(descriptor).st_mode
            os.chmod(f"/proc/self/fd/{descriptor}", mode | (mode & stat.S_IRWXU) >> 3)
