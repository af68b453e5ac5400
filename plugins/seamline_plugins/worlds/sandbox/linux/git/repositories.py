"""All the repositories that one sandbox can see: which are the user's, and which a command may have made."""

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from seamline._util.git import paths_run_by_git
from seamline.world import Unreachable
from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git.copy import GitCopy, can_copy
from seamline_plugins.worlds.sandbox.linux.git.folder import GitFolder, submodules
from seamline_plugins.worlds.sandbox.linux.git.refs import worktree_of
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.linux.git.sanitize import disarm, set_aside, target_of
from seamline_plugins.worlds.sandbox.linux.scanner import is_git_folder, is_in_packages, is_settled
from seamline_plugins.worlds.sandbox.policy import Policy

Inode = tuple[int, int]


class Repositories:
    def __init__(self, policy: Policy, scratch: Path, tell: Callable[[str], None]) -> None:
        self.policy, self.scratch, self.tell = policy, scratch, tell
        self.copies: dict[Path, GitCopy] = {}
        self.read_only: set[Path] = set()  # Git folders that can have no copy, and `.git` files.
        self.trusted: dict[Path, Inode | None] = {}  # With their inodes. No command has been able to change them.
        self.gitfiles: dict[Path, Path | None] = {}  # The same for `.git` files, with their targets.
        self.made: set[Path] = set()  # Those that appeared while a command ran.
        self.has_synced = False  # Since this was last cleared.
        self._vetted: dict[Path, object] = {}
        self.runs_from: dict[Path, tuple[object, list[Path]]] = {}

    def is_unprotected(self, folder: str) -> bool:
        return Path(folder) in self.made and Path(folder) not in self.trusted

    def is_trusted(self, folder: str) -> bool:
        """The user may have moved it."""
        return _inode(Path(folder)) in self.trusted.values()

    def disarm_new(self, folders: Collection[Path], gitfiles: Collection[Path]) -> None:
        """For when a command may have run since the last look."""
        present = {*map(_inode, (*folders, *self.trusted))}  # The inode of a deleted folder is soon used again.
        self.trusted = {folder: inode for folder, inode in self.trusted.items() if inode in present}
        for folder in folders:
            if not self.is_trusted(str(folder)) and self.policy.is_writable(folder):
                self.made.add(folder)
                self._disarm(folder, folder)
        for gitfile in filter(self.policy.is_writable, gitfiles):
            if (target := target_of(gitfile)) != self.gitfiles.get(gitfile, False):
                self.made.add(gitfile)
                if target and not self._may_lead_to(gitfile, target):
                    with self._reporting(gitfile):
                        _unlock(gitfile.parent)
                        set_aside(gitfile)
                        self.tell(f"{self.policy.shown(gitfile)} led git to another repository, so it was disabled.")

    def protect(self, folders: Collection[Path], gitfiles: Collection[Path], *, is_idle: bool) -> None:
        """Gives each repository a copy. While programs run, one that they are still making is left alone."""
        wanted = [each for each in folders if self.is_trusted(str(each)) or self._is_ready(each, is_idle)]
        for folder in wanted:
            wanted += submodules(folder)
        inodes = {folder: inode for folder in sorted(wanted) if (inode := _inode(folder))}
        same = {folder for folder, _ in inodes.items() & self.trusted.items()}
        self.copies = {folder: each for folder, each in self.copies.items() if folder in same}
        self.read_only &= same
        self.trusted = dict(inodes)
        self.gitfiles = {each: target_of(each) for each in gitfiles if each not in self.made}
        for folder in inodes:
            if folder not in same and not self._give_copy(folder):
                self.read_only.add(folder)
        self.read_only |= self.gitfiles.keys()

    def sync(self, hidden: Collection[Path] | None = None, *, only_if_quiet: bool = False) -> None:
        for folder, copy in list(self.copies.items()):
            if self.trusted.get(folder, False) == _inode(folder):
                with self._reporting(folder):
                    self.has_synced |= copy.sync(hidden, only_if_quiet=only_if_quiet)

    def hide_denied_history(self) -> None:
        for folder, copy in self.copies.items():
            try:
                copy.update_readable()
            except OSError as error:
                raise Unreachable(f"the history in {folder} cannot be held to the deny.read rules: {error}") from None

    def carry_submodules(self, *, is_idle: bool) -> bool:
        """Git makes a new submodule's folder inside the copy. Gives whether one was moved to the real folder."""
        new = [
            (inside, folder / inside.relative_to(copy.copy.path))
            for folder, copy in self.copies.items()
            for inside in (submodules(copy.copy.path) if copy.is_writable else ())
            if os.path.isdir(folder / worktree_of(str(inside.relative_to(copy.copy.path))))
        ]
        new = [
            (inside, target)
            for inside, target in new
            if not (inside in self.made or os.path.lexists(target)) and (is_idle or _has_commits(inside))
        ]
        for inside, target in new:
            self.made.add(inside)
            with self._reporting(target), tempfile.TemporaryDirectory(dir=self.scratch) as draft:
                nofollow.copy_tree(inside, Path(draft))
                for folder, folders, files in os.walk(draft):
                    if is_git_folder([*folders, *files]):
                        self._disarm(Path(folder), target / Path(folder).relative_to(draft))
                nofollow.copy_tree(Path(draft), target)
        return bool(new)

    def run_by_git(self) -> set[Path]:
        """The hooks, scripts and config files that git takes from outside its own folders. Some may not exist."""
        trees = {tree: copy.real.path for copy in self.copies.values() for tree in copy.work_trees().values()}
        trees |= {each.parent: each for each in self.read_only if each.name == ".git"}
        found: set[Path] = set()
        for tree, folder in trees.items():
            if self.policy.git and self.policy.writable and (tree / ".git" in (*self.trusted, *self.gitfiles)):
                settings = [folder / "config", folder / "hooks", *self.runs_from.get(tree, (None, []))[1]]
                if self.runs_from.get(tree, (None,))[0] != [*map(nofollow.stamp_of, settings)]:
                    settings[2:] = paths_run_by_git(tree, self.policy.git)
                    self.runs_from[tree] = [*map(nofollow.stamp_of, settings)], settings[2:]
                found.update(settings[1:])
        return found

    def changed_hooks(self) -> Iterator[Path]:
        """A work tree that a command has added shares the config of the main one, but has its own hooks and scripts."""
        for copy in self.copies.values() if self.made else ():
            main, *others = copy.work_trees().values()
            paths = [each for each in self.runs_from.get(main, (None, []))[1] if each.is_relative_to(main)]
            for tree in (each for each in others if each / ".git" in self.made):
                for path in (tree / each.relative_to(main) for each in paths if ".git" not in each.parts):
                    for file in path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]:
                        if not _is_same(file, main / file.relative_to(tree)):
                            yield file

    def _is_ready(self, folder: Path, is_idle: bool) -> bool:
        if folder not in self.made:
            return any(os.path.lexists(folder / name) for name in ("config", "commondir", "objects/pack", "hooks"))
        if is_in_packages(str(folder.relative_to(self.policy.root_of(folder)))):  # It must not stop a reinstall.
            return False
        is_nested = any(each in self.made for each in folder.parents if each.name == ".git")
        is_plain = folder.name.endswith(".git") and folder not in self.policy.writable and not is_nested
        return is_plain and can_copy(folder) and (is_idle or _has_commits(folder))

    def _give_copy(self, folder: Path) -> bool:
        if self.policy.git and can_copy(folder) and not self.policy.hides(folder) and not self._is_tracked(folder):
            tree = next((each.parent for each, target in self.gitfiles.items() if target == folder), folder.parent)
            with self._reporting(folder):
                self.copies[folder] = GitCopy(self._git(folder), tree, self.policy, self.tell)
        return folder in self.copies

    def _is_tracked(self, folder: Path) -> bool:
        """As a test's fixture may be. With a copy in its place, its files would seem changed."""
        for copy in self.copies.values() if folder.name != ".git" else ():
            if folder.is_relative_to(tree := copy.work_trees()[""]) and not folder.is_relative_to(copy.real.path):
                with suppress(OSError):
                    if copy.git("ls-files", "--", folder.relative_to(tree) / "HEAD", index=copy.real.path / "index"):
                        return True
        return False

    def _may_lead_to(self, gitfile: Path, target: Path) -> bool:
        """The user's own repositories have hooks and scripts, which they would look for beside a new `.git` file."""
        if target.is_relative_to(self.policy.state):
            return False
        owners = [folder for folder in (target, *target.parents) if folder in self.trusted]
        if not (owners and self.policy.is_writable(target)):
            return self.policy.is_writable(target) and not os.path.islink(gitfile)
        if copy := self.copies.get(owners[0]):
            inner = str(target.relative_to(owners[0]))
            is_under_way = inner.startswith("worktrees/") and not os.path.lexists(target)
            is_new_submodule = re.match("(worktrees/[^/]+/)?modules/", inner)
            return bool(is_under_way or is_new_submodule) or gitfile.parent in copy.work_trees().values()
        return False

    def _disarm(self, folder: Path, place: Path) -> None:
        watched = "", "config", "config.worktree", "commondir", "hooks", "objects/info/alternates"
        _unlock(folder, folder / "hooks")
        state = [_changed(folder / name) for name in watched]
        is_under_way = any(os.path.lexists(folder / name) for name in ("rebase-merge", "rebase-apply", "sequencer"))
        if state == self._vetted.get(folder) and not is_under_way:
            return
        with self._reporting(place):
            try:
                disabled = list(disarm(self._git(place), folder, self._mounted_at))
            except FileNotFoundError:  # A command is changing it, so it is looked at again.
                return
            except Exception:
                disabled = [set_aside(folder / "HEAD")]  # Git then takes it for no repository.
            self._vetted[folder] = state
            if disabled:
                what = f"{self.policy.shown(place)} is new, and could make git run a program outside the sandbox."
                self.tell(f"{what} These were moved to files that end in .disabled: {', '.join(disabled[:10])}.")

    def _mounted_at(self, place: Path) -> Path | None:
        mounts = (mount for copy in self.copies.values() for mount in copy.mounts())
        return next((source for path, source, _ in mounts if path == place), None)

    def _git(self, folder: Path) -> Git:
        return Git(self.policy.git or "/nonexistent/git", folder, self.scratch)

    @contextmanager
    def _reporting(self, path: Path) -> Iterator[None]:
        """One repository's trouble must not keep the others from being looked after."""
        try:
            yield
        except Exception as error:
            self.tell(f"The sandbox could not look after {self.policy.shown(path)}: {error}.")


