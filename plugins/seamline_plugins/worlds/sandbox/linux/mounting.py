"""A script that adds mounts to a running sandbox, which bubblewrap cannot do: `mounting.py PID [COVER PATH]...`.

Whoever made a user namespace has every capability in it, so this needs no privilege. What is inside has none.
"""

import ctypes
import fcntl
import os
import sys

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT, MS_BIND, MS_REC = 1, 2, 4, 8, 32, 4096, 16384
SYS_OPEN_TREE, SYS_MOVE_MOUNT, AT_FDCWD, AT_SYMLINK_NOFOLLOW, OPEN_TREE_CLONE, FROM_FD = 428, 429, -100, 256, 1, 4
libc = ctypes.CDLL(None, use_errno=True)


def main(pid: str, *words: str) -> None:
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        checked(libc.setns(owner, 0))
    checked(libc.setns(mounts, 0))
    for cover, path in zip(words[::2], words[1::2], strict=True):
        if os.path.lexists(path):  # It may have gone again.
            add(cover, path)


def add(cover: str, path: str) -> None:
    if os.path.islink(path):  # `mount` would follow it.
        link = checked(libc.syscall(SYS_OPEN_TREE, AT_FDCWD, os.fsencode(path), OPEN_TREE_CLONE | AT_SYMLINK_NOFOLLOW))
        checked(libc.syscall(SYS_MOVE_MOUNT, link, b"", AT_FDCWD, os.fsencode(path), FROM_FD))
        os.close(link)
    elif cover == "hidden" and os.path.isdir(path):
        mount("tmpfs", path, MS_RDONLY, b"tmpfs")
    else:
        mount(os.devnull if cover == "hidden" else path, path, MS_BIND | MS_REC)
        if cover != "pinned":
            locked = os.statvfs(path).f_flag & MS_NOEXEC
            mount("", path, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | locked)


def mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    checked(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None))


def checked(result: int) -> int:
    if result < 0:
        sys.exit(os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    main(*sys.argv[1:])
