"""A throwaway copy of a workspace, so that a replay cannot write over work that was done since."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seamline.errors import SeamlineError

MAX_BYTES = 2 << 30
MAX_FILES = 200_000
_ADVICE = "Replay it in a smaller folder, or with --in-place, which lets its tools change the real files."


@contextmanager
def copy_of(workspace: Path) -> Iterator[str]:
    """With the whole of its repository, since git and AGENTS.md look upwards."""
    root = next((folder for folder in (workspace, *workspace.parents) if (folder / ".git").exists()), workspace)
    with tempfile.TemporaryDirectory(prefix="seamline-replay-", ignore_cleanup_errors=True) as temporary:
        copy = Path(temporary, root.name).resolve()

        def left_out(folder: str, names: list[str]) -> list[str]:
            paths = (Path(folder, name) for name in names)
            return [path.name for path in paths if path == copy.parent or not _is_ordinary(path)]

        try:
            _check_size(root)
            shutil.copytree(root, copy, symlinks=True, ignore=left_out)
        except OSError as error:
            cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
            raise SeamlineError("STORAGE", f"cannot copy {root}: {cause}. {_ADVICE}") from None
        yield str(copy / workspace.relative_to(root))


def _is_ordinary(path: Path) -> bool:
    return stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _check_size(root: Path) -> None:
    files = size = 0
    for folder, folders, names in os.walk(root):
        files += len(folders) + len(names)
        size += sum(os.lstat(os.path.join(folder, name)).st_size for name in names)
        if files > MAX_FILES or size > MAX_BYTES:
            limits = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"
            raise SeamlineError("USAGE", f"{root} has more than {limits}, which is too much to copy. {_ADVICE}")