def is_repository(folder: Path) -> bool:
    """For a folder that has the entries of one. A `.git` always counts, since `git init` would keep its hooks."""
    if folder.name.lower() == ".git" or os.path.islink(folder / "HEAD"):
        return True
    try:
        with nofollow.opened(folder / "HEAD") as file:
            return bool(re.match(rb"ref:|[0-9a-fA-F]{40}", file.read(40)))
    except OSError as error:
        return isinstance(error, PermissionError)


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink():
        return other.is_symlink() and os.readlink(one) == os.readlink(other)
    try:
        return not one.is_file() or nofollow.read(one) == other.read_bytes()
    except OSError:
        return False


def _unlock(*folders: Path) -> None:
    """A command may have taken away the permissions that are needed here."""
    for folder in folders:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            nofollow.open_to_owner(folder)


def _has_commits(folder: Path) -> bool:
    with suppress(OSError):
        files = GitFolder(folder)
        return any(name.startswith("refs/") for name in files.scan()) and not files.is_locked
    return False


def _changed(path: Path) -> object:
    """Unlike its time of modification, this cannot be set back. A recent one equals no other."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return (found.st_ino, found.st_ctime_ns) if is_settled(found.st_ctime_ns) else object()


def _inode(path: Path) -> Inode | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_dev, found.st_ino
    return None
