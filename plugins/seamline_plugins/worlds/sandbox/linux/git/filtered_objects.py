"""Keeps the files that `deny.read` matches out of the git history that the sandbox sees.

Part of a pack cannot be hidden. So if the history has denied files, the sandbox borrows from a separate object store.
That store has a short notice in place of each denied file, and a copy of every other object.
"""

import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import refs
from seamline_plugins.worlds.sandbox.linux.git.folder import Snapshot
from seamline_plugins.worlds.sandbox.linux.git.objects import hash_algorithm
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.policy import Policy

_NOTICE = b"[The sandbox hides this file, since a deny rule covers it.]\n"
_CHANGES = ("--raw", "-z", "-m", "--root", "--no-renames", "--no-abbrev", "--format=", "--no-show-signature")
_EMPTY_FILES = [hashlib.new(name, b"blob 0\0").hexdigest() for name in ("sha1", "sha256")]


class FilteredObjects:
    def __init__(self, git: Git, policy: Policy) -> None:
        self.git, self.policy = git, policy
        self.folder: Path | None = None  # None while the real objects can be shown.
        self._rules: list[str] = []
        self._snapshot: Snapshot = {}
        # Everything reachable from these has been checked, and is in the store if there is one.
        self._walked: set[str] = set()
        self._denied: set[str] = set()
        self._stored: set[str] = set()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle none of the sets. They can be very large, and the clean-up after a crash does not need them."""
        return FilteredObjects, (self.git, self.policy)

    def replacement_for(self, source: Path) -> Path:
        """Return the folder to mount in place of `source`. The folder for git-lfs objects stays empty."""
        assert self.folder
        (place := self.folder / source.name).mkdir(exist_ok=True)
        return place

    def update(self, snapshot: Snapshot, trees: Mapping[str, Path]) -> None:
        rules = self.policy.denied.globs("read")
        if not rules or (rules, snapshot) == (self._rules, self._snapshot):
            return
        walked = self._walked if rules == self._rules else set()
        starts = refs.object_ids(refs.extract_refs(snapshot)).union(
            self.git("rev-list", "--no-walk", "--all", "--reflog").decode().split()
        )
        staged = {entry for prefix in trees if f"{prefix}index" in snapshot for entry in self._list_staged(prefix)}
        paths = {*self._list_committed(starts - walked, walked), *staged}
        denied = {path for path in {path for _, path in paths} if self._is_denied(path, trees)}
        new = {id for id, path in paths if path in denied}.difference(self._denied, _EMPTY_FILES)
        new -= {
            id
            for id, path in staged
            if id in new and path not in denied and self._has_same_content(id, trees[""] / path)
        }
        if new and (not self.folder or new & self._stored):
            self.folder, self._stored, walked = Path(tempfile.mkdtemp(dir=self.git.scratch)), set(), set()
        self._denied |= new
        if self.folder:
            self._fill(self.folder / "objects", starts - walked, walked, {id for id, _ in staged})
        self._rules, self._snapshot, self._walked = rules, dict(snapshot), walked | starts

    def _fill(self, objects: Path, starts: set[str], walked: set[str], staged: set[str]) -> None:
        (objects / "pack").mkdir(parents=True, exist_ok=True)
        options = "--no-object-names", "--ignore-missing", "--missing=allow-any"
        listed = self.git.list_objects(*options, ids=[*starts, *staged - self._stored], excluded=walked)
        if wanted := [id for id in listed if id not in self._denied and id not in self._stored]:
            # Git reuses a delta only if its base is in the same pack, so no delta can reveal a denied file.
            self.git.run_with_lines("pack-objects", "--quiet", "--window=0", str(objects / "pack/pack"), lines=wanted)
            self._stored.update(wanted)
        for id in self._denied - self._stored:
            if not (file := objects / id[:2] / id[2:]).exists():
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(zlib.compress(b"blob %d\0%b" % (len(_NOTICE), _NOTICE)))

    def _list_committed(self, starts: set[str], walked: set[str]) -> Iterator[tuple[str, str]]:
        """Yield the id and path of each version of each file."""
        if starts:
            revisions = "".join([*(f"{id}\n" for id in starts), *(f"^{id}\n" for id in walked)]).encode()
            raw = os.fsdecode(self.git("log", *_CHANGES, "--ignore-missing", "--stdin", input=revisions))
            for mode, id, path in re.findall(r":\d+ (\d+) \w+ (\w+) \w\0([^\0]+)\0", raw):
                if mode not in ("000000", "160000"):
                    yield id, path

    def _list_staged(self, prefix: str) -> Iterator[tuple[str, str]]:
        git = replace(self.git, folder=self.git.folder / prefix)
        listed = os.fsdecode(git("ls-files", "-z", "--stage", index=git.folder / "index"))
        return ((id, path) for mode, id, path in re.findall(r"(\d+) (\w+) \d\t([^\0]+)\0", listed) if mode != "160000")

    def _has_same_content(self, id: str, file: Path) -> bool:
        """Return whether commands can read `file`, and it has the content of the blob `id`."""
        with suppress(OSError):
            content = b"" if self.policy.is_hidden(file) else nofollow.read(file)
            blob = b"blob %d\0%b" % (len(content), content)
            return hashlib.new(hash_algorithm(id), blob).hexdigest() == id
        return False

    def _is_denied(self, path: str, trees: Mapping[str, Path]) -> bool:
        return any(self.policy.find_deny_rule("read", tree / path) for tree in trees.values())
