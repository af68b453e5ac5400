"""Folders whose paths differ from run to run, such as the workspace, and the way between their names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any


class Places:
    def __init__(self, recorded: Mapping[str, Sequence[str]]) -> None:
        self.recorded = recorded
        self.now: dict[str, str] = {}  # Where each old path leads.
        self.alike: dict[str, str] = {}  # One name for all the paths of a place.

    def settle(self, place: str, path: str) -> None:
        """Say where one of the recorded places is this time."""
        if paths := self.recorded.get(place):
            self.now |= dict.fromkeys(paths, path)
            self.alike |= dict.fromkeys([*paths, path], paths[0])

    def add_copy(self, original: str, copy: str) -> None:
        self.now[original], self.alike[copy] = copy, original

    def as_now(self, value: Any) -> Any:
        """For the arguments of a call."""
        if isinstance(value, dict):
            return {key: self.as_now(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.as_now, value))
        return _renamed(value, self.now) if isinstance(value, str) else value

    def as_recorded(self, text: str) -> str:
        return _renamed(text, self.alike)


def _renamed(text: str, names: Mapping[str, str]) -> str:
    """In one pass and the longest first, since a folder may lie inside another."""
    choices = "|".join(re.escape(path) for path in sorted(names, key=len, reverse=True) if path.strip("/"))
    return re.sub(rf"(?<![\w.-])(?:{choices})(?![\w-]|\.\w)", lambda found: names[found[0]], text) if choices else text
