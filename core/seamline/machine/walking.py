"""Lists a folder tree, and skips what git would ignore."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seamline.machine.git_index import Repository
from seamline.machine.gitignore import MAX_BYTES, GitIgnore
from seamline.machine.reading import read_file


class IgnoreRules(NamedTuple):
    """The rules that apply inside one folder."""

    files: tuple[tuple[str, GitIgnore], ...] = ()  # Each .gitignore with its folder, the nearest first.
    repository: Repository | None = None
    ignores_all: bool = False  # The folder is ignored, and is entered only for the tracked files in it.

    def enter(self, folder: str) -> IgnoreRules:
        files = self.files
        with suppress(OSError):
            if len(content := read_file(folder + ".gitignore", 0, MAX_BYTES + 1)) <= MAX_BYTES:
                files = ((folder, GitIgnore(content)), *files)
        repository = Repository(folder) if os.path.lexists(folder + ".git") else self.repository
        return IgnoreRules(files, repository, self.ignores_all)

    def is_ignored(self, path: str) -> bool:
        verdicts = (file.is_ignored(path[len(folder) :]) for folder, file in self.files)
        return self.ignores_all or next((verdict for verdict in verdicts if verdict is not None), False)


def walk(root: str, depth: int | None, workspace: str) -> Iterator[tuple[str, str]]:
    """Yield sorted paths relative to `root`, each with a state: "ignored", "link" or "". A folder ends in "/".

    A folder that cannot be listed is yielded a second time, as "unreadable".
    """
    start = root.rstrip("/") + "/"
    pending = [(start, False, _inherited_rules(start, workspace))]
    while pending:
        path, is_link, rules = pending.pop()
        if name := path[len(start) :]:
            if rules.is_ignored(path):
                if not (rules.repository and rules.repository.is_tracked(path)):
                    yield name, "ignored"
                    continue
                rules = rules._replace(ignores_all=True)
            yield name, "link" if is_link else ""
        if path.endswith("/") and (depth is None or name.count("/") < depth):
            try:
                children = _list_children(path)
            except OSError:
                yield name, "unreadable"
                continue
            rules = rules.enter(path)
            pending += [(*child, rules) for child in sorted(children, reverse=True)]


def _inherited_rules(start: str, workspace: str) -> IgnoreRules:
    rules = IgnoreRules()
    for parent in reversed(Path(start).parents):
        folder = os.path.join(parent, "")
        if parent.is_relative_to(workspace):
            rules = rules.enter(folder)
            if rules.is_ignored(start[: start.index("/", len(folder)) + 1]):
                rules = rules._replace(files=())  # Whoever names an ignored folder wants to see into it.
        elif os.path.lexists(folder + ".git"):
            rules = IgnoreRules(repository=Repository(folder))
    return rules


def _list_children(folder: str) -> list[tuple[str, bool]]:
    with os.scandir(folder) as entries:
        return [
            (each.path + "/" * each.is_dir(follow_symlinks=False), each.is_symlink())
            for each in entries
            if each.name != ".git"
        ]
