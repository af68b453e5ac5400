"""Reads and changes the refs and small files of a git folder, under git's own locks."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.linux.nofollow import Stamp
from seamline_plugins.worlds.sandbox.linux.scanner import is_git_folder, is_settled

OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
WORKTREE = r"(?:worktrees/[^/]+/)?"
FOLDERS = ("refs", "logs", "info", "worktrees", "rebase-merge", "rebase-apply", "sequencer", "rr-cache")
_REF = re.compile(rf"{WORKTREE}(HEAD|refs/.+)")
# There can be very many of these, so only their folders are watched. An entry added to such a reflog may go unseen.
_BULK = ("refs/remotes/", "refs/tags/", "logs/refs/remotes/")
_LOCK_SECONDS = 0.3

Version = str | Stamp | None  # The value of a ref, the stamp of another file, or nothing.
State = dict[str, str | Stamp]


class Changed(OSError):
    """Another process holds the lock, or has changed the file since it was looked at."""


def is_ref(name: str) -> bool:
    return bool(_REF.fullmatch(name))


def submodules(folder: Path) -> Iterator[Path]:
    """The git folders that this one holds, but not those that they hold."""
    for modules in (folder / "modules", *folder.glob("worktrees/*/modules")):
        for parent, folders, files in () if os.path.islink(modules) else os.walk(modules):
            if is_git_folder([*folders, *files]):
                folders.clear()
                yield Path(parent)


class GitFolder:
    def __init__(self, path: Path, *watched: str) -> None:
        self.path, self._watched = path, watched
        self.is_locked = False  # Whether the last scan met a lock file.
        self._stamps: dict[str, Stamp | None] | None = None
        self._bulk: dict[str, tuple[Stamp, tuple[State, list[str]]]] = {}
        self._values: dict[str, tuple[Stamp, str]] = {}
        self._packed: tuple[Stamp | None, dict[str, str]] = None, {}

    def may_have_changed(self) -> bool:
        """Since the last scan. It is much quicker than another."""
        return self._stamps is None or any(nofollow.stamp_of(path) != old for path, old in self._stamps.items())

    def shares(self, name: str) -> bool:
        """Whether it has a place for a file of this name."""
        return True

    def forget(self) -> None:
        self._stamps = None

    def scan(self) -> State:
        """Loose and packed refs are not told apart."""
        state: State = {}
        stamps = {path: nofollow.stamp_of(path) for path in (f"{self.path}/{name}" for name in self._watched)}
        pending, self.is_locked = [""], False
        while pending:
            prefix = pending.pop()
            stamp = stamps[f"{self.path}/{prefix}"] = nofollow.stamp_of(f"{self.path}/{prefix}")
            known = self._bulk.get(prefix)
            is_lasting = prefix.startswith(_BULK) and stamp and is_settled(stamp[1])
            files, folders = known[1] if known and known[0] == stamp else self._list(prefix, stamps)
            if is_lasting and stamp and not self.is_locked:
                self._bulk[prefix] = stamp, (files, folders)
            state |= files
            pending += folders
        self._stamps = stamps if all(is_settled(each[1]) for each in stamps.values() if each) else None
        return {**self._packed_refs(), **state}  # Read last, since git packs a ref before it removes the loose one.

    def _list(self, prefix: str, stamps: dict[str, Stamp | None]) -> tuple[State, list[str]]:
        files: State = {}
        folders = []
        for name, found in _entries(self.path, prefix):
            if stat.S_ISDIR(found.st_mode):
                if (prefix or name in FOLDERS) and not re.fullmatch("worktrees/[^/]+/modules", name):
                    folders.append(f"{name}/")
            elif name.endswith(".lock"):
                self.is_locked = True
            elif stat.S_ISREG(found.st_mode):
                stamp = nofollow.stamp(found)
                files[name] = self._loose(name, stamp) if is_ref(name) else stamp
                if not name.startswith(_BULK):
                    stamps[f"{self.path}/{name}"] = stamp
        return files, folders

    def read(self, name: str) -> bytes:
        return nofollow.read(self.path / name)

    def version(self, name: str) -> Version:
        stamp = nofollow.stamp_of(path := self.path / name)
        if path.is_dir():
            stamp = None
        if not is_ref(name):
            return stamp
        return self._loose(name, stamp) if stamp else self._packed_refs().get(name)

    def set_ref(self, name: str, value: str | None, expected: Version) -> Version:
        self.write(name, None if value is None else os.fsencode(f"{value}\n"), expected)
        return value

    def write(self, name: str, content: bytes | None, expected: Version, *, modified: int | None = None) -> Version:
        """Replaces or removes a file, or raises `Changed`. Gives the new stamp."""
        path, stamp = self.path / name, None
        with self._locked(name) as (lock, file):
            if self.version(name) != expected:
                raise Changed(f"{path} is being changed by another program")
            if content is None:
                self._unpack(name)
                nofollow.remove(path)
            else:
                file.write(content)
                file.flush()
                with suppress(OSError):  # A config may be private, and a shared repository is open to its group.
                    old = os.lstat(path)
                    os.fchmod(file.fileno(), old.st_mode & 0o666 | 0o600 if stat.S_ISREG(old.st_mode) else 0o644)
                if modified:
                    os.utime(file.fileno(), ns=(modified, modified))
                stamp = nofollow.stamp(os.fstat(file.fileno()))
                self._make_room(path)
                nofollow.rename(lock, path)
        if content is None:  # An empty rebase-merge would still mean that a rebase is under way.
            self._remove_empty(*(self.path / each for each in Path(name).parents[: -3 if is_ref(name) else -1]))
        return stamp

    def append(self, name: str, content: bytes) -> None:
        self._make_room(self.path / name)
        with nofollow.opened(self.path / name, "ab") as file:
            file.write(content)

    def _make_room(self, path: Path) -> None:
        """Git leaves empty folders where refs were."""
        self._remove_empty(*(Path(each) for each, _, _ in os.walk(path, topdown=False)))

    @contextmanager
    def _locked(self, name: str) -> Iterator[tuple[Path, BinaryIO]]:
        lock, deadline = self.path / f"{name}.lock", time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                file = nofollow.opened(lock, "xb")
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise Changed(f"{lock} exists, so another git is running or has crashed") from None
                time.sleep(0.01)
        with file:
            try:
                yield lock, file
            finally:
                if (left := nofollow.stamp_of(lock)) and left[0] == os.fstat(file.fileno()).st_ino:
                    nofollow.remove(lock)

    def _remove_empty(self, *folders: Path) -> None:
        for folder in folders:
            with suppress(OSError), nofollow.anchored(folder) as name:
                os.rmdir(name)

    def _unpack(self, name: str) -> None:
        if name in self._packed_refs():
            stamp, line = self.version("packed-refs"), rb"(?m)^\w+ %b\n(\^\w+\n)?" % re.escape(os.fsencode(name))
            self.write("packed-refs", re.sub(line, b"", self.read("packed-refs")), stamp)

    def _loose(self, name: str, stamp: Stamp) -> str:
        known = self._values.get(name)
        if not known or known[0] != stamp:
            known = stamp, os.fsdecode(self.read(name)).strip()
            if is_settled(stamp[1]):
                self._values[name] = known
        return known[1]

    def _packed_refs(self) -> dict[str, str]:
        if (stamp := nofollow.stamp_of(self.path / "packed-refs")) != self._packed[0]:
            lines = re.findall(r"(?m)^(\w+) (refs/(?!.*\.\.)[^\0\n]+)\n", os.fsdecode(self.read("packed-refs")))
            self._packed = stamp, {name: value for value, name in lines}
        return self._packed[1]


def _entries(root: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{root}/{prefix}") as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield prefix + entry.name, entry.stat(follow_symlinks=False)


class Sides:
    def __init__(self, git: Git, real: GitFolder, copy: GitFolder, tell: Callable[[str], None]) -> None:
        self.git, self.real, self.copy, self.tell = git, real, copy, tell
        self.inside = copy.scan()  # As of the sync that is under way.
        self.seen_inside = dict(self.inside)
        self.seen_real: State = {name: value for name, value in self.inside.items() if isinstance(value, str)}
        self.stale: set[str] = set()  # To be copied in again, whether or not the real version has changed.
        self.waiting: dict[str, OSError] = {}  # The changes that the last attempt could not carry out.

    def agree(self, name: str, real: Version, inside: Version) -> None:
        _put(self.seen_real, name, real)
        _put(self.seen_inside, name, inside)

    def leave(self, name: str) -> None:
        """The change stays inside."""
        _put(self.seen_inside, name, self.inside.get(name))

    def undo(self, name: str, reason: str | None = None) -> None:
        """The real version takes the place of the change."""
        if reason:
            self.tell(f"the change to {name} was undone, since {reason}.")
        self.leave(name)
        self.stale.add(name)

    @contextmanager
    def retrying(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.copy.forget()
            self.waiting[name] = error


def differences(one: State, other: State) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def _put(seen: State, name: str, version: Version) -> None:
    if version is None:
        seen.pop(name, None)
    else:
        seen[name] = version
