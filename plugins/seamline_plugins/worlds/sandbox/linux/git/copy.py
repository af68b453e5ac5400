"""The sandbox's private copy of one git folder, and the two-way sync between the copy and the real folder.

Each side is compared with how it was after the last sync. If both have changed a thing, the real folder wins.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import objects, refs
from seamline_plugins.worlds.sandbox.linux.git.config import SharedConfig
from seamline_plugins.worlds.sandbox.linux.git.filtered_objects import ReadableObjects
from seamline_plugins.worlds.sandbox.linux.git.folder import (
    FOLDERS,
    OBJECT_ID,
    WORKTREE,
    Changed,
    GitFolder,
    Sides,
    State,
    differences,
    is_ref,
)
from seamline_plugins.worlds.sandbox.linux.git.index import Index
from seamline_plugins.worlds.sandbox.linux.git.objects import ORIGINAL
from seamline_plugins.worlds.sandbox.linux.git.reftable import ReftableFolder
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.linux.git.sanitize import OPERATION, without_programs
from seamline_plugins.worlds.sandbox.policy import Policy

# Besides refs and reflogs, only these files leave the sandbox.
_CARRIED = re.compile(
    rf"{WORKTREE}([A-Z_]+|index|sharedindex\.\w+|info/sparse-checkout|config\.worktree|{OPERATION})"
    r"|info/(exclude|attributes)|shallow|config|rr-cache/\w+/\w+image(\.\d+)?|worktrees/[^/]+/(gitdir|commondir|locked)"
)
_INDEX = re.compile(f"{WORKTREE}index")
_ALTERNATES = "objects/info/alternates"
_BORROWED_OBJECTS = f"../{ORIGINAL}/objects\n".encode()  # Relative, so that a backup of the copy is a whole repository.
_SCRATCH_FOLDERS = ("lost-found", "subtree-cache")  # Git fails if it cannot write in these.
_PACKED_REFS = b"# pack-refs with:"
_BUSY_SECONDS = 0.1
_EXCLUDE = "info/exclude"


def can_copy(folder: Path) -> bool:
    """A link among its parts would lead the writes elsewhere, and git would wait for ever to read a named pipe."""
    parts = ("HEAD", "config", "objects", "packed-refs", "reftable", *FOLDERS)
    is_whole = os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects")
    return is_whole and not any(os.path.islink(folder / name) for name in parts) and not _has_pipe(str(folder))


def _has_pipe(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(
            _has_pipe(each.path) if each.is_dir(follow_symlinks=False) else not each.is_file() and Path(each).is_fifo()
            for each in entries
        )
    return False


class GitCopy:
    def __init__(self, git: Git, tree: Path, policy: Policy, tell: Callable[[str], None]) -> None:
        self.git, self.tree, self.policy = git, tree, policy
        self._tell = tell
        self.real = ReftableFolder(git) if os.path.isdir(git.folder / "reftable") else GitFolder(git.folder)
        self.config = SharedConfig(git, self.real.read("config"), shows_secrets=git.folder / "config" in policy.opened)
        self.readable = ReadableObjects(git, policy)
        self._hidden: Collection[Path] = ()
        self._start_afresh()

    def tell(self, note: str) -> None:
        self._tell(f"In {self.policy.shown(self.git.folder)}: {note}")

    def _start_afresh(self) -> None:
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
        # One file for all the refs, since there may be thousands. Nor do the reflogs of remote branches come along.
        packable = (each for each in refs.refs_in(real).items() if re.match("refs/(heads|tags|remotes)/", each[0]))
        packed = "".join(f"{id} {name}\n" for name, id in packable if OBJECT_ID.fullmatch(id))
        (path / "packed-refs").write_bytes(_PACKED_REFS + b" \n" + os.fsencode(packed))
        self.copy = GitFolder(path, "objects", "objects/pack", _ALTERNATES)
        self.sides = Sides(self.git, self.real, self.copy, self.tell)
        self.sides.stale.add(_EXCLUDE)
        self.sides.seen_real |= {name: each for name, each in real.items() if name.startswith("logs/refs/remotes/")}
        self._refs = refs.SharedRefs(self.sides)
        self._indexes: dict[str, Index] = {}
        self._excluded: set[bytes] = set()

    @property
    def is_writable(self) -> bool:
        return self.policy.is_writable(self.real.path) and not self.policy.denies("write", self.real.path)

    def mounts(self) -> Iterator[tuple[Path, Path, bool]]:
        """Where each goes, what is mounted there, and whether it can be written."""
        yield self.real.path, self.copy.path, self.is_writable
        for name, source in self._borrowed.items():
            is_filtered = self.readable.folder and name.startswith(f"{ORIGINAL}/")
            yield self.real.path / name, self.readable.place_for(source) if is_filtered else source, False

    def work_trees(self) -> dict[str, Path]:
        """By the prefix of their HEAD and index. The main one is first."""
        named = self.config.real.get("core.worktree")
        trees = {"": Path(os.path.realpath(self.real.path / named[-1])) if named else self.tree}
        with suppress(OSError):
            for prefix in [f"worktrees/{name}/" for name in os.listdir(self.real.path / "worktrees")]:
                trees[prefix] = self._gitfile(self.real, prefix).parent
        return trees

    def sync(self, hidden: Collection[Path] | None = None, *, only_if_quiet: bool = False) -> bool:
        """`hidden` has the paths that the sandbox cannot read. A copy is quiet if it is as it was at the last call.

        Gives whether either side may have been changed.
        """
        if hidden is not None and hidden != self._hidden:
            self._hidden = hidden
            self.sides.stale |= {_EXCLUDE, *filter(_INDEX.fullmatch, self.sides.seen_real)}
        if not (self.sides.stale or self.copy.may_have_changed() or self.real.may_have_changed()):
            return False
        before = self.sides.inside
        try:
            self.sides.inside = self.copy.scan()
            deadline = time.monotonic() + (0 if only_if_quiet else _BUSY_SECONDS)
            while self.copy.is_locked and time.monotonic() < deadline:  # A job may be halfway through a change.
                time.sleep(0.01)
                self.sides.inside = self.copy.scan()
            is_whole = self._is_whole()
        except OSError:
            self.sides.inside, is_whole = {}, False
        is_changing = self.copy.is_locked or (self.sides.inside not in (before, self.sides.seen_inside))
        if only_if_quiet and is_changing:
            self.copy.forget()
            return False
        if not is_whole:
            self.tell("a command damaged the sandbox's copy. The real folder is unharmed, and has been copied anew.")
            self._keep_new_commits()
            self._start_afresh()
        elif self.is_writable:
            self._carry_out()
            if self.sides.waiting and not only_if_quiet:  # As when an editor has just refreshed the index.
                self._carry_out()
        self._copy_in(self.real.scan())
        return True

    def report_waiting(self, *, is_closing: bool) -> None:
        for name, error in self.sides.waiting.items():
            if not is_closing:
                self.tell(f"the change to {name} has not left the sandbox yet: {error}.")
            else:
                advice = " Run `git reset` to match the index to the latest commit." * bool(_INDEX.fullmatch(name))
                self.tell(f"the sandbox has ended without its change to {name}: {error}.{advice}")

    def tracked_and_hidden(self) -> Iterator[Path]:
        marked = {name.removesuffix("index"): index.marked for name, index in self._indexes.items() if index.marked}
        for prefix, tree in self.work_trees().items() if marked else ():
            yield from (tree / os.fsdecode(path) for path in marked.get(prefix, ()))

    def update_readable(self) -> None:
        self.readable.update(self.sides.seen_real, self.work_trees())

    def _is_whole(self) -> bool:
        """Git itself never removes any of these."""
        return (
            all(name in self.sides.inside for name in ("HEAD", "config", "logs/HEAD") if name in self.sides.seen_inside)
            and os.path.isdir(self.copy.path / "refs")
            and self.copy.read(_ALTERNATES).startswith(_BORROWED_OBJECTS)
            and self.copy.read("packed-refs").startswith(_PACKED_REFS)
        )

    def _keep_new_commits(self) -> None:
        """Nothing else is taken from a damaged copy."""
        with suppress(OSError):
            objects.carry(self.git, self.copy.path)
            known, seen = refs.tips(refs.refs_in(self.real.scan())), self.sides.seen_inside
            new = {id: name for name, id in refs.refs_in(self.copy.scan()).items() if id != seen.get(name)}
            sound = objects.complete(self.git, refs.tips({id: id for id in new}) - known, known)
            refs.keep(self.git, self.real, {id: new[id] for id in sound}, known, self.tell)

    def _carry_out(self) -> None:
        self.sides.waiting.clear()
        with self.sides.retrying("objects"):
            objects.carry(self.git, self.copy.path, also_to=self.readable.folder)
        if self.sides.waiting:  # All else may need those objects.
            return
        changed = set(filter(self._may_leave, differences(self.sides.inside, self.sides.seen_inside)))
        real = self.real.scan() if changed else {}
        # The shared part of an index, and the ends of a shallow history, are needed to check the rest.
        first = {name for name in changed if name == "shallow" or "sharedindex." in name}
        of_refs = {name for name in changed if is_ref(name) or refs.ref_of(name)}
        for name in first:
            self._carry_file(name, real)
        if of_refs:
            self._refs.carry(of_refs, refs.refs_in(real))
            real = self.real.scan()
        for name in sorted(changed - first - of_refs):
            self._carry_file(name, real)

    def _may_leave(self, name: str) -> bool:
        inside, prefix = self.sides.inside, refs.worktree_of(name)
        if not (_is_carried(name) and self.real.shares(name)):
            self.sides.leave(name)
            return False
        if ".git" in (self.policy.denies("write", self.real.path / name) or ""):  # A rule for "logs" is not for git.
            self.sides.undo(name, "a deny rule covers it")
            return False
        if not prefix:
            return True
        old, new = (self._gitfile(folder, prefix) for folder in (self.real, self.copy))
        is_whole = all(prefix + each in inside for each in ("HEAD", "gitdir", "commondir"))
        is_there = is_whole and self.policy.is_writable(new) and os.path.isfile(new)
        if f"{prefix}gitdir" not in self.sides.seen_real:
            return is_there  # A work tree in the sandbox's own /tmp stays private.
        is_gone = f"{prefix}gitdir" not in inside and not os.path.lexists(old)
        if not (may_leave := self.policy.is_writable(old) and (is_there or is_gone)):
            self.sides.undo(name)  # Git prunes the records of the work trees that it cannot see.
        return may_leave

    def _carry_file(self, name: str, real: State) -> None:
        sides, is_index, stamp = self.sides, _INDEX.fullmatch(name), self.sides.inside.get(name)
        if (prefix := refs.worktree_of(name)) and f"{prefix}gitdir" not in sides.inside:
            nofollow.remove(self.real.path / prefix)
            sides.agree(name, None, None)
            return
        has_clashed = real.get(name) != sides.seen_real.get(name)
        is_needed = is_index or "sharedindex." in name or name.endswith("config.worktree")
        if (has_clashed and not (is_index or name == "config")) or (is_needed and not stamp):
            sides.undo(name)
            return
        try:
            content = self._for_outside(name, self.copy.read(name)) if stamp or name == "shallow" else None
        except OSError as error:
            sides.undo(name, str(error))
            return
        with sides.retrying(name):
            # Git trusts an entry of the index only if its file is older than the index.
            modified = stamp[1] if is_index and isinstance(stamp, tuple) else None
            sides.agree(name, self.real.write(name, content, real.get(name), modified=modified), stamp)
            if name == "config":
                self.config.carried(content or b"")
            if has_clashed or is_index or name in ("shallow", _EXCLUDE):
                sides.stale.add(name)

    def _for_outside(self, name: str, content: bytes) -> bytes | None:
        if _INDEX.fullmatch(name):
            return self._index(name).from_sandbox(content, self.real.read(name))
        if name == "config":
            return self.config.from_sandbox(content, self.real.read(name), self.tell)
        if name.endswith("config.worktree"):
            return self.config.of_worktree(content, self.real.read(name), self.tell)
        if name == "shallow":
            ends = objects.without_parents(self.git, {*os.fsdecode(content + b" " + self.real.read(name)).split()})
            return "".join(f"{id}\n" for id in ends).encode() or None
        if name == _EXCLUDE:
            return b"".join(line for line in content.splitlines(keepends=True) if line not in self._excluded)
        if name.endswith("/commondir"):
            return b"../..\n"
        if (safe := without_programs(name, content, self.real.read(name))) != content:
            self.tell(f"what {name} tells git to run holds only inside the sandbox.")
        return safe

    def _copy_in(self, real: State) -> None:
        sides = self.sides
        names, sides.stale = sides.stale | differences(real, sides.seen_real), set()
        for name in sorted(names, key=lambda name: (name in real, name != "config")):  # Deletions free names.
            version, inside = real.get(name), sides.inside.get(name)
            is_hidden = "/" not in name and not _is_carried(name) and self.policy.hides(self.real.path / name)
            if name == "packed-refs" or name.startswith(refs.KEPT) or is_hidden:
                sides.agree(name, version, sides.seen_inside.get(name))
                continue
            try:
                if self.is_writable and inside != sides.seen_inside.get(name):
                    raise Changed(name)
                if is_ref(name) and inside != version:
                    inside = self.copy.set_ref(name, str(version) if version else None, inside)
                elif not is_ref(name) and (version or inside or name == _EXCLUDE):
                    content = self._for_sandbox(name, self.real.read(name)) if version or name == _EXCLUDE else None
                    modified = version[1] if isinstance(version, tuple) else None
                    if not (inside and content == self.copy.read(name)):  # A lock could get in a running git's way.
                        inside = self.copy.write(name, content, inside, modified=modified)
                sides.agree(name, version, inside)
                self._refs.copied_in(name)
            except OSError:
                sides.stale.add(name)

    def _for_sandbox(self, name: str, content: bytes) -> bytes:
        if _INDEX.fullmatch(name):
            with suppress(OSError):  # If it is broken, git inside says so.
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
        git = Git(self.git.program, (self.real.path / name).parent, self.git.scratch)
        return self._indexes.setdefault(name, Index(git))

    def _gitfile(self, folder: GitFolder, prefix: str) -> Path:
        named = os.fsdecode(folder.read(f"{prefix}gitdir")).rstrip("\n").replace("\0", "")
        return Path(os.path.realpath(self.real.path / prefix / (named or os.devnull)))


def _is_carried(name: str) -> bool:
    return bool(is_ref(name) or refs.ref_of(name) or _CARRIED.fullmatch(name))
