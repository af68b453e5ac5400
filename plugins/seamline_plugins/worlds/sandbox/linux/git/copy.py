"""The sandbox's private copy of one git folder, and the two-way sync between the copy and the real folder.

Each side is compared with its state at the last sync. If both sides changed the same file, the real folder wins.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import objects, refs
from seamline_plugins.worlds.sandbox.linux.git.config import SharedConfig
from seamline_plugins.worlds.sandbox.linux.git.filtered_objects import FilteredObjects
from seamline_plugins.worlds.sandbox.linux.git.folder import (
    FOLDERS,
    OBJECT_ID,
    OPERATION_FOLDERS,
    WORKTREE,
    GitFolder,
    Snapshot,
    SyncState,
    changed_names,
    is_ref,
)
from seamline_plugins.worlds.sandbox.linux.git.index import Index
from seamline_plugins.worlds.sandbox.linux.git.objects import ORIGINAL
from seamline_plugins.worlds.sandbox.linux.git.reftable import ReftableFolder
from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitError
from seamline_plugins.worlds.sandbox.linux.git.sanitize import remove_programs
from seamline_plugins.worlds.sandbox.policy import Policy, real_path

_OPERATION = rf"({'|'.join(OPERATION_FOLDERS)})/(?!commondir$)[^/]+"
# Besides refs and reflogs, only these files are exported.
_EXPORTED = re.compile(
    rf"{WORKTREE}([A-Z_]+|index|sharedindex\.\w+|info/sparse-checkout|config\.worktree|{_OPERATION})"
    r"|info/(exclude|attributes)|shallow|config|rr-cache/\w+/\w+image(\.\d+)?|worktrees/[^/]+/(gitdir|commondir|locked)"
)
_INDEX = re.compile(f"{WORKTREE}index")
_ALTERNATES = "objects/info/alternates"
_BORROWED_OBJECTS = f"../{ORIGINAL}/objects\n".encode()  # Relative, so that a backup of the copy still works.
_SCRATCH_FOLDERS = ("lost-found", "subtree-cache")  # Git fails if it cannot write in these.
_PACKED_REFS = b"# pack-refs with:"
_BUSY_SECONDS = 0.1
_EXCLUDE = "info/exclude"


def can_copy(folder: Path) -> bool:
    """Whether a git folder is safe to copy. A link in it would redirect writes, and a named pipe would block git."""
    parts = ("HEAD", "config", "objects", "packed-refs", "reftable", *FOLDERS)
    is_intact = os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects")
    return is_intact and not any(os.path.islink(folder / name) for name in parts) and not _has_pipe(str(folder))


def _has_pipe(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(
            _has_pipe(each.path) if each.is_dir(follow_symlinks=False) else not each.is_file() and Path(each).is_fifo()
            for each in entries
        )
    return False


class GitCopy:
    def __init__(self, git: Git, tree: Path, policy: Policy, notify: Callable[[str], None]) -> None:
        self.git, self.tree, self.policy = git, tree, policy
        self._notify = notify
        self.real = ReftableFolder(git) if os.path.isdir(git.folder / "reftable") else GitFolder(git.folder)
        shows_secrets = git.folder / "config" in policy.configured
        self.config = SharedConfig(git, self.real.read("config"), shows_secrets=shows_secrets)
        self.filtered = FilteredObjects(git, policy)
        self._hidden: Collection[Path] = ()
        self._create_copy()

    def notify(self, note: str) -> None:
        self._notify(f"In {self.policy.display_path(self.git.folder)}: {note}")

    def _create_copy(self) -> None:
        path = Path(tempfile.mkdtemp(dir=self.git.scratch))
        if os.path.islink(hooks := self.real.path / "hooks"):
            (path / "hooks").symlink_to(os.readlink(hooks))
        elif self.is_writable and not os.path.lexists(hooks):
            hooks.mkdir()
        others = {entry.name for entry in os.scandir(self.real.path) if entry.is_dir(follow_symlinks=False)}
        self._borrowed = {
            f"{ORIGINAL}/{name}" if name in ("objects", "lfs", ORIGINAL) else name: self.real.path / name
            for name in sorted(others.difference(FOLDERS, _SCRATCH_FOLDERS, ["modules", "reftable"]))
        }
        for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", *self._borrowed):
            (path / name).mkdir(parents=True)
        (path / _ALTERNATES).write_bytes(_BORROWED_OBJECTS)
        real = self.real.scan()
        # Pack the refs, since there may be thousands. The reflogs of remote branches are not copied.
        packable = (each for each in refs.extract_refs(real).items() if re.match("refs/(heads|tags|remotes)/", each[0]))
        packed = "".join(f"{id} {name}\n" for name, id in packable if OBJECT_ID.fullmatch(id))
        (path / "packed-refs").write_bytes(_PACKED_REFS + b" \n" + os.fsencode(packed))
        self.copy = GitFolder(path, "objects", "objects/pack", _ALTERNATES)
        self.state = SyncState(self.git, self.real, self.copy, self.notify)
        self.state.stale.add(_EXCLUDE)
        self.state.seen_real |= {name: each for name, each in real.items() if name.startswith("logs/refs/remotes/")}
        self._refs = refs.SharedRefs(self.state)
        self._indexes: dict[str, Index] = {}
        self._excluded: set[bytes] = set()

    @property
    def is_writable(self) -> bool:
        return self.policy.is_writable(self.real.path) and not self.policy.find_deny_rule("write", self.real.path)

    def mounts(self) -> Iterator[tuple[Path, Path, bool]]:
        """Yield each mount's path, its source, and whether it is writable."""
        yield self.real.path, self.copy.path, self.is_writable
        for name, source in self._borrowed.items():
            is_filtered = self.filtered.folder and name.startswith(f"{ORIGINAL}/")
            yield self.real.path / name, self.filtered.replacement_for(source) if is_filtered else source, False

    def work_trees(self) -> dict[str, Path]:
        """Return the work trees, keyed by the prefix of their HEAD and index. The main work tree is first."""
        named = self.config.real.get("core.worktree")
        trees = {"": real_path(self.real.path / named[-1]) if named else self.tree}
        with suppress(OSError):
            for prefix in [f"worktrees/{name}/" for name in os.listdir(self.real.path / "worktrees")]:
                trees[prefix] = self._read_gitfile_path(self.real, prefix).parent
        return trees

    def sync(self, hidden: Collection[Path] | None = None, *, only_if_stable: bool = False) -> bool:
        """Sync both ways, and return whether either side may have changed.

        `hidden` lists the paths that the sandbox cannot read. `only_if_stable` skips a copy that is still changing.
        """
        if hidden is not None and hidden != self._hidden:
            self._hidden = hidden
            self.state.stale |= {_EXCLUDE, *filter(_INDEX.fullmatch, self.state.seen_real)}
        if not (self.state.stale or self.copy.may_have_changed() or self.real.may_have_changed()):
            return False
        before = self.state.inside
        try:
            self.state.inside = self.copy.scan()
            deadline = time.monotonic() + (0 if only_if_stable else _BUSY_SECONDS)
            while self.copy.is_locked and time.monotonic() < deadline:  # A job may be halfway through a change.
                time.sleep(0.01)
                self.state.inside = self.copy.scan()
            is_intact = self._is_intact()
        except OSError:
            self.state.inside, is_intact = {}, False
        is_changing = self.copy.is_locked or (self.state.inside not in (before, self.state.seen_inside))
        if only_if_stable and is_changing:
            self.copy.invalidate()
            return False
        if not is_intact:
            self.notify("a command damaged the sandbox's copy. The real folder is unharmed, and has been copied anew.")
            self._keep_new_commits()
            self._create_copy()
        elif self.is_writable:
            self._export_changes()
            if self.state.deferred and not only_if_stable:  # An editor may just have refreshed the index.
                self._export_changes()
        self._import_changes(self.real.scan())
        return True

    def report_deferred(self, *, is_closing: bool) -> None:
        for name, error in self.state.deferred.items():
            if not is_closing:
                self.notify(f"the change to {name} has not left the sandbox yet: {error}.")
            else:
                advice = " Run `git reset` to match the index to the latest commit." * bool(_INDEX.fullmatch(name))
                self.notify(f"the sandbox has ended without its change to {name}: {error}.{advice}")

    def hidden_tracked_files(self) -> Iterator[Path]:
        marked = {name.removesuffix("index"): index.marked for name, index in self._indexes.items() if index.marked}
        for prefix, tree in self.work_trees().items() if marked else ():
            yield from (tree / os.fsdecode(path) for path in marked.get(prefix, ()))

    def _is_intact(self) -> bool:
        """Return whether the copy still has the files that git itself never removes."""
        return (
            all(name in self.state.inside for name in ("HEAD", "config", "logs/HEAD") if name in self.state.seen_inside)
            and os.path.isdir(self.copy.path / "refs")
            and self.copy.read(_ALTERNATES).startswith(_BORROWED_OBJECTS)
            and self.copy.read("packed-refs").startswith(_PACKED_REFS)
        )

    def _keep_new_commits(self) -> None:
        """Save the new commits of a damaged copy. Nothing else is exported from such a copy."""
        with suppress(OSError):
            objects.export(self.git, self.copy.path)
            known, seen = refs.object_ids(refs.extract_refs(self.real.scan())), self.state.seen_inside
            new = {id: name for name, id in refs.extract_refs(self.copy.scan()).items() if id != seen.get(name)}
            valid = objects.find_complete(self.git, refs.object_ids({id: id for id in new}) - known, known)
            self._refs.keep_dropped({id: new[id] for id in valid}, known)

    def _export_changes(self) -> None:
        self.state.deferred.clear()
        with self.state.defer_on_error("objects"):
            objects.export(self.git, self.copy.path, also_to=self.filtered.folder)
        if self.state.deferred:  # Every other change may need those objects.
            return
        changed = set(filter(self._can_export, changed_names(self.state.inside, self.state.seen_inside)))
        real = self.real.scan() if changed else {}
        # Checking the other changes needs the shared part of an index, and the ends of a shallow history.
        first = {name for name in changed if name == "shallow" or "sharedindex." in name}
        ref_names = {name for name in changed if is_ref(name) or refs.reflog_to_ref(name)}
        for name in first:
            self._export_file(name, real)
        if ref_names:
            self._refs.export(ref_names, refs.extract_refs(real))
            real = self.real.scan()
        for name in sorted(changed - first - ref_names):
            self._export_file(name, real)

    def _can_export(self, name: str) -> bool:
        inside, prefix = self.state.inside, refs.worktree_prefix(name)
        if not (_is_exported(name) and self.real.can_store(name)):
            self.state.keep_inside(name)
            return False
        # Only a rule that names .git counts, since a rule such as "logs" is not meant for git's own files.
        if ".git" in (self.policy.find_deny_rule("write", self.real.path / name) or ""):
            self.state.undo(name, "a deny rule covers it")
            return False
        if not prefix:
            return True
        old, new = (self._read_gitfile_path(folder, prefix) for folder in (self.real, self.copy))
        is_intact = all(prefix + each in inside for each in ("HEAD", "gitdir", "commondir"))
        is_present = is_intact and self.policy.is_writable(new) and os.path.isfile(new)
        if f"{prefix}gitdir" not in self.state.seen_real:
            return is_present  # A work tree in the sandbox's own /tmp stays private.
        is_gone = f"{prefix}gitdir" not in inside and not os.path.lexists(old)
        if not (can_export := self.policy.is_writable(old) and (is_present or is_gone)):
            self.state.undo(name)  # Git prunes the records of the work trees that it cannot see.
        return can_export

    def _export_file(self, name: str, real: Snapshot) -> None:
        state, is_index, stamp = self.state, _INDEX.fullmatch(name), self.state.inside.get(name)
        if (prefix := refs.worktree_prefix(name)) and f"{prefix}gitdir" not in state.inside:
            nofollow.remove(self.real.path / prefix)
            state.mark_synced(name, None, None)
            return
        has_conflict = real.get(name) != state.seen_real.get(name)
        is_needed = is_index or "sharedindex." in name or name.endswith("config.worktree")
        if (has_conflict and not (is_index or name == "config")) or (is_needed and not stamp):
            state.undo(name)
            return
        try:
            content = self._for_real_folder(name, self.copy.read(name)) if stamp or name == "shallow" else None
        except OSError as error:
            state.undo(name, str(error))
            return
        with state.defer_on_error(name):
            # Git trusts an entry of the index only if its file is older than the index.
            modified = stamp[1] if is_index and isinstance(stamp, tuple) else None
            state.mark_synced(name, self.real.write(name, content, real.get(name), modified=modified), stamp)
            if name == "config":
                self.config.mark_exported(content or b"")
            if has_conflict or is_index or name in ("shallow", _EXCLUDE):
                state.stale.add(name)

    def _for_real_folder(self, name: str, content: bytes) -> bytes | None:
        if _INDEX.fullmatch(name):
            return self._index(name).from_sandbox(content, self.real.read(name))
        if name == "config":
            return self.config.from_sandbox(content, self.real.read(name), self.notify)
        if name.endswith("config.worktree"):
            return self.config.worktree_from_sandbox(content, self.real.read(name), self.notify)
        if name == "shallow":
            ends = objects.find_shallow_ends(self.git, {*os.fsdecode(content + b" " + self.real.read(name)).split()})
            return "".join(f"{id}\n" for id in ends).encode() or None
        if name == _EXCLUDE:
            return b"".join(line for line in content.splitlines(keepends=True) if line not in self._excluded)
        if name.endswith("/commondir"):
            return b"../..\n"
        if (safe := remove_programs(name, content, self.real.read(name))) != content:
            self.notify(f"what {name} tells git to run holds only inside the sandbox.")
        return safe

    def _import_changes(self, real: Snapshot) -> None:
        state = self.state
        names, state.stale = state.stale | changed_names(real, state.seen_real), set()
        for name in sorted(names, key=lambda name: (name in real, name != "config")):  # Deletions go first.
            version, inside = real.get(name), state.inside.get(name)
            is_hidden = "/" not in name and not _is_exported(name) and self.policy.is_hidden(self.real.path / name)
            if name == "packed-refs" or name.startswith(refs.KEPT) or is_hidden:
                state.mark_synced(name, version, state.seen_inside.get(name))
                continue
            try:
                if self.is_writable and inside != state.seen_inside.get(name):
                    raise GitError(name)
                if is_ref(name) and inside != version:
                    inside = self.copy.set_ref(name, str(version) if version else None, inside)
                elif not is_ref(name) and (version or inside or name == _EXCLUDE):
                    content = self._for_sandbox(name, self.real.read(name)) if version or name == _EXCLUDE else None
                    modified = version[1] if isinstance(version, tuple) else None
                    if not (inside and content == self.copy.read(name)):  # Avoid a lock that could block a running git.
                        inside = self.copy.write(name, content, inside, modified=modified)
                state.mark_synced(name, version, inside)
                self._refs.on_import(name)
            except OSError:
                state.stale.add(name)

    def _for_sandbox(self, name: str, content: bytes) -> bytes:
        if _INDEX.fullmatch(name):
            with suppress(OSError):  # If the index is broken, git in the sandbox reports that.
                return self._index(name).for_sandbox(content, self._hidden_in(name.removesuffix("index")))
        elif name == _EXCLUDE:
            paths = {path for prefix in self.work_trees() for path in self._hidden_in(prefix)}
            patterns = {re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?") for path in paths}
            self._excluded = {os.fsencode(f"/{each}\n") for each in patterns} - {*content.splitlines(keepends=True)}
            return b"".join(sorted(self._excluded)) + content
        elif re.fullmatch(rf"config|{WORKTREE}config\.worktree", name):
            return self.config.for_sandbox(content, is_main=name == "config")
        return content

    def _hidden_in(self, prefix: str) -> list[str]:
        tree = f"{self.work_trees().get(prefix)}/"
        return [name.removeprefix(tree) for name in map(str, self._hidden) if name.startswith(tree)]

    def _index(self, name: str) -> Index:
        return self._indexes.setdefault(name, Index(replace(self.git, folder=(self.real.path / name).parent)))

    def _read_gitfile_path(self, folder: GitFolder, prefix: str) -> Path:
        named = os.fsdecode(folder.read(f"{prefix}gitdir")).rstrip("\n").replace("\0", "")
        return real_path(self.real.path / prefix / (named or os.devnull))


def _is_exported(name: str) -> bool:
    return bool(is_ref(name) or refs.reflog_to_ref(name) or _EXPORTED.fullmatch(name))
