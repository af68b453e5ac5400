"""Keeps what `deny.read` covers out of the history that the sandbox sees.

A pack cannot be shown in part. So if history has such files, the sandbox borrows from a store of its own, which has
every other object, and a short notice in the place of each of theirs.
"""

import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import refs
from seamline_plugins.worlds.sandbox.linux.git.folder import State
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.policy import Policy

_NOTICE = b"[The sandbox hides this file, since a deny rule covers it.]\n"
_CHANGES = ("--raw", "-z", "-m", "--root", "--no-renames", "--no-abbrev", "--format=", "--no-show-signature")
_EMPTY_FILES = [hashlib.new(name, b"blob 0\0").hexdigest() for name in ("sha1", "sha256")]


class ReadableObjects:
    def __init__(self, git: Git, policy: Policy) -> None:
        self.git, self.policy = git, policy
        self.folder: Path | None = None  # None while the real objects can be shown.
        self._rules: list[str] = []
        self._state: State = {}
        self._walked: set[str] = set()  # What these lead to has been looked at, and is in the store if there is one.
        self._denied: set[str] = set()
        self._stored: set[str] = set()

    def __reduce__(self) -> tuple[object, ...]:
        """The sets can be very large, and the clean-up after a crash needs none of them."""
        return ReadableObjects, (self.git, self.policy)

    def place_for(self, source: Path) -> Path:
        """What stands in for the real objects. Those of git-lfs are left out."""
        assert self.folder
        (place := self.folder / source.name).mkdir(exist_ok=True)
        return place

    def update(self, state: State, trees: Mapping[str, Path]) -> None:
        rules = self.policy.denied.globs("read")
        if not rules or (rules, state) == (self._rules, self._state):
            return
        walked = self._walked if rules == self._rules else set()
        starts = refs.tips(refs.refs_in(state)).union(
            self.git("rev-list", "--no-walk", "--all", "--reflog").decode().split()
        )
        staged = {entry for prefix in trees if f"{prefix}index" in state for entry in self._staged(prefix)}
        paths = {*self._committed(starts - walked, walked), *staged}
        denied = {path for path in {path for _, path in paths} if self._is_denied(path, trees)}
        new = {id for id, path in paths if path in denied}.difference(self._denied, _EMPTY_FILES)
        new -= {id for id, path in staged if id in new and path not in denied and self._is_at(id, trees[""] / path)}
        if new and (not self.folder or new & self._stored):
            self.folder, self._stored, walked = Path(tempfile.mkdtemp(dir=self.git.scratch)), set(), set()
        self._denied |= new
        if self.folder:
            self._fill(self.folder / "objects", starts - walked, walked, {id for id, _ in staged})
        self._rules, self._state, self._walked = rules, dict(state), walked | starts

    def _fill(self, objects: Path, starts: set[str], walked: set[str], staged: set[str]) -> None:
        (objects / "pack").mkdir(parents=True, exist_ok=True)
        arguments = "--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin"
        listed = self.git.on_lines("rev-list", *arguments, lines=[*starts, *staged - self._stored, *_not(walked)])
        if wanted := [id for id in listed if id not in self._denied and id not in self._stored]:
            # Git reuses a delta only if its base is in the same pack, so none can give a denied file away.
            self.git.on_lines("pack-objects", "--quiet", "--window=0", str(objects / "pack/pack"), lines=wanted)
            self._stored.update(wanted)
        for id in self._denied - self._stored:
            if not (file := objects / id[:2] / id[2:]).exists():
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(zlib.compress(b"blob %d\0%b" % (len(_NOTICE), _NOTICE)))

    def _committed(self, starts: set[str], walked: set[str]) -> Iterator[tuple[str, str]]:
        """Each version of each file, with its path."""
        if starts:
            revisions = "".join(f"{each}\n" for each in (*starts, *_not(walked))).encode()
            raw = os.fsdecode(self.git("log", *_CHANGES, "--ignore-missing", "--stdin", input=revisions))
            for mode, id, path in re.findall(r":\d+ (\d+) \w+ (\w+) \w\0([^\0]+)\0", raw):
                if mode not in ("000000", "160000"):
                    yield id, path

    def _staged(self, prefix: str) -> Iterator[tuple[str, str]]:
        git = Git(self.git.program, self.git.folder / prefix, self.git.scratch)
        listed = os.fsdecode(git("ls-files", "-z", "--stage", index=git.folder / "index"))
        return ((id, path) for mode, id, path in re.findall(r"(\d+) (\w+) \d\t([^\0]+)\0", listed) if mode != "160000")

    def _is_at(self, id: str, file: Path) -> bool:
        """Whether a file that commands can read has the same content."""
        with suppress(OSError):
            content = b"" if self.policy.hides(file) else nofollow.read(file)
            blob = b"blob %d\0%b" % (len(content), content)
            return hashlib.new("sha1" if len(id) == 40 else "sha256", blob).hexdigest() == id
        return False

    def _is_denied(self, path: str, trees: Mapping[str, Path]) -> bool:
        return any(self.policy.denies("read", tree / path) for tree in trees.values())


def _not(ids: set[str]) -> Iterator[str]:
    return (f"^{id}" for id in ids)
