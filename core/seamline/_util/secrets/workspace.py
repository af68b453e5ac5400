"""Finds the secrets of a workspace on this machine: in files such as `.env`, in git's config and in git's history."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from itertools import islice
from pathlib import Path

from seamline._util.protected_files import is_private
from seamline._util.secrets import Secrets

MOST_BYTES = 1 << 20  # Of one file, and of all the old files of one repository.
MOST_FOLDERS = 1000
MOST_ENTRIES = 2000  # Of one subfolder.
MOST_OLD_FILES = 300
GIT_SECONDS = 5
_MAY_HOLD_SETTINGS = re.compile(r"^\.|^_netrc|env|credentials|secret|\.key$")
_NOT_SEARCHED = ("node_modules", "venv", "site-packages", "__pycache__", "vendor", "target")


class WorkspaceSecrets:
    """Adds what it finds to `session.secrets`. A file is read again only when it has changed."""

    def __init__(self, secrets: Secrets, workspace: str) -> None:
        self._secrets = secrets
        self._folders = [workspace]  # And those above it, up to the root of its repository.
        while not os.path.exists(f"{self._folders[-1]}/.git"):
            if (above := os.path.dirname(self._folders[-1])) == self._folders[-1]:  # It is in no repository.
                del self._folders[1:]
                break
            self._folders.append(above)
        self._files: dict[str, None] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        self._repositories: dict[str, bool] = {}  # Whether the history of each has been read.
        self._reading_history = asyncio.Lock()

    def learn(self, paths: Iterable[str] = ()) -> None:
        """From the workspace, the folders above it, the files found so far, and any of `paths` that is private."""
        for folder in filter(self._has_changed, self._folders):
            self._list(folder, None)
        named = (os.path.join(self._folders[0], os.path.expanduser(path)) for path in paths if _holds_settings(path))
        self._files |= dict.fromkeys(filter(os.path.isfile, named))
        for file in filter(self._has_changed, reversed(self._files)):  # The nearest last, as the oldest make way.
            self._secrets.add_text(_read(file), is_private=True)

    def learn_subfolders(self) -> None:
        """The nearest first, up to a limit. Hidden folders and installed packages are left out."""
        folders = list(dict.fromkeys([self._folders[0], self._folders[-1]]))
        for folder in islice(folders, MOST_FOLDERS):
            folders += (each for each in self._list(folder, MOST_ENTRIES) if each != self._folders[0])
        self.learn()

    async def learn_history(self) -> None:
        """From the private files of every commit, once for each repository that has been found."""
        async with self._reading_history:
            if unread := [folder for folder, is_read in self._repositories.items() if not is_read]:
                texts = await asyncio.to_thread(_old_files, unread, self._folders[-1])
                for text in reversed(texts):
                    self._secrets.add_text(text, is_private=True)
                self._repositories |= dict.fromkeys(unread, True)
                self._versions.clear()  # Today's secrets must not make way for old ones.
                self.learn()

    def reveal(self, path: str) -> None:
        """Stop masking the values of a file that the user lets the model read."""
        self._secrets.reveal(_read(path))

    def _list(self, folder: str, most: int | None) -> list[str]:
        """Notes its private files, and gives its subfolders."""
        try:
            files, subfolders, is_repository = _listing(folder, most, os.stat(folder).st_ctime_ns)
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


def _holds_settings(path: str) -> bool:
    """Whether it is a private file with values in it. Keys in PEM form are masked by their look."""
    name = path.rpartition("/")[2]
    return bool(_MAY_HOLD_SETTINGS.search(name)) and is_private(f"/{name}")


@lru_cache(2 * MOST_FOLDERS)
def _listing(folder: str, most: int | None, version: int) -> tuple[list[str], list[str], bool]:
    """The turns of a session share one listing, and so do the sessions of a batch or a server."""
    files, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in islice(entries, most):
            if not entry.is_dir(follow_symlinks=False):
                if _holds_settings(entry.name):
                    files.append(entry.path)
            elif entry.name[0] != "." and entry.name not in _NOT_SEARCHED:
                subfolders.append(entry.path)
    return files, subfolders, os.path.exists(f"{folder}/.git")


def _read(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as stream:
                return stream.read(MOST_BYTES)
    return ""


def _old_files(repositories: list[str], workspace: str) -> list[str]:
    from seamline._util.git import trusted_git

    git, deadline = (
        trusted_git(lambda path: path.is_relative_to(Path(workspace).resolve())),
        time.monotonic() + GIT_SECONDS,
    )
    return [text for each in repositories for text in _old_files_of(git, each, deadline)] if git else []


def _old_files_of(git: str, repository: str, deadline: float) -> Iterator[str]:
    """The newest first. Those of stashes, of the index and of commits that only the reflog has count too."""
    everything = "--all", "--reflog", "--indexed-objects", "--missing=allow-any", "--filter=blob:limit=64k"
    listed = os.fsdecode(_output(git, repository, deadline - 1, "rev-list", "--objects", *everything))
    named = (found for found in re.finditer(r"(?m)^(\w+) (.+)", listed) if _holds_settings(found[2]))
    if ids := "".join(f"{found[1]}\n" for found in islice(named, MOST_OLD_FILES)):
        stream = BytesIO(_output(git, repository, deadline, "cat-file", "--batch", given=ids.encode())[:MOST_BYTES])
        for header in map(bytes.split, stream):
            if len(header) == 3 and (content := stream.read(int(header[2]))) and header[1] == b"blob":
                yield content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _output(git: str, repository: str, deadline: float, *arguments: str, given: bytes = b"") -> bytes:
    """What it prints in time. With no monitor and no fetching, these commands run nothing that a config names."""
    command = [git, "-c", "safe.directory=*", "-c", "core.fsmonitor=", "--no-pager", *arguments]
    environment = {"PATH": os.defpath, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    if (seconds := deadline - time.monotonic()) <= 0:
        return b""
    try:
        done = subprocess.run(
            command, cwd=repository, env=environment, input=given, capture_output=True, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired as late:
        return late.stdout or b""
    except OSError:
        return b""
    return done.stdout
