"""What needs a mount of its own in one sandbox on Linux, as the files stand now."""

import os
from collections.abc import Iterator
from pathlib import Path

from seamline_plugins.worlds.sandbox import git
from seamline_plugins.worlds.sandbox.policy import Policy, links_to
from seamline_plugins.worlds.sandbox.survey import Cover, Survey

Covers = Iterator[tuple[Path, Cover]]


def find_covers(policy: Policy, survey: Survey) -> Covers:
    """Of two for one path, the later holds."""
    for path in (*policy.own, *policy.own_links):
        yield from ((folder, "pinned") for folder in path.parents if policy.is_writable(folder))
    yield from ((link, "pinned") for link in policy.own_links)
    yield from ((path, "read-only") for path in policy.own if path.exists())
    for root in filter(git.is_git_folder, policy.writable):
        yield from _of_git(policy, root)
    for root in (*policy.writable, *policy.readable):
        for name, cover in survey.covers(str(root), deep=root in (*policy.writable, policy.repository)):
            path = Path(os.path.realpath(name))
            if not os.path.exists(path):
                continue
            if cover == "pinned":
                yield from _of_git(policy, Path(name))
            elif policy.is_writable(path) if cover == "read-only" else policy.hides(path, is_suspect=True):
                yield path, cover


def _of_git(policy: Policy, folder: Path) -> Covers:
    only_itself: list[tuple[Path, Cover]] = [(folder, "pinned")]
    for path, cover in git.covers(folder) if policy.is_writable(folder.resolve()) else only_itself:
        yield from ((link, "pinned") for link in links_to(path) if policy.is_writable(link))
        if policy.is_writable(real := path.resolve()):
            yield real, cover
