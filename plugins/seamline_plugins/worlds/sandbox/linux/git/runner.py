"""Runs git outside the sandbox, on data from inside. Callers use only git commands that start no other program."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # Otherwise a partial clone would fetch missing objects.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}
_MAX_SECONDS = 600
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.bare=false")


class GitError(OSError):
    """Git failed, a git file is damaged, or another process is changing the file."""


@dataclass
class Git:
    """Runs git on one git folder. The work tree is an empty folder, so git reads no file and runs no filter."""

    program: str
    folder: Path
    scratch: Path

    def __call__(self, *arguments: str | Path, input: bytes | BinaryIO = b"", index: Path | None = None) -> bytes:
        (empty := self.scratch / "empty").mkdir(parents=True, exist_ok=True)
        places = {"GIT_DIR": self.folder, "GIT_WORK_TREE": empty, "GIT_INDEX_FILE": index or empty / "index"}
        if arguments[0] == "config":  # Callers pass a file. The folder's own config may not be safe yet.
            places = {"GIT_DIR": Path(os.devnull)}
        try:
            done = subprocess.run(
                [self.program, *_SETTINGS, *arguments],
                input=input if isinstance(input, bytes) else None,
                stdin=None if isinstance(input, bytes) else input,
                capture_output=True,
                cwd=empty,
                env=_ENVIRONMENT | {name: str(path) for name, path in places.items()},
                start_new_session=True,  # Ctrl-C must not stop git halfway.
                timeout=_MAX_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took over {_MAX_SECONDS} seconds") from None
        if done.returncode:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[:300]}")
        return done.stdout

    def run_with_lines(self, *arguments: str, lines: Iterable[str]) -> list[str]:
        text = "".join(f"{line}\n" for line in lines)
        return os.fsdecode(self(*arguments, input=os.fsencode(text))).splitlines() if text else []

    def list_objects(self, *options: str, ids: Iterable[str], excluded: Iterable[str]) -> list[str]:
        """List the objects that are reachable from `ids`, but not from `excluded`."""
        lines = [*ids, *(f"^{id}" for id in excluded)]
        return self.run_with_lines("rev-list", "--objects", *options, "--stdin", lines=lines)
