"""A script that adds mounts to a running sandbox, which bubblewrap cannot do: `mounting.py PID [COVER PATH]...`.

Whoever made a user namespace has every capability in it, so this needs no privilege. What is inside has none.
"""

import ctypes
import fcntl
import os
import sys

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT, MS_BIND, MS_REC = 1, 2, 4, 8, 32, 4096, 16384
libc = ctypes.CDLL(None, use_errno=True)


def main(pid: str, *words: str) -> None:
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        checked(libc.setns(owner, 0))
    checked(libc.setns(mounts, 0))
    for cover, path in zip(words[::2], words[1::2], strict=True):
        if not os.path.exists(path):  # It has gone again.
            continue
        if cover == "hidden" and os.path.isdir(path):
            mount("tmpfs", path, MS_RDONLY, b"tmpfs")
            continue
        mount(os.devnull if cover == "hidden" else path, path, MS_BIND | MS_REC)
        if cover != "pinned":
            locked = os.statvfs(path).f_flag & MS_NOEXEC
            mount("", path, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | locked)


def mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    checked(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None))


def checked(result: int) -> None:
    if result:
        sys.exit(os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    main(*sys.argv[1:])
