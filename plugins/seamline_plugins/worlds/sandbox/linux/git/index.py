"""One work tree's index, on its way into the sandbox and back.

Git inside cannot read hidden files. Their entries are marked skip-worktree there, so git takes them to be unchanged.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux.git import objects
from seamline_plugins.worlds.sandbox.linux.git.program import Git, GitFailed


class Index:
    def __init__(self, git: Git) -> None:
        self.git = git
        self._base = b""  # The real index, as both sides last agreed on it.
        self._marked: set[bytes] = set()

    def for_sandbox(self, real: bytes, hidden: Collection[str]) -> bytes:
        """`hidden` has files and folders, relative to the work tree."""
        self._base, self._marked = real, set()
        if not (real and hidden):
            return real
        names = set(map(os.fsencode, hidden))
        pathspecs = sorted(hidden) if len(hidden) < 100 else []
        listed = self.git("ls-files", "-z", "-t", "--", *pathspecs, index=self._file(real)).split(b"\0")
        self._marked = {line[2:] for line in listed if line.startswith(b"H ") and _is_under(line[2:], names)}
        return self._updated(real, "--skip-worktree", "--stdin", lines=self._marked)

    def from_sandbox(self, inside: bytes, real: bytes) -> bytes:
        """Raises `GitFailed` if it is broken. Where both sides have changed an entry, the real index wins."""
        if not inside:
            raise GitFailed("it is empty")
        (ours, skipped), (base, _) = self._entries(inside), self._entries(self._base)
        # Submodules, and the files outside a sparse checkout, need no object here.
        added = (entry.decode().split() for path, entry in ours - base if path not in skipped)
        needed = {id for mode, id, _ in added if mode != "160000"}
        if missing := needed - objects.kinds(self.git, needed).keys():
            raise GitFailed(f"it needs the object {min(missing)}, which is missing")
        if real == self._base or (theirs := self._entries(real)[0]) == base:
            return self._updated(inside, "--no-skip-worktree", "--stdin", lines=self._marked & skipped)
        changed = {path for path, _ in ours ^ base} - {path for path, _ in theirs ^ base}
        removals = [b"0 %b\t%b" % (b"0" * len(entry.split()[1]), path) for path, entry in base if path in changed]
        additions = [b"%b\t%b" % (entry, path) for path, entry in sorted(ours) if path in changed]
        return self._updated(real, "--index-info", lines=[*removals, *additions])

    def _entries(self, index: bytes) -> tuple[set[tuple[bytes, bytes]], set[bytes]]:
        """Each path with its mode, object and stage; and the paths that are marked skip-worktree."""
        listed = self.git("ls-files", "-z", "-t", "--stage", index=self._file(index)) if index else b""
        lines = [line.partition(b"\t") for line in listed.split(b"\0")[:-1]]
        return {(path, entry[2:]) for entry, _, path in lines}, {path for entry, _, path in lines if entry[:1] == b"S"}

    def _updated(self, index: bytes, *arguments: str, lines: Iterable[bytes]) -> bytes:
        if not (text := b"".join(line + b"\0" for line in lines)):
            return index
        self.git("update-index", "--no-split-index", "-z", *arguments, input=text, index=(file := self._file(index)))
        return file.read_bytes()

    def _file(self, index: bytes) -> Path:
        (file := self.git.scratch / "index").unlink(missing_ok=True)
        if index:
            file.write_bytes(index)
        return file


def _is_under(path: bytes, names: Collection[bytes]) -> bool:
    while path and path not in names:
        path = path.rpartition(b"/")[0]
    return bool(path)
