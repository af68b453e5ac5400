"""What needs a mount of its own in one sandbox on Linux, as the files stand now."""

import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import git
from seamline_plugins.worlds.sandbox.linux.survey import Cover, Survey
from seamline_plugins.worlds.sandbox.policy import Policy, links_to

# Only these, and not all of /, since a socket such as Docker's can be used through a read-only mount.
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store")
Covers = Iterator[tuple[Path, Cover]]


def is_visible(policy: Policy, path: Path) -> bool:
    return policy.is_writable(path) or any(map(path.is_relative_to, [*map(Path, SYSTEM), *policy.readable]))


def find_covers(policy: Policy, survey: Survey) -> dict[Path, Cover]:
    covers, roots = dict(_candidates(policy, survey)), {*policy.writable, *policy.readable}

    def would_reopen(path: Path, cover: Cover) -> bool:
        """A mount shows what is there, whatever covers a folder above it."""
        above = {covers.get(folder) for folder in takewhile(lambda folder: folder not in roots, path.parents)}
        return "hidden" in above or (cover == "pinned" and "read-only" in above)

    return {path: cover for path, cover in covers.items() if path in roots or not would_reopen(path, cover)}


def _candidates(policy: Policy, survey: Survey) -> Covers:
    """Of two for one path, the later holds."""
    for path in (*policy.own, *policy.own_links):
        yield from ((folder, "pinned") for folder in path.parents if policy.is_writable(folder))
    yield from ((link, "pinned") for link in policy.own_links)
    yield from ((path, "read-only") for path in policy.own if path.exists())
    for root in filter(git.is_git_folder, policy.writable):
        yield from _of_git(policy, root)
    for root in (*policy.writable, *policy.readable):
        for name, cover in survey.covers(
            str(root), deep=root in (*policy.writable, policy.workspace, policy.repository)
        ):
            path = Path(os.path.realpath(name))
            if not os.path.exists(path):
                continue
            if cover == "pinned":
                yield from _of_git(policy, Path(name))
            elif cover == "read-only" and policy.is_writable(path):
                yield path, "read-only"
            elif cover == "hidden" and policy.hides(path, is_suspect=True):
                yield path, "hidden"
    if policy.state.exists() and is_visible(policy, policy.state):
        yield policy.state, "hidden"


def _of_git(policy: Policy, folder: Path) -> Covers:
    only_itself: list[tuple[Path, Cover]] = [(folder, "pinned")]
    for path, cover in git.covers(folder) if policy.is_writable(folder.resolve()) else only_itself:
        yield from ((link, "pinned") for link in links_to(path) if policy.is_writable(link))
        if policy.is_writable(real := path.resolve()):
            elsewhere = git.worktree_of(real)  # Git cannot see it from inside, and would prune its records.
            yield real, "read-only" if elsewhere and not policy.is_writable(elsewhere) else cover
