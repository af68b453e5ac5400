"""Reads and writes the refs and small files of a git folder under git's own locks, and tracks what has been synced."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitError
from seamline_plugins.worlds.sandbox.linux.nofollow import Stamp
from seamline_plugins.worlds.sandbox.linux.scanner import is_git_folder, is_settled

OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
WORKTREE = r"(?:worktrees/[^/]+/)?"
OPERATION_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")  # These hold the state of a rebase or a cherry-pick.
FOLDERS = ("refs", "logs", "info", "worktrees", "rr-cache", *OPERATION_FOLDERS)
_REF = re.compile(rf"{WORKTREE}(HEAD|refs/.+)")
# These can be very many, so only their folders are watched. A new entry in such a reflog may be missed.
_BULK = ("refs/remotes/", "refs/tags/", "logs/refs/remotes/")
_LOCK_SECONDS = 0.3

Version = str | Stamp | None  # The value of a ref, the stamp of another file, or nothing.
Snapshot = dict[str, str | Stamp]


def is_ref(name: str) -> bool:
    return bool(_REF.fullmatch(name))


def find_submodules(folder: Path) -> Iterator[Path]:
    """Yield the git folders of the direct submodules."""
    for modules in (folder / "modules", *folder.glob("worktrees/*/modules")):
        for parent, folders, files in () if os.path.islink(modules) else os.walk(modules):
            if is_git_folder([*folders, *files]):
                folders.clear()
                yield Path(parent)


class GitFolder:
    def __init__(self, path: Path, *watched: str) -> None:
        self.path, self._watched = path, watched
        self.is_locked = False  # Whether the last scan found a lock file.
        self._stamps: dict[str, Stamp | None] | None = None
        self._bulk: dict[str, tuple[Stamp, tuple[Snapshot, list[str]]]] = {}
        self._values: dict[str, tuple[Stamp, str]] = {}
        self._packed: tuple[Stamp | None, dict[str, str]] = None, {}

    def may_have_changed(self) -> bool:
        """Return whether anything may have changed since the last scan. This is much faster than a scan."""
        return self._stamps is None or any(nofollow.read_stamp(path) != old for path, old in self._stamps.items())

    def can_store(self, name: str) -> bool:
        return True

    def invalidate(self) -> None:
        self._stamps = None

    def scan(self) -> Snapshot:
        """Return the version of every ref and small file. Loose and packed refs look the same."""
        snapshot: Snapshot = {}
        stamps = {path: nofollow.read_stamp(path) for path in (f"{self.path}/{name}" for name in self._watched)}
        pending, self.is_locked = [""], False
        while pending:
            prefix = pending.pop()
            stamp = stamps[f"{self.path}/{prefix}"] = nofollow.read_stamp(f"{self.path}/{prefix}")
            known = self._bulk.get(prefix)
            can_cache = prefix.startswith(_BULK) and stamp and is_settled(stamp[1])
            files, folders = known[1] if known and known[0] == stamp else self._list(prefix, stamps)
            if can_cache and stamp and not self.is_locked:
                self._bulk[prefix] = stamp, (files, folders)
            snapshot |= files
            pending += folders
        self._stamps = stamps if all(is_settled(each[1]) for each in stamps.values() if each) else None
        return {**self._packed_refs(), **snapshot}  # Read last, since git packs a ref before it removes the loose one.

    def _list(self, prefix: str, stamps: dict[str, Stamp | None]) -> tuple[Snapshot, list[str]]:
        files: Snapshot = {}
        folders = []
        for name, found in _list_entries(self.path, prefix):
            if stat.S_ISDIR(found.st_mode):
                if (prefix or name in FOLDERS) and not re.fullmatch("worktrees/[^/]+/modules", name):
                    folders.append(f"{name}/")
            elif name.endswith(".lock"):
                self.is_locked = True
            elif stat.S_ISREG(found.st_mode):
                stamp = nofollow.to_stamp(found)
                files[name] = self._read_loose_ref(name, stamp) if is_ref(name) else stamp
                if not name.startswith(_BULK):
                    stamps[f"{self.path}/{name}"] = stamp
        return files, folders

    def read(self, name: str) -> bytes:
        return nofollow.read(self.path / name)

    def version(self, name: str) -> Version:
        stamp = nofollow.read_stamp(path := self.path / name)
        if path.is_dir():
            stamp = None
        if not is_ref(name):
            return stamp
        return self._read_loose_ref(name, stamp) if stamp else self._packed_refs().get(name)

    def set_ref(self, name: str, value: str | None, expected: Version) -> Version:
        self.write(name, None if value is None else os.fsencode(f"{value}\n"), expected)
        return value

    def write(self, name: str, content: bytes | None, expected: Version, *, modified: int | None = None) -> Version:
        """Replace or remove a file, and return its new stamp. Raise `GitError` if it is locked or not as `expected`."""
        path, stamp = self.path / name, None
        with self._lock(name) as (lock, file):
            if self.version(name) != expected:
                raise GitError(f"{path} is being changed by another program")
            if content is None:
                self._remove_packed_ref(name)
                nofollow.remove(path)
            else:
                file.write(content)
                file.flush()
                with suppress(OSError):  # Keep the mode: a config may be private, and a group may share a repository.
                    old = os.lstat(path)
                    os.fchmod(file.fileno(), old.st_mode & 0o666 | 0o600 if stat.S_ISREG(old.st_mode) else 0o644)
                if modified:
                    os.utime(file.fileno(), ns=(modified, modified))
                stamp = nofollow.to_stamp(os.fstat(file.fileno()))
                self._remove_empty_tree(path)
                nofollow.rename(lock, path)
        if content is None:  # An empty rebase-merge would still mean that a rebase is in progress.
            self._remove_empty(*(self.path / each for each in Path(name).parents[: -3 if is_ref(name) else -1]))
        return stamp

    def append(self, name: str, content: bytes) -> None:
        self._remove_empty_tree(self.path / name)
        with nofollow.open_file(self.path / name, "ab") as file:
            file.write(content)

    def _remove_empty_tree(self, path: Path) -> None:
        """Remove the empty folders that git leaves where refs were."""
        self._remove_empty(*(Path(each) for each, _, _ in os.walk(path, topdown=False)))

    @contextmanager
    def _lock(self, name: str) -> Iterator[tuple[Path, BinaryIO]]:
        lock, deadline = self.path / f"{name}.lock", time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                file = nofollow.open_file(lock, "xb")
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise GitError(f"{lock} exists, so another git is running or has crashed") from None
                time.sleep(0.01)
        with file:
            try:
                yield lock, file
            finally:
                if (left := nofollow.read_stamp(lock)) and left[0] == os.fstat(file.fileno()).st_ino:
                    nofollow.remove(lock)

    def _remove_empty(self, *folders: Path) -> None:
        for folder in folders:
            with suppress(OSError), nofollow.anchor(folder) as name:
                os.rmdir(name)

    def _remove_packed_ref(self, name: str) -> None:
        if name in self._packed_refs():
            stamp, line = self.version("packed-refs"), rb"(?m)^\w+ %b\n(\^\w+\n)?" % re.escape(os.fsencode(name))
            self.write("packed-refs", re.sub(line, b"", self.read("packed-refs")), stamp)

    def _read_loose_ref(self, name: str, stamp: Stamp) -> str:
        known = self._values.get(name)
        if not known or known[0] != stamp:
            known = stamp, os.fsdecode(self.read(name)).strip()
            if is_settled(stamp[1]):
                self._values[name] = known
        return known[1]

    def _packed_refs(self) -> dict[str, str]:
        if (stamp := nofollow.read_stamp(self.path / "packed-refs")) != self._packed[0]:
            lines = re.findall(r"(?m)^(\w+) (refs/(?!.*\.\.)[^\0\n]+)\n", os.fsdecode(self.read("packed-refs")))
            self._packed = stamp, {name: value for value, name in lines}
        return self._packed[1]


def _list_entries(root: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{root}/{prefix}") as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield prefix + entry.name, entry.stat(follow_symlinks=False)


class SyncState:
    """A real git folder and the sandbox's copy, with what each held at the last sync."""

    def __init__(self, git: Git, real: GitFolder, copy: GitFolder, notify: Callable[[str], None]) -> None:
        self.git, self.real, self.copy, self.notify = git, real, copy, notify
        self.inside = copy.scan()  # The copy's state in the current sync.
        self.seen_inside = dict(self.inside)
        self.seen_real: Snapshot = {name: value for name, value in self.inside.items() if isinstance(value, str)}
        self.stale: set[str] = set()  # Names to import again, even if the real version has not changed.
        self.deferred: dict[str, OSError] = {}  # The changes that the last sync could not export.

    def mark_synced(self, name: str, real: Version, inside: Version) -> None:
        _set_or_remove(self.seen_real, name, real)
        _set_or_remove(self.seen_inside, name, inside)

    def keep_inside(self, name: str) -> None:
        """Do not export the change, but leave it in the copy."""
        _set_or_remove(self.seen_inside, name, self.inside.get(name))

    def undo(self, name: str, reason: str | None = None) -> None:
        """Replace the change with the real version."""
        if reason:
            self.notify(f"the change to {name} was undone, since {reason}.")
        self.keep_inside(name)
        self.stale.add(name)

    @contextmanager
    def defer_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.copy.invalidate()
            self.deferred[name] = error


def changed_names(one: Snapshot, other: Snapshot) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def _set_or_remove(seen: Snapshot, name: str, version: Version) -> None:
    if version is None:
        seen.pop(name, None)
    else:
        seen[name] = version
