"""Runs git outside the sandbox, on data that came from inside. Only commands that start no other program are used."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would fetch what it lacks.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}
_MAX_SECONDS = 600
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.bare=false")


class GitFailed(OSError):
    pass


class Git:
    """Git for one git folder. Its work tree is an empty folder, so that no file is read and no filter is run."""

    def __init__(self, program: str, folder: Path, scratch: Path) -> None:
        self.program, self.folder, self.scratch = program, folder, scratch

    def __call__(self, *arguments: str | Path, input: bytes | BinaryIO = b"", index: Path | None = None) -> bytes:
        (empty := self.scratch / "empty").mkdir(parents=True, exist_ok=True)
        places = {"GIT_DIR": self.folder, "GIT_WORK_TREE": empty, "GIT_INDEX_FILE": index or empty / "index"}
        if arguments[0] == "config":  # It is always given a file, and the folder's own may not be safe to read yet.
            places = {"GIT_DIR": Path(os.devnull)}
        try:
            done = subprocess.run(
                [self.program, *_SETTINGS, *arguments],
                input=input if isinstance(input, bytes) else None,
                stdin=None if isinstance(input, bytes) else input,
                capture_output=True,
                cwd=empty,
                env=_ENVIRONMENT | {name: str(path) for name, path in places.items()},
                start_new_session=True,  # Ctrl-C must not end it halfway.
                timeout=_MAX_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(f"git {arguments[0]} took over {_MAX_SECONDS} seconds") from None
        if done.returncode:
            raise GitFailed(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[:300]}")
        return done.stdout

    def on_lines(self, *arguments: str, lines: Iterable[str]) -> list[str]:
        text = "".join(f"{line}\n" for line in lines)
        return os.fsdecode(self(*arguments, input=os.fsencode(text))).splitlines() if text else []
