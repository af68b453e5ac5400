"""Keeps a command from leaving something that git would later run outside the sandbox."""

import fcntl
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux.survey import Cover


class Repositories:
    """No mount can stop a command from making a new one, with a config of its own. So the user is told."""

    def __init__(self) -> None:
        self._known: set[tuple[Path, int]] | None = None

    def note(self, gits: Iterable[Path]) -> None:
        """By inode too, since a command can move a folder aside and make another in its place."""
        found = set()
        for git in gits:
            with suppress(OSError):
                found.add((git, git.stat().st_ino))
        if self._known is None:
            self._known = found
        for git, _ in sorted(found - self._known):
            advice = "If a command made it, read its config and hooks before you run git here, outside the sandbox."
            logging.getLogger("seamline").warning("%s is new. %s", git, advice)
        self._known |= found


class Placeholder:
    """Git passes over an empty `.git`, and covering one keeps a command from making its own.

    Sessions share it, each with a lock on the workspace, and the last to leave removes it.
    """

    def __init__(self, workspace: Path) -> None:
        self._git, self._lock = workspace / ".git", os.open(workspace, os.O_RDONLY)

    def hold(self) -> None:
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with suppress(OSError):
            self._git.mkdir()

    def close(self) -> None:
        with suppress(OSError):  # Another session needs it, or it is a real one.
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._git.rmdir()
        os.close(self._lock)


def covers(git: Path) -> Iterator[tuple[Path, Cover]]:
    """For a `.git` folder. A mount needs something to cover, so what is missing is made."""
    if is_placeholder(git):
        yield git, "read-only"
        return
    _remove_detour(git)
    with suppress(OSError):
        (git / "hooks").mkdir()
    with suppress(OSError):
        (git / "config").touch(exist_ok=False)
    for folder in (git, *git.glob("worktrees/*/"), *_submodules(git / "modules")):
        yield from ((each, "pinned") for each in (folder, *folder.parents) if each.is_relative_to(git))
        paths = (folder / name for name in ("hooks", "config", "config.worktree", "commondir"))
        yield from ((path, "read-only") for path in paths if os.path.exists(path))


def is_git_folder(folder: Path) -> bool:
    return os.path.isfile(folder / "HEAD") and os.path.isdir(folder / "objects")


def worktree_of(records: Path) -> Path | None:
    """The `.git` file of the linked worktree that this folder is about, if it is about one that exists."""
    if records.parent.name == "worktrees" and os.path.isfile(records / "gitdir"):
        with suppress(OSError, ValueError), open(records / "gitdir", "rb") as file:
            return Path(os.path.realpath(records / os.fsdecode(file.read(4096).rstrip(b"\n")), strict=True))
    return None


def is_placeholder(git: Path) -> bool:
    with suppress(OSError):
        return git.name == ".git" and not os.listdir(git)
    return False


def _remove_detour(git: Path) -> None:
    """This file would make git take its config from elsewhere. Git never puts it here, and chokes on an empty one."""
    with suppress(OSError):
        (git / "commondir").unlink()
        logging.getLogger("seamline").warning("Removed %s, which led git to another config.", git / "commondir")


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(modules):
        if "config" in files:
            folders[:] = {"modules"}.intersection(folders)
            yield Path(folder)
