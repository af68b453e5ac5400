"""Listing a tree as git sees it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seamline.machine.git_index import Repository
from seamline.machine.gitignore import MAX_BYTES, GitIgnore
from seamline.machine.reading import read_file


class Rules(NamedTuple):
    """What holds inside one folder."""

    files: tuple[tuple[str, GitIgnore], ...] = ()  # Each .gitignore with its folder, the nearest first.
    repository: Repository | None = None
    ignores_all: bool = False  # The folder is ignored, and is entered only for the tracked files in it.

    def within(self, folder: str) -> Rules:
        files = self.files
        with suppress(OSError):
            if len(content := read_file(folder + ".gitignore", 0, MAX_BYTES + 1)) <= MAX_BYTES:
                files = ((folder, GitIgnore(content)), *files)
        repository = Repository(folder) if os.path.lexists(folder + ".git") else self.repository
        return Rules(files, repository, self.ignores_all)

    def ignore(self, path: str) -> bool:
        verdicts = (file.verdict(path[len(folder) :]) for folder, file in self.files)
        return self.ignores_all or next((verdict for verdict in verdicts if verdict is not None), False)


def walk(root: str, depth: int | None, workspace: str) -> Iterator[tuple[str, str]]:
    """Sorted paths from `root`, each with "ignored", "link", or nothing. A folder ends in "/".

    A folder that cannot be listed comes a second time, with "unreadable".
    """
    start = root.rstrip("/") + "/"
    pending = [(start, False, _inherited(start, workspace))]
    while pending:
        path, is_link, rules = pending.pop()
        if name := path[len(start) :]:
            if rules.ignore(path):
                if not (rules.repository and rules.repository.tracks(path)):
                    yield name, "ignored"
                    continue
                rules = rules._replace(ignores_all=True)
            yield name, "link" if is_link else ""
        if path.endswith("/") and (depth is None or name.count("/") < depth):
            try:
                children = _children(path)
            except OSError:
                yield name, "unreadable"
                continue
            rules = rules.within(path)
            pending += [(*child, rules) for child in sorted(children, reverse=True)]


def _inherited(start: str, workspace: str) -> Rules:
    rules = Rules()
    for parent in reversed(Path(start).parents):
        folder = os.path.join(parent, "")
        if parent.is_relative_to(workspace):
            rules = rules.within(folder)
            if rules.ignore(start[: start.index("/", len(folder)) + 1]):
                rules = rules._replace(files=())  # Whoever names an ignored folder wants to see into it.
        elif os.path.lexists(folder + ".git"):
            rules = Rules(repository=Repository(folder))
    return rules


def _children(folder: str) -> list[tuple[str, bool]]:
    with os.scandir(folder) as entries:
        return [
            (each.path + "/" * each.is_dir(follow_symlinks=False), each.is_symlink())
            for each in entries
            if each.name != ".git"
        ]
