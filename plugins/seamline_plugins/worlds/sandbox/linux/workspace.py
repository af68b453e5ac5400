"""What happens to the files before and after commands: finding what to cover, and undoing what no mount can stop."""

import os
import pickle
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from seamline._util import logger
from seamline.fs import glob_matcher
from seamline.sessions import DeniedPath, DeniedPaths
from seamline.text import one_line
from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git.repositories import Repositories, is_repository
from seamline_plugins.worlds.sandbox.linux.inotify import Watcher
from seamline_plugins.worlds.sandbox.linux.mounts import Found, Mount, find_covers, is_visible, with_tracked_files_fixed
from seamline_plugins.worlds.sandbox.linux.scanner import Survey
from seamline_plugins.worlds.sandbox.linux.scratch import UNFINISHED
from seamline_plugins.worlds.sandbox.policy import Policy

FOLDERS_IN_READ = 2000  # A toolchain has many more, and looking at them all would slow each start.
_WILDCARD = re.compile(r"(?<!\\)[*?\[{]")


class Workspace:
    """What appears while the sandbox is idle is the user's doing. Whatever else appears may be a command's."""

    def __init__(self, policy: Policy, scratch: Path, notes: list[str]) -> None:
        self.policy = policy
        self.repositories = Repositories(policy, scratch, self._tell)
        self.notes = notes  # For the model.
        self._told: set[str] = set()
        self.watcher = Watcher()
        self._surveys = list(self._new_surveys())
        self._unwritable: set[Path] = set()  # Those that were there before the command.
        self._unlisted: set[Path] = set()
        self._own_sockets: set[Path] = set()
        self._foreign_sockets: set[Path] = set()
        self._lock = threading.Lock()  # A thread goes on after its caller is cancelled.

    def prepare(self, denied: DeniedPaths, *, is_idle: bool) -> dict[Path, Mount]:
        """Before a command. Gives the mounts that it needs."""
        with self._lock:
            self._told.clear()
            found = self._look(is_idle=True) if is_idle else self._clean_up(only_if_quiet=True)
            if [rule[:3] for rule in denied] != [rule[:3] for rule in self.policy.denied]:
                self.policy.denied = denied
                self._surveys = list(self._new_surveys())
                found = self._look(is_idle=is_idle)
            for survey in self._surveys:
                survey.check_size()
            self.repositories.protect(found["git"], found["gitfile"], is_idle=is_idle)
            self.repositories.sync(only_if_quiet=not is_idle)
            self.repositories.hide_denied_history()
            self.policy.run_by_git = self.repositories.run_by_git()
            self._unwritable, self._unlisted = set(self._forbidden(found)), found["unlisted"]
            self._own_sockets &= found["socket"]
            self._foreign_sockets = found["socket"] = found["socket"] - self._own_sockets
            covers = find_covers(self.policy, found, self.repositories)
            hidden = {path for path, mount in covers.items() if mount.kind == "hidden"}
            self.repositories.sync(hidden, only_if_quiet=not is_idle)
            return with_tracked_files_fixed(self.policy, covers, self.repositories)

    def clean_up(self, *, only_if_quiet: bool, has_ended: bool) -> bool:
        """After a command, or while one runs. Gives whether there is a new submodule to mount."""
        with self._lock:
            self._clean_up(only_if_quiet=only_if_quiet)
            has_submodule = not only_if_quiet and self.repositories.carry_submodules(is_idle=has_ended)
            for copy in () if only_if_quiet else self.repositories.copies.values():
                copy.report_waiting(is_closing=False)
            if has_ended:
                (self.repositories.scratch / UNFINISHED).unlink(missing_ok=True)
            elif self.repositories.has_synced:
                self.save()
            return has_submodule

    def finish(self, *, is_busy: bool) -> None:
        """Once the sandbox has ended. A change that waits for a lock, or for room on the disk, gets a last try."""
        with self._lock:
            if is_busy:
                self._clean_up(only_if_quiet=False)
                self.repositories.carry_submodules(is_idle=True)
            else:
                self.repositories.sync()
            for copy in self.repositories.copies.values():
                copy.report_waiting(is_closing=True)

    def close(self) -> None:
        with self._lock:
            self.watcher.close()

    def save(self) -> None:
        """For `recover`, while a command may be running. A full disk must not stop the command that frees it."""
        draft, self.repositories.has_synced = self.repositories.scratch / "draft", False
        with suppress(OSError):
            with open(draft, "wb") as file:
                pickler = pickle.Pickler(file)
                pickler.dispatch_table = {DeniedPath: lambda rule: (_denied_path, rule[:3])}
                pickler.dump(self)
            draft.replace(draft.with_name(UNFINISHED))

    @staticmethod
    def recover(saved: Path) -> None:
        """In another process, does the clean-up that a killed Seamline has left undone."""
        self: Workspace = pickle.loads(saved.read_bytes())
        self.watcher, self._lock = Watcher(), threading.Lock()
        self._surveys = list(self._new_surveys())
        self.finish(is_busy=True)

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name not in ("watcher", "_lock", "_surveys")}

    def _clean_up(self, *, only_if_quiet: bool) -> Found:
        self.repositories.sync(only_if_quiet=only_if_quiet)
        found = self._look(is_idle=False)
        # Git can enter a folder that cannot be listed.
        while locked := {each for each in found["unlisted"] - self._unlisted if self.policy.is_writable(each)}:
            for folder in locked:
                nofollow.open_to_owner(folder)
            found = self._look(is_idle=False)
            self._unlisted |= locked & found["unlisted"]
        self.repositories.disarm_new(found["git"], found["gitfile"])
        self._own_sockets |= found["socket"] - self._foreign_sockets
        for path, reason in self._forbidden(found).items():
            if path not in self._unwritable:
                self._remove(path, reason)
        return found

    def _look(self, *, is_idle: bool) -> Found:
        repositories, found = self.repositories, Found(set)

        def enters(folder: str) -> bool:
            if is_idle and not repositories.is_unprotected(folder):
                return not folder.endswith(".git")
            return not repositories.is_trusted(folder)

        may_have_changed = self.watcher.may_have_changed()
        for survey in self._surveys:
            for name, kind in survey.find(enters, may_have_changed=may_have_changed):
                found[kind].add(Path(name))
        found["git"] = set(filter(is_repository, found["git"]))
        for rule in self.policy.denied:  # These may be behind a link, or beyond the surveys.
            named = [Path(re.sub(r"\\(.)", r"\1", each)) for each in rule.globs if not _WILDCARD.search(each)]
            named += [root for root in (*self.policy.writable, *self.policy.readable) if rule.matches(str(root))]
            found["unreadable" if rule.action == "read" else "unwritable"].update(filter(os.path.lexists, named))
        return found

    def _new_surveys(self) -> Iterator[Survey]:
        policy = self.policy
        has_read_rules = bool(patterns := policy.denied.globs("read"))
        deep = {*policy.writable, policy.workspace, *filter(None, [policy.repository])}
        deep |= set(policy.opened) if has_read_rules else set()
        starts = (
            Path(each[: wild.start()].rpartition("/")[0]) for each in patterns if (wild := _WILDCARD.search(each))
        )
        deep |= {start for start in starts if is_visible(policy, start) and not any(map(start.is_relative_to, deep))}
        for root in dict.fromkeys((*policy.writable, *policy.readable, *deep)):
            limit = None if root in deep else FOLDERS_IN_READ if root in policy.opened else 1
            yield Survey(str(root), policy, self.watcher, self.repositories.scratch, limit=limit)

    def _forbidden(self, found: Found) -> dict[Path, str]:
        """The paths that exist and that no command may make, with the reason."""
        paths = {*found["unwritable"], *found["link to a copy"], *filter(os.path.lexists, self.policy.run_by_git)}
        paths.update(self.repositories.changed_hooks())
        return {
            path: f'the rule "{rule}" denies writing it' if rule else "git may run what is written there"
            for path in sorted(paths)
            if self.policy.is_writable(path) and found["git"].isdisjoint(path.parents)  # Such as index.lock.
            for rule in [self.policy.denies("write", path)]
        }

    def _remove(self, path: Path, reason: str) -> None:
        """It is moved and not deleted, since it may be the user's own, made while a job ran."""
        try:
            real = Path(os.path.realpath(path.parent), path.name)
            if self.policy.is_writable(real) and os.path.lexists(real) and real not in self._unwritable:
                (removed := self.policy.state / "sandbox/removed").mkdir(0o700, parents=True, exist_ok=True)
                if not os.access(real.parent, os.W_OK):
                    nofollow.open_to_owner(real.parent)
                with nofollow.anchored(real) as name:
                    shutil.move(name, place := Path(tempfile.mkdtemp(dir=removed), path.name))
                self._tell(f"{self.policy.shown(path)} was removed, since {reason}. The user can find it at {place}.")
        except OSError as error:
            self._tell(f"{self.policy.shown(path)} is new, and could not be removed, though {reason}: {error}.")

    def _tell(self, note: str) -> None:
        if (note := one_line(note, 1000)) not in self._told:
            self._told.add(note)
            self.notes.append(note)
            logger.warning("%s", note)


def _denied_path(action: Literal["read", "write"], text: str, globs: Sequence[str]) -> DeniedPath:
    """A rule's function cannot be pickled, so it is made again from the globs."""
    return DeniedPath(action, text, globs, glob_matcher(*globs, *(f"{each}/**" for each in globs)))
