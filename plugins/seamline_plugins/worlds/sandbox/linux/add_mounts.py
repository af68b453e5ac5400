"""A script that adds mounts to a running sandbox, which bubblewrap cannot do: `add_mounts.py PID`.

Its stdin is a JSON list with the kind, the source and the path of each mount. The script needs no privilege, since
the creator of a user namespace has every capability in that namespace. Programs inside the sandbox have none.
"""

import ctypes
import fcntl
import json
import os
import sys

NS_GET_USERNS, CLONE_NEWNS = 0xB701, 0x20000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT, MS_BIND, MS_REC = 1, 2, 4, 8, 32, 4096, 16384
MS_PRIVATE = 1 << 18
SYS_OPEN_TREE, SYS_MOVE_MOUNT, AT_FDCWD, AT_SYMLINK_NOFOLLOW, OPEN_TREE_CLONE, FROM_FD = 428, 429, -100, 256, 1, 4
libc = ctypes.CDLL(None, use_errno=True)


def main(pid: str) -> None:
    wanted = json.load(sys.stdin)
    inside = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(inside, NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        check(libc.setns(owner, 0))
    check(libc.unshare(CLONE_NEWNS))  # Cloning a mount from outside needs a mount namespace of our own.
    mount("", "/", MS_REC | MS_PRIVATE)
    outside = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    check(libc.setns(inside, 0))
    for kind, source, path in wanted:
        if not os.path.lexists(path):  # The path may have been deleted meanwhile.
            continue
        if kind == "pinned" and source:
            pin(source, path)
        elif source:
            check(libc.setns(outside, 0))
            tree = clone(source)
            check(libc.setns(inside, 0))
            attach(tree, path)
            restrict(path, MS_RDONLY * (kind == "read-only"))
        else:
            protect(kind, path)


def protect(kind: str, path: str) -> None:
    if os.path.islink(path):  # `mount` would follow it.
        attach(clone(path), path)
    elif kind == "hidden" and os.path.isdir(path):
        mount("tmpfs", path, MS_RDONLY, b"tmpfs")
    else:
        mount(os.devnull if kind == "hidden" else path, path, MS_BIND | MS_REC)
        restrict(path, MS_RDONLY)


def pin(folder: str, spare: str) -> None:
    """Stop a folder from being renamed, by mounting over it at the second path `spare`.

    A mount at the folder's own path would also stop files from being renamed into the folder, as `git mv` does.
    """
    if os.path.isdir(folder):
        mount(folder, spare, MS_BIND | MS_REC)
        mount("tmpfs", spare, MS_RDONLY, b"tmpfs")


def clone(path: str) -> int:
    return check(libc.syscall(SYS_OPEN_TREE, AT_FDCWD, os.fsencode(path), OPEN_TREE_CLONE | AT_SYMLINK_NOFOLLOW))


def attach(tree: int, path: str) -> None:
    check(libc.syscall(SYS_MOVE_MOUNT, tree, b"", AT_FDCWD, os.fsencode(path), FROM_FD))
    os.close(tree)


def restrict(path: str, flags: int) -> None:
    locked = os.statvfs(path).f_flag & (MS_NOEXEC | MS_RDONLY)
    mount("", path, MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | flags | locked)


def mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None))


def check(result: int) -> int:
    if result < 0:
        sys.exit(os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    main(sys.argv[1])
