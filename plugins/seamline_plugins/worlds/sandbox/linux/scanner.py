"""Scans folders for the paths that the sandbox must handle, since bubblewrap takes paths and not patterns."""

import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from seamline.fs import is_private
from seamline.world import Unreachable
from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.inotify import Watcher
from seamline_plugins.worlds.sandbox.policy import Policy

MAX_FOLDERS = 200_000
# Keys in installed packages are published test data, and a mount on such a key would block a reinstall.
PACKAGES = frozenset(["node_modules", "site-packages", "__pycache__"])
_SETTLED_NANOSECONDS = 50_000_000

Kind = Literal["private", "unreadable", "unwritable", "socket", "gitfile", "git", "unlisted", "link to a copy"]


class Listing(NamedTuple):
    stamp: tuple[int, int] | None
    found: list[tuple[str, Kind]]
    folders: list[str]
    is_git: bool = False


class Scanner:
    """Runs before and after every command, so it lists only the folders that have changed since the last scan."""

    def __init__(self, root: str, policy: Policy, watcher: Watcher, scratch: Path, *, limit: int | None) -> None:
        """With a `limit`, scan only that many folders, nearest to `root` first."""
        self.root, self.watcher, self.limit = root, watcher, limit
        self.denied, self.skipped, self.scratch = policy.denied, str(policy.seamline_home), scratch.name
        self._listings: dict[str, Listing] = {}
        self._entered: dict[str, bool] = {}
        self._found: list[tuple[str, Kind]] = []

    def find(self, should_enter: Callable[[str], bool], *, may_have_changed: bool) -> list[tuple[str, Kind]]:
        """`should_enter` says whether to scan inside a git folder."""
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
        actions = {each.action for each in self.denied if not self.denied.rule(each.action, folder)}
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
    """Check the content, since a package that was installed from a local folder may include its `.env`."""
    with suppress(OSError), nofollow.open_file(Path(path)) as file:
        return bool(re.search(rb"(?i)(token|secret|pass|key|auth)\w*\s*[=: ]\s*[^\s$]{8}", file.read(1 << 16)))
    return False
