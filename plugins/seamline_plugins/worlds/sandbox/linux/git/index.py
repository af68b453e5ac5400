"""Syncs one work tree's index into the sandbox and back.

Git in the sandbox cannot read hidden files. Their entries are marked skip-worktree, so git treats them as unchanged.
"""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux.git import objects
from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitError

# Git checks a path when it adds it to the index, but not when it writes the file of an entry that is already there.
_OUTSIDE_THE_TREE = re.compile(rb"(?i)^/|(^|/)(\.\.|\.git)(/|$)")


class Index:
    def __init__(self, git: Git) -> None:
        self.git = git
        self._base = b""  # The real index at the last sync.
        self.marked: set[bytes] = set()

    def for_sandbox(self, real: bytes, hidden: Collection[str]) -> bytes:
        """Return the index for the copy. `hidden` lists files and folders, relative to the work tree."""
        self._base, self.marked = real, set()
        if not (real and hidden):
            return real
        names = set(map(os.fsencode, hidden))
        pathspecs = sorted(hidden) if len(hidden) < 100 else []
        listed = self.git("ls-files", "-z", "-t", "--", *pathspecs, index=self._write_temp_file(real)).split(b"\0")
        self.marked = {line[2:] for line in listed if line.startswith(b"H ") and _is_under(line[2:], names)}
        return self._update(real, "--skip-worktree", "--stdin", lines=self.marked)

    def from_sandbox(self, inside: bytes, real: bytes) -> bytes:
        """Merge both indexes, or raise `GitError` if the sandbox's is broken. In a conflict, the real index wins."""
        if not inside:
            raise GitError("it is empty")
        ours, base = self._list_entries(inside), self._list_entries(self._base)
        if any(_OUTSIDE_THE_TREE.search(_entry_path(entry)) for entry in ours - base):
            raise GitError("it has a path outside the work tree")
        # Submodules, and the files outside a sparse checkout, need no object here.
        added = (entry.split(maxsplit=3) for entry in ours - base)
        needed = {id.decode() for tag, mode, id, _ in added if mode != b"160000" and tag != b"S"}
        if missing := needed - objects.object_types(self.git, needed).keys():
            raise GitError(f"it needs the object {min(missing)}, which is missing")
        marked = {entry for entry in ours - base if entry.startswith(b"S") and _entry_path(entry) in self.marked}
        if real == self._base or (theirs := self._list_entries(real)) == base:
            return self._update(inside, "--no-skip-worktree", "--stdin", lines=map(_entry_path, marked))
        ours = (ours - marked) | {b"H" + entry[1:] for entry in marked}
        changed = {*map(_entry_path, ours ^ base)} - {*map(_entry_path, theirs ^ base)}
        removals = [b"0 " + entry.split(b" ", 2)[2] for entry in base if _entry_path(entry) in changed]
        additions = [entry[2:] for entry in sorted(ours) if _entry_path(entry) in changed]
        return self._update(real, "--index-info", lines=[*removals, *additions])

    def _list_entries(self, index: bytes) -> set[bytes]:
        """Return each entry's tag, mode, object id, stage and path, as one line. The tag S means skip-worktree."""
        listed = self.git("ls-files", "-z", "-t", "--stage", index=self._write_temp_file(index)) if index else b""
        return set(listed.split(b"\0")[:-1])

    def _update(self, index: bytes, *arguments: str, lines: Iterable[bytes]) -> bytes:
        if not (text := b"".join(line + b"\0" for line in lines)):
            return index
        file = self._write_temp_file(index)
        self.git("update-index", "--no-split-index", "-z", *arguments, input=text, index=file)
        return file.read_bytes()

    def _write_temp_file(self, index: bytes) -> Path:
        (file := self.git.scratch / "index").unlink(missing_ok=True)
        if index:
            file.write_bytes(index)
        return file


def _entry_path(entry: bytes) -> bytes:
    return entry.partition(b"\t")[2]


def _is_under(path: bytes, names: Collection[bytes]) -> bool:
    while path and path not in names:
        path = path.rpartition(b"/")[0]
    return bool(path)
