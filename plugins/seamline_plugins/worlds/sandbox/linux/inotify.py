"""Uses inotify to tell cheaply that no folder has changed, so that most commands need no scan of the workspace."""

import ctypes
import errno
import os
import weakref
from contextlib import suppress
from pathlib import Path

_ATTRIB, _MOVED, _CREATE, _DELETE, _SELF_GONE, _ONLYDIR, _DONT_FOLLOW = 0x4, 0xC0, 0x100, 0x200, 0xC00, 1 << 24, 1 << 25
_EVENTS = _ATTRIB | _MOVED | _CREATE | _DELETE | _SELF_GONE | _ONLYDIR | _DONT_FOLLOW
# Ext, XFS, Btrfs, tmpfs, overlay, ZFS and F2FS. Other file systems can be changed from another machine.
_LOCAL = frozenset([0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010])
# The user's editors share these limits, so even a batch of many sessions must leave most of them free.
_MAX_WATCHERS, _SHARE_OF_WATCHES = 16, 0.25
_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()


class Watcher:
    """If any folder cannot be watched, the watcher stops, and always reports that something may have changed."""

    def __init__(self) -> None:
        self._libc, self._descriptor, self._max_watches = ctypes.CDLL(None, use_errno=True), -1, 0.0
        self._watches: set[int] = set()
        self._devices: set[int] = set()
        with suppress(OSError, ValueError):
            self._max_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) * _SHARE_OF_WATCHES
        if len(_watchers) < _MAX_WATCHERS:
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            _watchers.add(self)
        self._other_watches = sum(len(each._watches) for each in list(_watchers))

    def add(self, folder: str, device: int) -> None:
        """Watch a folder. Call this before listing the folder."""
        if self._descriptor >= 0:
            watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _EVENTS)
            if watch < 0 and ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                return  # The folder cannot be listed either. The watch on its parent reports any change to that.
            self._watches.add(watch)
            if (
                watch < 0
                or len(self._watches) + self._other_watches > self._max_watches
                or not self._is_local(folder, device)
            ):
                self.close()

    def may_have_changed(self) -> bool:
        """Return whether any folder may have changed since the last call."""
        has_events = self._descriptor < 0
        with suppress(BlockingIOError):
            while self._descriptor >= 0 and os.read(self._descriptor, 1 << 16):
                has_events = True
        return has_events

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        _watchers.discard(self)

    def _is_local(self, folder: str, device: int) -> bool:
        if device not in self._devices:
            status = (ctypes.c_ulong * 32)()  # The first field is the file system's type.
            if self._libc.statfs(os.fsencode(folder), status) or status[0] & 0xFFFFFFFF not in _LOCAL:
                return False
            self._devices.add(device)
        return True
