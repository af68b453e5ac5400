"""Tracks the repositories that one sandbox can see: which are the user's, and which a command may have created."""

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
from seamline_plugins.worlds.sandbox.linux.git.folder import OPERATION_FOLDERS, GitFolder, find_submodules
from seamline_plugins.worlds.sandbox.linux.git.refs import worktree_prefix
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.linux.git.sanitize import disable, resolve_gitfile, sanitize
from seamline_plugins.worlds.sandbox.linux.scanner import is_git_folder, is_in_packages, is_settled
from seamline_plugins.worlds.sandbox.policy import Policy

Inode = tuple[int, int]


class Repositories:
    def __init__(self, policy: Policy, scratch: Path, notify: Callable[[str], None]) -> None:
        self.policy, self.scratch, self.notify = policy, scratch, notify
        self.copies: dict[Path, GitCopy] = {}
        self.read_only: set[Path] = set()  # `.git` files, and the git folders that cannot have a copy.
        self.trusted: dict[Path, Inode | None] = {}  # The git folders that no command could change, with their inodes.
        self.gitfiles: dict[Path, Path | None] = {}  # The trusted `.git` files, with their targets.
        self.created: set[Path] = set()  # The git folders and `.git` files that appeared while a command ran.
        self.has_synced = False  # Whether a sync has changed anything since the state was saved.
        self._sanitized: dict[Path, object] = {}
        self._run_by_git: dict[Path, tuple[object, list[Path]]] = {}

    def is_unprotected(self, folder: str) -> bool:
        return Path(folder) in self.created and Path(folder) not in self.trusted

    def is_trusted(self, folder: str) -> bool:
        """Return whether no command could have changed a git folder. Compare inodes, since the user may move it."""
        return _inode(Path(folder)) in self.trusted.values()

    def sanitize_new(self, folders: Collection[Path], gitfiles: Collection[Path]) -> None:
        """Sanitize the repositories that a command may have created since the last scan."""
        present = {*map(_inode, (*folders, *self.trusted))}  # The inode of a deleted folder is soon used again.
        self.trusted = {folder: inode for folder, inode in self.trusted.items() if inode in present}
        for folder in folders:
            if not self.is_trusted(str(folder)) and self.policy.is_writable(folder):
                self.created.add(folder)
                self._sanitize(folder, folder)
        for gitfile in filter(self.policy.is_writable, gitfiles):
            if (target := resolve_gitfile(gitfile)) != self.gitfiles.get(gitfile, False):
                self.created.add(gitfile)
                if target and not self._is_allowed_target(gitfile, target):
                    with self._report_errors(gitfile):
                        _restore_access(gitfile.parent)
                        disable(gitfile)
                        shown = self.policy.display_path(gitfile)
                        self.notify(f"{shown} led git to another repository, so it was disabled.")

    def protect(self, folders: Collection[Path], gitfiles: Collection[Path], *, is_idle: bool) -> None:
        """Give each repository a copy. Skip a repository that a running program is still creating."""
        wanted = [each for each in folders if self.is_trusted(str(each)) or self._is_ready(each, is_idle)]
        for folder in wanted:
            wanted += find_submodules(folder)
        inodes = {folder: inode for folder in sorted(wanted) if (inode := _inode(folder))}
        same = {folder for folder, _ in inodes.items() & self.trusted.items()}
        self.copies = {folder: each for folder, each in self.copies.items() if folder in same}
        self.read_only &= same
        self.trusted = dict(inodes)
        self.gitfiles = {each: resolve_gitfile(each) for each in gitfiles if each not in self.created}
        for folder in inodes:
            if folder not in same and not self._try_copy(folder):
                self.read_only.add(folder)
        self.read_only |= self.gitfiles.keys()

    def sync(self, hidden: Collection[Path] | None = None, *, only_if_stable: bool = False) -> None:
        for folder, copy in list(self.copies.items()):
            if self.trusted.get(folder, False) == _inode(folder):
                with self._report_errors(folder):
                    self.has_synced |= copy.sync(hidden, only_if_stable=only_if_stable)

    def hide_denied_history(self) -> None:
        for folder, copy in self.copies.items():
            try:
                copy.filtered.update(copy.state.seen_real, copy.work_trees())
            except OSError as error:
                raise Unreachable(f"the history in {folder} cannot be held to the deny.read rules: {error}") from None

    def export_submodules(self, *, is_idle: bool) -> bool:
        """Move new submodules' git folders from the copy to the real folder. Return whether there were any."""
        new = []
        for folder, copy in self.copies.items():
            for inside in find_submodules(copy.copy.path) if copy.is_writable else ():
                name = str(inside.relative_to(copy.copy.path))
                is_new = inside not in self.created and not os.path.lexists(folder / name)
                if is_new and os.path.isdir(folder / worktree_prefix(name)) and (is_idle or _has_commits(inside)):
                    new.append((inside, folder / name))
        for inside, target in new:
            self.created.add(inside)
            with self._report_errors(target), tempfile.TemporaryDirectory(dir=self.scratch) as draft:
                nofollow.copy_tree(inside, Path(draft))
                for parent, folders, files in os.walk(draft):
                    if is_git_folder([*folders, *files]):
                        self._sanitize(Path(parent), target / Path(parent).relative_to(draft))
                nofollow.copy_tree(Path(draft), target)
        return bool(new)

    def run_by_git(self) -> set[Path]:
        """Return the hooks, scripts and config files that git uses from outside its folders. Some may not exist."""
        trees = {tree: copy.real.path for copy in self.copies.values() for tree in copy.work_trees().values()}
        trees |= {each.parent: each for each in self.read_only if each.name == ".git"}
        found: set[Path] = set()
        for tree, folder in trees.items():
            if self.policy.git and self.policy.writable and (tree / ".git" in (*self.trusted, *self.gitfiles)):
                settings = [folder / "config", folder / "hooks", *self._run_by_git.get(tree, (None, []))[1]]
                if self._run_by_git.get(tree, (None,))[0] != [*map(nofollow.read_stamp, settings)]:
                    settings[2:] = paths_run_by_git(tree, self.policy.git)
                    self._run_by_git[tree] = [*map(nofollow.read_stamp, settings)], settings[2:]
                found.update(settings[1:])
        return found

    def changed_hooks(self) -> Iterator[Path]:
        """Yield the hooks and scripts of a new work tree that differ from those of the main work tree."""
        for copy in self.copies.values() if self.created else ():
            main, *others = copy.work_trees().values()
            paths = [each for each in self._run_by_git.get(main, (None, []))[1] if each.is_relative_to(main)]
            for tree in (each for each in others if each / ".git" in self.created):
                for path in (tree / each.relative_to(main) for each in paths if ".git" not in each.parts):
                    for file in path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]:
                        if not _has_same_content(file, main / file.relative_to(tree)):
                            yield file

    def _is_ready(self, folder: Path, is_idle: bool) -> bool:
        if folder not in self.created:
            return any(os.path.lexists(folder / name) for name in ("config", "commondir", "objects/pack", "hooks"))
        if is_in_packages(str(folder.relative_to(self.policy.find_root(folder)))):  # A mount would block a reinstall.
            return False
        is_nested = any(each in self.created for each in folder.parents if each.name == ".git")
        is_plain = folder.name.endswith(".git") and folder not in self.policy.writable and not is_nested
        return is_plain and can_copy(folder) and (is_idle or _has_commits(folder))

    def _try_copy(self, folder: Path) -> bool:
        if self.policy.git and can_copy(folder) and not self.policy.is_hidden(folder) and not self._is_tracked(folder):
            tree = next((each.parent for each, target in self.gitfiles.items() if target == folder), folder.parent)
            with self._report_errors(folder):
                self.copies[folder] = GitCopy(self._git(folder), tree, self.policy, self.notify)
        return folder in self.copies

    def _is_tracked(self, folder: Path) -> bool:
        """Return whether another repository tracks this git folder, as a test fixture. A copy would look changed."""
        for copy in self.copies.values() if folder.name != ".git" else ():
            if folder.is_relative_to(tree := copy.work_trees()[""]) and not folder.is_relative_to(copy.real.path):
                with suppress(OSError):
                    if copy.git("ls-files", "--", folder.relative_to(tree) / "HEAD", index=copy.real.path / "index"):
                        return True
        return False

    def _is_allowed_target(self, gitfile: Path, target: Path) -> bool:
        """Whether a new `.git` file may point to `target`. The user's config would run scripts from beside the file."""
        if target.is_relative_to(self.policy.seamline_home):
            return False
        owners = [folder for folder in (target, *target.parents) if folder in self.trusted]
        if not (owners and self.policy.is_writable(target)):
            return self.policy.is_writable(target) and not os.path.islink(gitfile)
        if copy := self.copies.get(owners[0]):
            inner = str(target.relative_to(owners[0]))
            is_in_progress = inner.startswith("worktrees/") and not os.path.lexists(target)
            is_new_submodule = re.match("(worktrees/[^/]+/)?modules/", inner)
            return bool(is_in_progress or is_new_submodule) or gitfile.parent in copy.work_trees().values()
        return False

    def _sanitize(self, folder: Path, place: Path) -> None:
        watched = "", "config", "config.worktree", "commondir", "hooks", "objects/info/alternates"
        _restore_access(folder, folder / "hooks")
        state = [_change_stamp(folder / name) for name in watched]
        is_in_progress = any(os.path.lexists(folder / name) for name in OPERATION_FOLDERS)
        if state == self._sanitized.get(folder) and not is_in_progress:
            return
        with self._report_errors(place):
            try:
                disabled = list(sanitize(self._git(place), folder, self._mount_source))
            except FileNotFoundError:  # A command is changing the folder. The next scan tries again.
                return
            except Exception:
                disabled = [disable(folder / "HEAD")]  # Git then no longer sees a repository.
            self._sanitized[folder] = state
            if disabled:
                shown = self.policy.display_path(place)
                what = f"{shown} is new, and could make git run a program outside the sandbox."
                self.notify(f"{what} These were moved to files that end in .disabled: {', '.join(disabled[:10])}.")

    def _mount_source(self, place: Path) -> Path | None:
        mounts = (mount for copy in self.copies.values() for mount in copy.mounts())
        return next((source for path, source, _ in mounts if path == place), None)

    def _git(self, folder: Path) -> Git:
        return Git(self.policy.git or "/nonexistent/git", folder, self.scratch)

    @contextmanager
    def _report_errors(self, path: Path) -> Iterator[None]:
        """Turn an error into a note, so that one broken repository does not leave the others unprotected."""
        try:
            yield
        except Exception as error:
            self.notify(f"The sandbox could not look after {self.policy.display_path(path)}: {error}.")


