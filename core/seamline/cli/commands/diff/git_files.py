"""Reads the files of a repository as they were at a commit. Only the files that a profile names are copied."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from seamline._kernel.profile.sources import SHIPPED
from seamline._util.errors import SeamlineError
from seamline.text import one_line


class GitFiles:
    def __init__(self, ref: str, inside: str) -> None:
        """`inside` is a path in the repository, which need not exist any longer."""
        self._top = next(folder for folder in Path(inside).absolute().parents if folder.is_dir())
        self._copies: dict[Path, Path] = {}
        try:
            found = self._git("rev-parse", "--show-toplevel", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except (OSError, subprocess.CalledProcessError) as error:
            cause = one_line(os.fsdecode(getattr(error, "stderr", None) or b"git cannot be started"))
            advice = "--from needs git, a repository, and a commit that has been fetched, such as origin/main."
            raise SeamlineError("USAGE", f'cannot read "{ref}" from git: {cause.rstrip(".")}. {advice}') from None
        top, _, self._commit = os.fsdecode(found).removesuffix("\n").rpartition("\n")
        self._top = Path(top)

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="seamline-diff-")
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def locate(self, path: Path) -> Path:
        """Return a copy of the file as it was, which does not exist if the file did not. Other paths are unchanged."""
        path = Path(os.path.normpath(path))
        if path not in self._copies:
            self._copies[path] = self._copy(path)
        return self._copies[path]

    def real_paths(self, text: str) -> str:
        """Replace the path of each copy with the path of its file."""
        return text.replace(self._folder.name, "")

    def _copy(self, path: Path) -> Path:
        real = path if path.is_relative_to(self._top) else Path(os.path.realpath(path.parent), path.name)
        if not real.is_relative_to(self._top) or real.is_relative_to(SHIPPED) or real == self._top or "\n" in str(real):
            return path
        name = os.fsencode(f"{self._commit}:{real.relative_to(self._top)}\n")
        header, _, content = self._git("cat-file", "--batch", "--follow-symlinks", input=name).partition(b"\n")
        copy = Path(self._folder.name, *path.parts[1:])
        if header.split()[1:2] == [b"blob"]:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content[:-1])
            return copy
        is_added = header.endswith(b" missing") and path.is_file() and not self._is_ignored(real)
        return copy if is_added else path

    def _is_ignored(self, path: Path) -> bool:
        """Whether git keeps no past of the file, since the file is ignored or is in a submodule."""
        try:
            self._git("check-ignore", "--quiet", "--", str(path))
        except subprocess.CalledProcessError as error:
            return error.returncode != 1
        return True

    def _git(self, *arguments: str, input: bytes = b"") -> bytes:
        return subprocess.run(["git", *arguments], cwd=self._top, input=input, capture_output=True, check=True).stdout
