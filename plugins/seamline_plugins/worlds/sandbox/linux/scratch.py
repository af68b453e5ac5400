"""One sandbox's own folder, outside it. It is in Seamline's home, which no sandbox can see."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.mounts import is_visible
from seamline_plugins.worlds.sandbox.policy import Policy

UNFINISHED = "unfinished"  # A file that is there while a command may be running, for `recovery`.
_RECOVERY = f"{__package__}.recovery"


@contextmanager
def scratch_folder(policy: Policy) -> Iterator[Path]:
    """It is locked while it is in use, so those that a crash has left can be told from those of other sessions."""
    try:
        policy.state.mkdir(0o700, parents=True, exist_ok=True)
        (parent := policy.state / "sandbox").mkdir(0o700, exist_ok=True)
        with _locked(parent, fcntl.LOCK_EX):
            for other in parent.glob("open-*"):
                with suppress(OSError), _locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    remove(other)
            folder, lock = _new_folder(parent)
    except OSError:  # A service may have no home that it can write.
        if is_visible(policy, parent := Path(tempfile.gettempdir()).resolve()):
            raise
        folder, lock = _new_folder(parent)
    try:
        command = ["/bin/sh", "-c", 'read -r line || exec "$@"', "sh", sys.executable, "-I", "-m", _RECOVERY]
        with Popen(
            [*command, str(folder)],
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
            pass_fds=[lock],
        ) as waiting:
            try:
                yield folder
            finally:
                remove(folder)
                waiting.communicate(b"\n")
    finally:
        os.close(lock)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):  # A command has taken permissions away.
        for name in folders:
            nofollow.open_to_owner(Path(parent, name))
    shutil.rmtree(folder, ignore_errors=True)


def _new_folder(parent: Path) -> tuple[Path, int]:
    lock = os.open(folder := tempfile.mkdtemp(prefix="open-", dir=parent), os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    return Path(folder), lock


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
