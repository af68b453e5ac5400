"""Finds the secrets of a workspace on this machine: in files such as `.env`, in git's config and in git's history."""

import asyncio
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from itertools import islice
from pathlib import Path

from seamline._util.protected_files import is_private
from seamline._util.secrets import Secrets

MAX_BYTES = 1 << 20  # For one file, and for all the old files of one repository together.
MAX_FOLDERS = 1000
MAX_ENTRIES = 2000  # For one subfolder.
MAX_OLD_FILES = 300
GIT_SECONDS = 5
_MAY_HOLD_SETTINGS = re.compile(r"^\.|^_netrc|env|credentials|secret|\.key$")
_NOT_SEARCHED = ("node_modules", "venv", "site-packages", "__pycache__", "vendor", "target")


class WorkspaceSecrets:
    """Adds a workspace's secrets to a session's `secrets`. A file is read again only when it has changed."""

    def __init__(self, secrets: Secrets, workspace: str) -> None:
        self._secrets = secrets
        folders = [workspace, *map(str, Path(workspace).parents)]
        depth = next((depth for depth, folder in enumerate(folders) if os.path.exists(f"{folder}/.git")), 0)
        self._folders = folders[: depth + 1]  # From the workspace up to the root of its repository.
        self._files: dict[str, None] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        self._repositories: dict[str, bool] = {}  # Whether each repository's history has been read.
        self._history_lock = asyncio.Lock()

    def learn(self, paths: Iterable[str] = ()) -> None:
        """Read the new and changed private files: in the workspace and above it, in `paths`, and from past scans."""
        for folder in filter(self._has_changed, self._folders):
            self._add_folder(folder, None)
        named = (os.path.join(self._folders[0], os.path.expanduser(path)) for path in paths if _is_settings_file(path))
        self._files |= dict.fromkeys(filter(os.path.isfile, named))
        # The nearest file goes last, since old secrets are dropped first.
        for file in filter(self._has_changed, reversed(self._files)):
            self._secrets.add_text(_read(file), is_private=True)

    def learn_subfolders(self) -> None:
        """Search the subfolders, nearest first, up to a limit. Skip hidden folders and installed packages."""
        folders = list(dict.fromkeys([self._folders[0], self._folders[-1]]))
        for folder in islice(folders, MAX_FOLDERS):
            folders += (each for each in self._add_folder(folder, MAX_ENTRIES) if each != self._folders[0])
        self.learn()

    async def learn_history(self) -> None:
        """Read the private files in every commit, once for each repository that has been found."""
        async with self._history_lock:
            if unread := [folder for folder, is_read in self._repositories.items() if not is_read]:
                texts = await asyncio.to_thread(lambda: list(_read_old_files(unread, self._folders[-1])))
                for text in reversed(texts):
                    self._secrets.add_text(text, is_private=True)
                self._repositories |= dict.fromkeys(unread, True)
                self._versions.clear()  # Read the current files again, so that old secrets are dropped first.
                self.learn()

    def reveal(self, path: str) -> None:
        """Stop masking the values of a file that the user lets the model read."""
        self._secrets.reveal(_read(path))

    def _add_folder(self, folder: str, max_entries: int | None) -> list[str]:
        """Record a folder's private files, and return its subfolders."""
        try:
            files, subfolders, is_repository = _scan_folder(folder, max_entries, os.stat(folder).st_ctime_ns)
        except OSError:
            return []
        self._files |= dict.fromkeys(files)
        if is_repository:
            self._repositories.setdefault(folder, False)
            self._files[f"{folder}/.git/config"] = None
        return subfolders

    def _has_changed(self, path: str) -> bool:
        try:
            found = os.stat(path)
        except OSError:
            return False
        old, self._versions[path] = self._versions.get(path), (found.st_ctime_ns, found.st_size)
        return old != self._versions[path]


def _is_settings_file(path: str) -> bool:
    """Return whether this is a private file with settings in it. PEM keys are recognized by their format instead."""
    name = path.rpartition("/")[2]
    return bool(_MAY_HOLD_SETTINGS.search(name)) and is_private(f"/{name}")


@lru_cache(2 * MAX_FOLDERS)
def _scan_folder(folder: str, max_entries: int | None, version: int) -> tuple[list[str], list[str], bool]:
    """List a folder. The cache shares the listing between turns, and between the sessions of a batch or a server."""
    files, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in islice(entries, max_entries):
            if not entry.is_dir(follow_symlinks=False):
                if _is_settings_file(entry.name):
                    files.append(entry.path)
            elif entry.name[0] != "." and entry.name not in _NOT_SEARCHED:
                subfolders.append(entry.path)
    return files, subfolders, os.path.exists(f"{folder}/.git")


def _read(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as stream:
                return stream.read(MAX_BYTES)
    return ""


def _read_old_files(repositories: list[str], workspace: str) -> Iterator[str]:
    """Yield the private files in git's history, newest first. Stashes, the index and the reflog count too."""
    from seamline._util.git import find_trusted_git, run_git

    git = find_trusted_git(lambda path: path.is_relative_to(Path(workspace).resolve()))
    deadline = time.monotonic() + GIT_SECONDS

    def run(repository: str, *arguments: str, until: float, input: bytes = b"") -> bytes:
        if not git or (seconds := until - time.monotonic()) <= 0:
            return b""
        # With no monitor and no fetching, these commands run no program that a config names.
        options = "-c", "core.fsmonitor=", "--no-pager"
        env = {"PATH": os.defpath, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
        return run_git(git, repository, *options, *arguments, input=input, env=env, timeout=seconds)

    everything = "--all", "--reflog", "--indexed-objects", "--missing=allow-any", "--filter=blob:limit=64k"
    for repository in repositories:
        listed = os.fsdecode(run(repository, "rev-list", "--objects", *everything, until=deadline - 1))
        private = (found for found in re.finditer(r"(?m)^(\w+) (.+)", listed) if _is_settings_file(found[2]))
        if ids := "".join(f"{found[1]}\n" for found in islice(private, MAX_OLD_FILES)):
            stream = BytesIO(run(repository, "cat-file", "--batch", until=deadline, input=ids.encode())[:MAX_BYTES])
            for header in map(bytes.split, stream):
                if len(header) == 3 and (content := stream.read(int(header[2]))) and header[1] == b"blob":
                    yield content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
