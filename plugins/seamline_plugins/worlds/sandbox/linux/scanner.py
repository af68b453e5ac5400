"""Scans folders for the paths that the sandbox must handle, since bubblewrap takes paths and not patterns."""

import ctypes
import errno
import os
import re
import stat
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from seamline.fs import is_private
from seamline.world import Unreachable
from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.policy import Policy

MAX_FOLDERS = 200_000
# Keys in installed packages are published test data, and a mount on such a key would block a reinstall.
PACKAGES = frozenset(["node_modules", "site-packages", "__pycache__"])
_SETTLED_NANOSECONDS = 50_000_000

Kind = Literal["private", "unreadable", "unwritable", "socket", "gitfile", "git", "unlisted", "link to a copy"]
_ATTRIB, _MOVED, _CREATE, _DELETE, _SELF_GONE, _ONLYDIR, _DONT_FOLLOW = 0x4, 0xC0, 0x100, 0x200, 0xC00, 1 << 24, 1 << 25
_EVENTS = _ATTRIB | _MOVED | _CREATE | _DELETE | _SELF_GONE | _ONLYDIR | _DONT_FOLLOW
# Ext, XFS, Btrfs, tmpfs, overlay, ZFS and F2FS. Other file systems can be changed from another machine.
_LOCAL = frozenset([0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010])
# The user's editors share these limits, so even a batch of many sessions must leave most of them free.
_MAX_WATCHERS, _SHARE_OF_WATCHES = 16, 0.25
_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()


class Watcher:
    """Uses inotify to tell cheaply that no folder has changed, so that most commands need no scan.

    If any folder cannot be watched, the watcher stops, and always reports that something may have changed.
    """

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
                return  # The folder cannot be listed either. The watch on its parent reports when it can be.
            self._watches.add(watch)
            is_over_limit = len(self._watches) + self._other_watches > self._max_watches
            if watch < 0 or is_over_limit or not self._is_local(folder, device):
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


class Listing(NamedTuple):
    stamp: tuple[int, int] | None
    found: list[tuple[str, Kind]]
    folders: list[str]
    is_git: bool = False


class Scanner:
    """Scans one folder tree. A scan runs before and after every command, so it lists only the changed folders."""

    def __init__(self, root: str, policy: Policy, watcher: Watcher, scratch: Path, *, limit: int | None) -> None:
        self.root, self.watcher, self.limit = root, watcher, limit  # The limit counts folders, nearest first.
        self.denied, self.skipped, self.scratch = policy.denied, str(policy.seamline_home), scratch.name
        self._listings: dict[str, Listing] = {}
        self._entered: dict[str, bool] = {}
        self._found: list[tuple[str, Kind]] = []

    def find(self, should_enter: Callable[[str], bool], *, may_have_changed: bool) -> list[tuple[str, Kind]]:
        """Return the paths to handle. `should_enter` says whether to scan inside a git folder."""
        if self._listings and not may_have_changed and all(should_enter(k) == v for k, v in self._entered.items()):
            return self._found
        pending, known = [self.root], self._listings
        self._listings, self._entered, self._found = {}, {}, []
        for folder in islice(pending, self.limit):
            try:
                status = os.lstat(folder)
                listing, stamp = known.get(folder), (status.st_ino, status.st_ctime_ns)
                if not listing or listing.stamp != stamp:
                    self.watcher.add(folder, status.st_dev)
                    listing = self._list(folder, stamp if is_settled(status.st_ctime_ns) else None)
            except OSError:
                continue
            self._listings[folder] = listing
            if listing.is_git:
                self._found.append((folder, "git"))
                if not self._entered.setdefault(folder, should_enter(folder)):
                    continue
            if listing.found:
                self._found += listing.found
            if listing.folders:
                pending += listing.folders
        return self._found

    def check_size(self) -> None:
        if len(self._listings) > MAX_FOLDERS < sum(not is_in_packages(each) for each in self._listings):
            message = f"{self.root} has over {MAX_FOLDERS:,} folders, too many to search for private files."
            raise Unreachable(f"{message} Work in a smaller folder.")

    def _list(self, folder: str, stamp: tuple[int, int] | None) -> Listing:
        try:
            with os.scandir(folder) as scan:
                entries = list(scan)
        except PermissionError:  # A command could restore the permissions, and the content is unknown.
            return Listing(stamp, [(folder, "unlisted")], [])
        folders = [each.path for each in entries if each.is_dir(follow_symlinks=False) and each.path != self.skipped]
        folders.sort(key=lambda each: not each.endswith("/.git"))  # Put .git first, so that no limit skips it.
        is_git = folder.lower().endswith("/.git") or is_git_folder([each.name for each in entries])
        return Listing(stamp, list(self._classify(folder, entries)), folders, is_git)

    def _classify(self, folder: str, entries: list[os.DirEntry[str]]) -> Iterator[tuple[str, Kind]]:
        """Yield the entries that need handling. Do not repeat for an entry what already applies to its folder."""
        inner = folder[len(self.root) :]
        checks_names = not (is_in_packages(inner) or is_private(f"{inner}/"))
        denials: dict[Literal["read", "write"], Kind] = {"read": "unreadable", "write": "unwritable"}
        actions = [each for each in denials if not self.denied.rule(each, folder)] if self.denied else []
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name.lower() == ".git" and not is_folder:
                yield entry.path, "gitfile"
            elif (
                is_private(f"{inner}/{entry.name}" + "/" * (is_folder or (entry.is_symlink() and os.path.isdir(entry))))
                if checks_names
                else entry.name[0] == "." and is_private(f"/{entry.name}") and _has_secret(entry.path)
            ):
                yield entry.path, "private"
            elif not (is_folder or entry.is_file(follow_symlinks=False)):
                with suppress(OSError):
                    if stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode):
                        yield entry.path, "socket"
            if entry.is_symlink():
                with suppress(OSError):  # In any chain of links to a copy, one link must name the scratch folder.
                    if self.scratch in os.readlink(entry).split("/"):
                        yield entry.path, "link to a copy"
            yield from ((entry.path, denials[action]) for action in actions if self.denied.rule(action, entry.path))


def is_settled(changed_ns: int) -> bool:
    """Return whether a file time is old enough to trust. File times are coarse, so a recent one may hide a change."""
    return abs(time.time_ns() - changed_ns) > _SETTLED_NANOSECONDS


def is_git_folder(names: Collection[str]) -> bool:
    """Return whether git might treat a folder with these entries as a git folder, whatever its name."""
    lower = {name.lower() for name in names}
    return "head" in lower and ("commondir" in lower or {"objects", "refs"} <= lower)


def is_in_packages(path: str) -> bool:
    return not PACKAGES.isdisjoint(path.split("/"))


def _has_secret(path: str) -> bool:
    """Whether a file seems to hold a secret. A package installed from a local folder may include its `.env`."""
    with suppress(OSError), nofollow.open_file(Path(path)) as file:
        return bool(re.search(rb"(?i)(token|secret|pass|key|auth)\w*\s*[=: ]\s*[^\s$]{8}", file.read(1 << 16)))
    return False
