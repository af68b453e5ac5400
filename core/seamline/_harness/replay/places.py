"""Folders whose paths differ from run to run, such as the workspace, and the way between their names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seamline.sessions.recording import WORKSPACE


class Places:
    def __init__(self, recorded: Mapping[str, Sequence[str]]) -> None:
        self.recorded = recorded
        self.now: dict[str, str] = {}  # Where each old path leads.
        self.alike: dict[str, str] = {}  # One name for all the paths of a place.
        self.copy: Path | None = None

    def settle(self, place: str, path: str) -> None:
        """Say where one of the recorded places is this time."""
        if paths := self.recorded.get(place):
            self.now |= {spelling: path for each in paths for spelling in _spellings(each)}
            self.alike |= dict.fromkeys([*paths, path], paths[0])

    def add_copy(self, root: Path, copy: Path, inner: Path) -> None:
        """The workspace is `inner` in it. It stands for `root`, and for the like folder above a recorded workspace."""
        recorded = [Path(each) for each in self.recorded[WORKSPACE]]
        above = [path.parents[len(inner.parts) - 1] for path in recorded if inner.parts and path.match(str(inner))]
        originals = list(map(str, [*above, root]))
        self.now |= {spelling: str(copy) for each in originals for spelling in _spellings(each)}
        self.alike |= dict.fromkeys([*originals, str(copy)], originals[0])
        self.copy = copy

    def as_now(self, value: Any) -> Any:
        """For the arguments of a call."""
        if isinstance(value, dict):
            return {key: self.as_now(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.as_now, value))
        return _renamed(value, self.now) if isinstance(value, str) else value

    def as_recorded(self, text: str) -> str:
        return _renamed(text, self.alike)


def _spellings(path: str) -> list[str]:
    if Path.home() not in Path(path).parents:
        return [path]
    rest = path.removeprefix(str(Path.home()))
    return [path, *(home + rest for home in ("~", "$HOME", "${HOME}"))]


def _renamed(text: str, names: Mapping[str, str]) -> str:
    """In one pass and the longest first, since a folder may lie inside another."""
    choices = "|".join(re.escape(path) for path in sorted(names, key=len, reverse=True) if path.strip("/"))
    return re.sub(rf"(?<![\w.-])(?:{choices})(?![\w-]|\.\w)", lambda found: names[found[0]], text) if choices else text