def is_repository(folder: Path) -> bool:
    """Whether a likely git folder really is one. `.git` always counts, since `git init` would keep its hooks."""
    if folder.name.lower() == ".git" or os.path.islink(folder / "HEAD"):
        return True
    try:
        with nofollow.open_file(folder / "HEAD") as file:
            return bool(re.match(rb"ref:|[0-9a-fA-F]{40}", file.read(40)))
    except OSError as error:
        return isinstance(error, PermissionError)


def _has_same_content(one: Path, other: Path) -> bool:
    if one.is_symlink():
        return other.is_symlink() and os.readlink(one) == os.readlink(other)
    try:
        return not one.is_file() or nofollow.read(one) == other.read_bytes()
    except OSError:
        return False


def _restore_access(*folders: Path) -> None:
    """Restore the permissions that a command may have removed."""
    for folder in folders:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            nofollow.grant_owner_access(folder)


def _has_commits(folder: Path) -> bool:
    with suppress(OSError):
        files = GitFolder(folder)
        return any(name.startswith("refs/") for name in files.scan()) and not files.is_locked
    return False


def _change_stamp(path: Path) -> object:
    """Return the inode and the ctime, which a command cannot set back. For a recent ctime, return a unique object."""
    with suppress(OSError):
        found = os.lstat(path)
        return (found.st_ino, found.st_ctime_ns) if is_settled(found.st_ctime_ns) else object()
    return None


def _inode(path: Path) -> Inode | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_dev, found.st_ino
    return None
