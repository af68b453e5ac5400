"""Puts the installed packages back as they were if a change fails. Neither pip nor uv can do that."""

import csv
import fcntl
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import NoReturn

from seamline._util.errors import SeamlineError

_BACKUP = ".seamline-rollback"
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def undone_on_failure(sites: Sequence[Path]) -> Iterator[None]:
    """Restore the site-packages folders, and their packages' scripts and data, after an exception or a signal."""
    backup = sites[0] / _BACKUP  # On the same file system, so that hard links work.
    with ExitStack() as stack:
        stack.enter_context(_locked(sites[0]))
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, _exit))
        shutil.rmtree(backup, ignore_errors=True)  # A killed run leaves its backup behind.
        backup.mkdir()
        stack.callback(shutil.rmtree, backup, ignore_errors=True)
        saved = {path: _save(path, f"{backup}/{number}") for number, path in enumerate(_paths(sites))}
        try:
            yield
        except BaseException:
            for number in _SIGNALS:  # A second Ctrl-C must not leave half of an environment.
                signal.signal(number, signal.SIG_IGN)
            _restore(sites, saved)
            print("Nothing was changed.", file=sys.stderr)
            raise


@contextmanager
def _locked(site: Path) -> Iterator[None]:
    """Keep a second command out, because one command's rollback would undo the other's work."""
    descriptor = os.open(site, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SeamlineError("INSTALL", "another command is changing the packages. Wait for it to end.") from None
        yield
    finally:
        os.close(descriptor)


def _exit(number: int, _: object) -> NoReturn:
    sys.exit(128 + number)


def _paths(sites: Sequence[Path]) -> list[str]:
    return list(dict.fromkeys(path for site in sites for path in _paths_of(site)))


def _paths_of(site: Path) -> list[str]:
    """List the files and folders in `site`, parents first, and then the files that its packages have elsewhere."""
    paths: list[str] = []
    for parent, folders, files in os.walk(site):
        folders[:] = [name for name in folders if name != _BACKUP]
        paths += (f"{parent}/{name}" for name in (*folders, *files))
    for package in metadata.distributions(path=[str(site)]):
        outside = (line for line in (package.read_text("RECORD") or "").splitlines() if line.startswith(("..", '"..')))
        paths += filter(os.path.isfile, (os.path.normpath(site / row[0]) for row in csv.reader(outside)))
    return paths


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _save(path: str, copy: str) -> str | None:
    """Return where the file is kept, or None for a folder. A link is enough, since installers replace a file."""
    if _is_folder(path):
        return None
    try:
        os.link(path, copy, follow_symlinks=False)
    except OSError:
        shutil.copy2(path, copy, follow_symlinks=False)
    return copy


def _restore(sites: Sequence[Path], saved: dict[str, str | None]) -> None:
    for path in reversed(_paths(sites)):
        if path not in saved or _is_folder(path) != (saved[path] is None):
            (os.rmdir if _is_folder(path) else os.unlink)(path)
    for path, copy in saved.items():
        os.makedirs(os.path.dirname(path) if copy else path, exist_ok=True)
        if copy and not (os.path.lexists(path) and os.path.samestat(os.lstat(path), os.lstat(copy))):
            Path(path).unlink(missing_ok=True)
            shutil.move(copy, path)
