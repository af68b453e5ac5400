"""Presents the refs of a real git folder's reftable as files. The sandbox's copy always stores refs as files."""

import os
import re
import zlib
from contextlib import suppress
from dataclasses import replace

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import refs
from seamline_plugins.worlds.sandbox.linux.git.folder import WORKTREE, GitFolder, Snapshot, Version, is_ref
from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitError

_STASH_LOG = refs.reflog_name(refs.STASH)
_ROOT_REF = re.compile(rf"{WORKTREE}((?!FETCH_|MERGE_)[A-Z_]+_HEAD|AUTO_MERGE|MERGE_AUTOSTASH|BISECT_EXPECTED_REV)")
_MESSAGE = "changed in the sandbox"


class ReftableFolder(GitFolder):
    """A git folder with a reftable. Only the stash's reflog is synced, since git updates the others by itself."""

    def __init__(self, git: Git) -> None:
        super().__init__(git.folder, "reftable", "reftable/tables.list")
        self.git = git
        self._tables: list[bytes] = []
        self._content: dict[str, str] = {}

    def can_store(self, name: str) -> bool:
        return name == _STASH_LOG or not refs.reflog_to_ref(name)

    def scan(self) -> Snapshot:
        files = {name: each for name, each in super().scan().items() if not re.match(f"{WORKTREE}reftable/", name)}
        listed = {name: _version(name, value) for name, value in self._read_table().items()}
        return {name: each for name, each in files.items() if not is_ref(name)} | listed

    def read(self, name: str) -> bytes:
        return os.fsencode(self._read_table().get(name, "")) if _is_in_table(name) else super().read(name)

    def version(self, name: str) -> Version:
        if not _is_in_table(name):
            return super().version(name)
        return _version(name, value) if (value := self._read_table().get(name)) else None

    def write(self, name: str, content: bytes | None, expected: Version, *, modified: int | None = None) -> Version:
        if not _is_in_table(name):
            return super().write(name, content, expected, modified=modified)
        if self.version(name) != expected:
            raise GitError(f"{name} is being changed by another program")
        if name == _STASH_LOG:
            self._rewrite_stash((content or b"").splitlines(keepends=True))
        elif name != refs.STASH and self.can_store(name):
            self._update_ref(name, os.fsdecode(content or b"").strip(), expected)
        return self.version(name)

    def _update_ref(self, name: str, value: str, old: Version) -> None:
        prefix = refs.worktree_prefix(name)
        git, ref = replace(self.git, folder=self.path / prefix), name.removeprefix(prefix)
        if prefix and not (self.path / prefix / "reftable").exists():
            stubs = {"HEAD": b"ref: refs/heads/.invalid\n", "commondir": b"../..\n", "reftable/tables.list": b""}
            for stub, content in stubs.items():
                nofollow.create(self.path / prefix / stub, content)
        expected = [old] if isinstance(old, str) and not old.startswith("ref: ") else []
        if value.startswith("ref: "):
            git("symbolic-ref", "-m", _MESSAGE, "--", ref, value.removeprefix("ref: "))
        elif value:
            git("update-ref", "--no-deref", "-m", _MESSAGE, "--", ref, value, *expected)
        elif ref != "HEAD":  # HEAD is removed along with its work tree's folder.
            git("update-ref", "--no-deref", "-d", "--", ref, *expected)

    def _rewrite_stash(self, wanted: list[bytes]) -> None:
        present = [*map(refs.entry_id, refs.read_reflog(self, refs.STASH))]
        for line in (each for each in wanted if refs.entry_id(each) not in present):
            message = os.fsdecode(line.partition(b"\t")[2].strip()) or _MESSAGE
            self.git("update-ref", "--create-reflog", "-m", message, refs.STASH, refs.entry_id(line))
        present = [*map(refs.entry_id, refs.read_reflog(self, refs.STASH))]
        if not wanted:
            self.git("update-ref", "-d", refs.STASH)
        for position, id in enumerate(present if wanted else ()):
            if id not in map(refs.entry_id, wanted):
                self.git("reflog", "delete", "--updateref", "--rewrite", f"stash@{{{len(present) - 1 - position}}}")

    def _read_table(self) -> dict[str, str]:
        prefixes = ["", *(f"worktrees/{each.parent.name}/" for each in self.path.glob("worktrees/*/reftable"))]
        tables = [nofollow.read(self.path / each / "reftable/tables.list") for each in prefixes]
        if tables != self._tables:
            content = {}
            for prefix in prefixes:
                git = replace(self.git, folder=self.path / prefix)
                patterns = ["*HEAD", "[A-Z]*_*", "refs/bisect"] if prefix else []
                form = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
                for line in os.fsdecode(git("for-each-ref", "--include-root-refs", form, *patterns)).splitlines():
                    name, _, value = line.partition(" ")
                    content[prefix + name] = value
                with suppress(GitError):  # A branch with no commit is not listed.
                    content[f"{prefix}HEAD"] = f"ref: {os.fsdecode(git('symbolic-ref', 'HEAD')).strip()}"
            if refs.STASH in content:
                form = "--format=%H %H %gn <%ge> %ct +0000%x09%gs"
                lines = self.git("log", "--walk-reflogs", "--no-show-signature", form, refs.STASH, "--")
                content[_STASH_LOG] = os.fsdecode(b"".join(reversed(lines.splitlines(keepends=True))))
            self._tables, self._content = tables, content
        return self._content


def _is_in_table(name: str) -> bool:
    return bool(is_ref(name) or refs.reflog_to_ref(name) or _ROOT_REF.fullmatch(name))


def _version(name: str, value: str) -> str | nofollow.Stamp:
    return value if is_ref(name) else (zlib.crc32(os.fsencode(value)), 0, len(value))
