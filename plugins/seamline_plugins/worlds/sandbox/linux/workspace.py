"""Runs before and after commands: finds the paths to mount over, and undoes what no mount can prevent."""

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
from seamline._util.globs import folder_matcher, unescape_path
from seamline._util.protected_files import GIT
from seamline.sessions import DeniedPath, DeniedPaths
from seamline.text import one_line
from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git.repositories import Repositories, is_repository
from seamline_plugins.worlds.sandbox.linux.mounts import FoundPaths, Mount, find_mounts, is_visible, pin_tracked_files
from seamline_plugins.worlds.sandbox.linux.scanner import Scanner, Watcher
from seamline_plugins.worlds.sandbox.linux.scratch import RECOVERY_FILE
from seamline_plugins.worlds.sandbox.policy import Policy

FOLDERS_IN_READ = 2000  # The scan limit for a path in `read`. Scanning all of a toolchain would slow each start.
_WILDCARD = re.compile(r"(?<!\\)[*?\[{]")


class Workspace:
    """Protects one sandbox's files. A new file is trusted as the user's only if it appears while no command runs."""

    def __init__(self, policy: Policy, scratch: Path, notes: list[str]) -> None:
        self.policy = policy
        self.repositories = Repositories(policy, scratch, self._notify)
        self.notes = notes  # For the model.
        self._notified: set[str] = set()
        self.watcher = Watcher()
        self._scanners = list(self._create_scanners())
        self._unwritable: set[Path] = set()  # The forbidden paths that existed before the command.
        self._unlisted: set[Path] = set()
        self._sandbox_sockets: set[Path] = set()
        self._user_sockets: set[Path] = set()
        self._lock = threading.Lock()  # A thread continues after its caller is cancelled.

    def prepare(self, denied: DeniedPaths, *, is_idle: bool) -> dict[Path, Mount]:
        """Prepare for a command, and return the mounts that the command needs."""
        with self._lock:
            self._notified.clear()
            found = self._scan(is_idle=True) if is_idle else self._clean_up(only_if_stable=True)
            if [rule[:3] for rule in denied] != [rule[:3] for rule in self.policy.denied]:
                self.policy.denied = denied
                self._scanners = list(self._create_scanners())
                found = self._scan(is_idle=is_idle)
            for scanner in self._scanners:
                scanner.check_size()
            self.repositories.protect(found["git"], found["gitfile"], is_idle=is_idle)
            self.repositories.sync(only_if_stable=not is_idle)
            self.repositories.hide_denied_history()
            self.policy.run_by_git = self.repositories.run_by_git()
            self._unwritable, self._unlisted = set(self._find_forbidden(found)), found["unlisted"]
            self._sandbox_sockets &= found["socket"]
            self._user_sockets = found["socket"] = found["socket"] - self._sandbox_sockets
            mounts = find_mounts(self.policy, found, self.repositories)
            hidden = {path for path, mount in mounts.items() if mount.kind == "hidden"}
            self.repositories.sync(hidden, only_if_stable=not is_idle)
            return pin_tracked_files(self.policy, mounts, self.repositories)

    def clean_up(self, *, only_if_stable: bool, has_ended: bool) -> bool:
        """Clean up during or after a command. Return whether there is a new submodule to mount."""
        with self._lock:
            self._clean_up(only_if_stable=only_if_stable)
            has_submodule = not only_if_stable and self.repositories.export_submodules(is_idle=has_ended)
            for copy in () if only_if_stable else self.repositories.copies.values():
                copy.report_deferred(is_closing=False)
            if has_ended:
                (self.repositories.scratch / RECOVERY_FILE).unlink(missing_ok=True)
            elif self.repositories.has_synced:
                self.save()
            return has_submodule

    def finish(self, *, is_busy: bool) -> None:
        """Clean up after the sandbox has ended. Changes that wait for a lock or for disk space get one last try."""
        with self._lock:
            if is_busy:
                self._clean_up(only_if_stable=False)
                self.repositories.export_submodules(is_idle=True)
            else:
                self.repositories.sync()
            for copy in self.repositories.copies.values():
                copy.report_deferred(is_closing=True)

    def close(self) -> None:
        with self._lock:
            self.watcher.close()

    def save(self) -> None:
        """Save the state for `recover`. Ignore errors, since a full disk must not block the command that frees it."""
        draft, self.repositories.has_synced = self.repositories.scratch / "draft", False
        with suppress(OSError):
            with open(draft, "wb") as file:
                pickler = pickle.Pickler(file)
                pickler.dispatch_table = {DeniedPath: lambda rule: (_rebuild_denied_path, rule[:3])}
                pickler.dump(self)
            draft.replace(draft.with_name(RECOVERY_FILE))

    def recover(self) -> None:
        """Finish the clean-up of a Seamline that was killed. Another process calls this on the saved state."""
        self.watcher, self._lock = Watcher(), threading.Lock()
        self._scanners = list(self._create_scanners())
        self.finish(is_busy=True)

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name not in ("watcher", "_lock", "_scanners")}

    def _clean_up(self, *, only_if_stable: bool) -> FoundPaths:
        self.repositories.sync(only_if_stable=only_if_stable)
        found = self._scan(is_idle=False)
        # Git can enter a folder that cannot be listed.
        while locked := {each for each in found["unlisted"] - self._unlisted if self.policy.is_writable(each)}:
            for folder in locked:
                nofollow.grant_owner_access(folder)
            found = self._scan(is_idle=False)
            self._unlisted |= locked & found["unlisted"]
        self.repositories.sanitize_new(found["git"], found["gitfile"])
        self._sandbox_sockets |= found["socket"] - self._user_sockets
        for path, reason in self._find_forbidden(found).items():
            if path not in self._unwritable:
                self._move_away(path, reason)
        return found

    def _scan(self, *, is_idle: bool) -> FoundPaths:
        repositories, found = self.repositories, FoundPaths(set)

        def should_enter(folder: str) -> bool:
            if is_idle and not repositories.is_unprotected(folder):
                return not folder.endswith(".git")
            return not repositories.is_trusted(folder)

        may_have_changed = self.watcher.may_have_changed()
        for scanner in self._scanners:
            for name, kind in scanner.find(should_enter, may_have_changed=may_have_changed):
                found[kind].add(Path(name))
        found["git"] = set(filter(is_repository, found["git"]))
        for rule in self.policy.denied:  # These paths may be behind a link, or outside the scanned folders.
            named = [Path(unescape_path(each)) for each in rule.globs if not _WILDCARD.search(each)]
            named += [root for root in (*self.policy.writable, *self.policy.readable) if rule.matches(str(root))]
            found["unreadable" if rule.action == "read" else "unwritable"].update(filter(os.path.lexists, named))
        return found

    def _create_scanners(self) -> Iterator[Scanner]:
        policy = self.policy
        patterns = policy.denied.globs("read")
        full = {*policy.writable, policy.workspace, *filter(None, [policy.repository])}  # Scanned with no limit.
        full |= set(policy.configured) if patterns else set()
        heads = (each[: wild.start()] for each in patterns if (wild := _WILDCARD.search(each)))
        starts = (Path(head.rpartition("/")[0]) for head in heads)
        full |= {start for start in starts if is_visible(policy, start) and not any(map(start.is_relative_to, full))}
        for root in dict.fromkeys((*policy.writable, *policy.readable, *full)):
            limit = None if root in full else FOLDERS_IN_READ if root in policy.configured else 1
            yield Scanner(str(root), policy, self.watcher, self.repositories.scratch, limit=limit)

    def _find_forbidden(self, found: FoundPaths) -> dict[Path, str]:
        """Return the existing paths that no command may create, each with the reason."""
        paths = {*found["unwritable"], *found["link to a copy"], *filter(os.path.lexists, self.policy.run_by_git)}
        paths.update(self.repositories.changed_hooks())
        inputs = dict.fromkeys(filter(os.path.lexists, self.policy.missing_files), "Seamline's next run would use it")
        return {
            path: f'the rule "{rule}" denies writing it' if rule else inputs.get(path, GIT)
            for path in sorted({*paths, *inputs})
            if self.policy.is_writable(path) and found["git"].isdisjoint(path.parents)  # Exempts git's own files.
            for rule in [self.policy.find_deny_rule("write", path)]
        }

    def _move_away(self, path: Path, reason: str) -> None:
        """Move a file to Seamline's home. It is not deleted, since the user may have made it while a job ran."""
        shown = self.policy.display_path(path)
        try:
            real = Path(os.path.realpath(path.parent), path.name)
            if self.policy.is_writable(real) and os.path.lexists(real) and real not in self._unwritable:
                (removed := self.policy.seamline_home / "sandbox/removed").mkdir(0o700, parents=True, exist_ok=True)
                if not os.access(real.parent, os.W_OK):
                    nofollow.grant_owner_access(real.parent)
                with nofollow.anchor(real) as name:
                    shutil.move(name, place := Path(tempfile.mkdtemp(dir=removed), path.name))
                self._notify(f"{shown} was removed, since {reason}. The user can find it at {place}.")
        except OSError as error:
            self._notify(f"{shown} is new, and could not be removed, though {reason}: {error}.")

    def _notify(self, note: str) -> None:
        if (note := one_line(note, 1000)) not in self._notified:
            self._notified.add(note)
            self.notes.append(note)
            logger.warning("%s", note)


def _rebuild_denied_path(action: Literal["read", "write"], text: str, globs: Sequence[str]) -> DeniedPath:
    """Rebuild a rule from its globs, since its `matches` function cannot be pickled."""
    return DeniedPath(action, text, globs, folder_matcher(*globs))
