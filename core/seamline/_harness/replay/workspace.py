"""The workspace of a replay: a temporary copy that protects later work, and the paths that lead into the copy."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline.sessions.recording import WORKSPACE

MAX_BYTES = 2 << 30
MAX_FILES = 200_000
_ADVICE = "Name a smaller folder with --cwd, or use --in-place, which lets the session's tools change the real files."


def find_repository(workspace: Path) -> Path:
    """Return the git repository around `workspace`, or `workspace` itself. Git and AGENTS.md need the top folder."""
    return next((folder for folder in (workspace, *workspace.parents) if (folder / ".git").exists()), workspace)


@contextmanager
def temporary_copy(root: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="seamline-replay-", ignore_cleanup_errors=True) as temporary:
        copy = Path(temporary, root.name).resolve()

        def ignored_names(folder: str, names: list[str]) -> list[str]:
            paths = (Path(folder, name) for name in names)
            return [path.name for path in paths if path == copy.parent or not _should_copy(path)]

        try:
            _check_size(root)
            shutil.copytree(root, copy, symlinks=True, ignore=ignored_names)
            for path in _walk(copy):
                _detach_from_original(path, root, copy)
        except OSError as error:
            cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
            raise SeamlineError("STORAGE", f"cannot copy {root}: {cause}. {_ADVICE}") from None
        yield copy


def _detach_from_original(path: Path, root: Path, copy: Path) -> None:
    """Point a link into the original at the copy. Remove a `.git` that leads outside the copy, as in a worktree."""
    original = root / path.relative_to(copy)
    if path.name == ".git" and (path.is_symlink() or path.is_file()):
        git = path.readlink() if path.is_symlink() else path.read_text(errors="replace").removeprefix("gitdir:").strip()
        if not Path(os.path.realpath(path.parent / git)).is_relative_to(copy):
            logger.warning("The copy has no git, since %s leads outside it.", original)
            path.unlink()
            path.mkdir()  # An empty .git still marks the top of the repository.
    elif path.is_symlink():
        target = Path(os.path.realpath(original))
        if not Path(os.path.realpath(path)).is_relative_to(copy):
            path.unlink()
            path.symlink_to(copy / target.relative_to(root) if target.is_relative_to(root) else target)


def _walk(root: Path) -> Iterator[Path]:
    return (Path(folder, name) for folder, folders, files in os.walk(root) for name in (*folders, *files))


def _should_copy(path: Path) -> bool:
    """Skip special files, and `.git/worktrees`, which leads to the real worktrees."""
    is_ordinary = stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return is_ordinary and not path.match(".git/worktrees")


def _check_size(root: Path) -> None:
    size = 0
    for count, path in enumerate(_walk(root), 1):
        size += path.lstat().st_size
        if count > MAX_FILES or size > MAX_BYTES:
            limits = f"{MAX_FILES:,} files or {MAX_BYTES >> 30} GiB"
            raise SeamlineError("USAGE", f"{root} has more than {limits}, which is too much to copy. {_ADVICE}")


class PathMap:
    """Translates the paths that differ between a recorded session and its replay."""

    def __init__(self, recorded: Mapping[str, Sequence[str]]) -> None:
        self._recorded = recorded
        self._current: dict[str, str] = {}  # From a recorded path to the path in this replay.
        self._canonical: dict[str, str] = {}  # From any path of a place to its first recorded path.
        self.copy: Path | None = None

    def locate(self, place: str, path: str) -> None:
        """Set where a recorded place, such as the workspace, is in this replay."""
        if paths := self._recorded.get(place):
            self._current |= {spelling: path for each in paths for spelling in _spellings(each)}
            self._canonical |= dict.fromkeys([*paths, path], paths[0])

    def add_copy(self, root: Path, copy: Path, inner: Path) -> None:
        """Map `root`, and the matching folder above each recorded workspace, to `copy`. The workspace is `inner`."""
        workspaces = [Path(each) for each in self._recorded[WORKSPACE]]
        old_roots = [
            path.parents[len(inner.parts) - 1] for path in workspaces if inner.parts and path.match(str(inner))
        ]
        originals = list(map(str, [*old_roots, root]))
        self._current |= {spelling: str(copy) for each in originals for spelling in _spellings(each)}
        self._canonical |= dict.fromkeys([*originals, str(copy)], originals[0])
        self.copy = copy

    def to_current(self, value: Any) -> Any:
        """Replace the recorded paths in a tool call's arguments with the paths of this replay."""
        if isinstance(value, dict):
            return {key: self.to_current(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.to_current, value))
        return _replace_paths(value, self._current) if isinstance(value, str) else value

    def to_recorded(self, text: str) -> str:
        """Replace every path of a place with the first recorded path, so that two texts can be compared."""
        return _replace_paths(text, self._canonical)


def _spellings(path: str) -> list[str]:
    if Path.home() not in Path(path).parents:
        return [path]
    rest = path.removeprefix(str(Path.home()))
    return [path, *(home + rest for home in ("~", "$HOME", "${HOME}"))]


def _replace_paths(text: str, names: Mapping[str, str]) -> str:
    """Replace in one pass, longest path first, because one folder may be inside another."""
    choices = "|".join(re.escape(path) for path in sorted(names, key=len, reverse=True) if path.strip("/"))
    return re.sub(rf"(?<![\w.-])(?:{choices})(?![\w-]|\.\w)", lambda found: names[found[0]], text) if choices else text
