"""Finds what must be covered with a mount, since bubblewrap takes paths and not patterns."""

import os
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from seamline.fs import is_private
from seamline.world import Unreachable

MAX_FOLDERS = 200_000
# Installed packages are vast, and their keys are test data. A mount among them would also stop a reinstall.
_PACKAGES = frozenset(["node_modules", "site-packages", "__pycache__"])
_SETTLED_NANOSECONDS = 50_000_000  # A folder's time moves in steps, so a recent one may hide a later change.

# What is pinned is a mount of itself, so it cannot be swapped for another. A folder can still be written in.
Cover = Literal["hidden", "read-only", "pinned"]


class Listing(NamedTuple):
    stamp: tuple[int, int] | None
    covers: list[tuple[str, Cover]]
    folders: list[str]


class Survey:
    """It runs before every command, so it lists only the folders that have changed since."""

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}

    def covers(self, root: str, *, deep: bool = True) -> Iterator[tuple[str, Cover]]:
        pending, count = [root], 0
        while pending:
            if (count := count + 1) > MAX_FOLDERS:
                message = f"{root} has over {MAX_FOLDERS:,} folders, too many to search for private files."
                raise Unreachable(f"{message} Work in a smaller folder.")
            if listing := self._listing(pending.pop()):
                yield from listing.covers
                if deep:
                    pending += listing.folders

    def _listing(self, folder: str) -> Listing | None:
        try:
            found = os.lstat(folder)
            listing, stamp = self._listings.get(folder), (found.st_ino, found.st_ctime_ns)
            if not listing or listing.stamp != stamp:
                is_settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NANOSECONDS
                listing = self._listings[folder] = _list(folder, stamp if is_settled else None)
        except OSError:
            return None
        return listing


def _list(folder: str, stamp: tuple[int, int] | None) -> Listing:
    covers: list[tuple[str, Cover]] = []
    folders = []
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except PermissionError:  # A command could open it up again, and nobody knows what is in it.
        return Listing(stamp, [(folder, "hidden")], [])
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        leads_to_a_folder = is_folder or (entry.is_symlink() and os.path.isdir(entry))
        if entry.name == ".git":
            covers.append((entry.path, "pinned" if leads_to_a_folder else "read-only"))
        elif is_private(f"/{entry.name}/" if leads_to_a_folder else f"/{entry.name}"):
            covers.append((entry.path, "hidden"))
        elif is_folder and entry.name not in _PACKAGES:
            folders.append(entry.path)
    return Listing(stamp, covers, folders)
