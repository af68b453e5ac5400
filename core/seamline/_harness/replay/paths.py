"""Translates the paths that differ between a recorded session and its replay, such as the workspace."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seamline.sessions.recording import WORKSPACE


class PathMap:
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
