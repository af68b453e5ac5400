"""Listing a tree as git sees it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec


class Ignores(NamedTuple):
    folder: str  # Ends in "/".
    spec: GitIgnoreSpec


def walk(root: str, depth: int | None, workspace: str) -> Iterator[str]:
    start = root.rstrip("/") + "/"
    above = [folder for folder in reversed(Path(root).parents) if folder.is_relative_to(workspace)]
    inherited = [rules for folder in above for rules in _rules_in(os.path.join(folder, ""))]
    if _is_ignored(start, inherited):  # Whoever names an ignored folder wants to see into it.
        inherited = []

    pending = [(start, inherited)]
    while pending:
        path, rules = pending.pop()
        relative = path[len(start) :]
        if relative:
            yield relative
        if path.endswith("/") and (depth is None or relative.count("/") < depth):
            rules = rules + _rules_in(path)
            pending += [
                (child, rules) for child in sorted(_children(path), reverse=True) if not _is_ignored(child, rules)
            ]


def _children(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [each.path + "/" * each.is_dir(follow_symlinks=False) for each in entries if each.name != ".git"]
    except OSError:
        return []


def _rules_in(folder: str) -> list[Ignores]:
    file = Path(folder, ".gitignore")
    with suppress(OSError):
        if file.is_file():
            lines = file.read_text("utf-8-sig", "replace").split("\n")
            return [Ignores(folder, GitIgnoreSpec.from_lines(filter(_is_valid, lines)))]
    return []


def _is_valid(line: str) -> bool:
    """Git passes over a pattern that it cannot read, and keeps the rest."""
    try:
        GitIgnoreSpec.from_lines([line])
    except Exception:
        return False
    return True


def _is_ignored(path: str, rules: list[Ignores]) -> bool:
    for folder, spec in reversed(rules):  # The nearest file that has an opinion decides.
        if (verdict := spec.check_file(path[len(folder) :]).include) is not None:
            return verdict
    return False
