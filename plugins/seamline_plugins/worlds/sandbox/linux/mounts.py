"""What needs a mount of its own in one sandbox on Linux, as the files stand now."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from seamline.fs import is_private
from seamline_plugins.worlds.sandbox.linux.git.repositories import Repositories
from seamline_plugins.worlds.sandbox.linux.scanner import Kind
from seamline_plugins.worlds.sandbox.policy import Policy, links_to

# Only these, and not all of /, since a socket such as Docker's can be used through a read-only mount.
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store")
Found = defaultdict[Kind, set[Path]]


class Mount(NamedTuple):
    """A pinned folder or link cannot be moved or swapped for another. The folder can still be written in."""

    kind: Literal["hidden", "read-only", "writable", "pinned", "private"]
    source: Path | None = None  # By default, what is at the same path outside.


HIDDEN, READ_ONLY, PINNED = Mount("hidden"), Mount("read-only"), Mount("pinned")


def is_visible(policy: Policy, path: Path) -> bool:
    return policy.is_writable(path) or any(map(path.is_relative_to, [*map(Path, SYSTEM), *policy.readable]))


def find_covers(policy: Policy, found: Found, repositories: Repositories) -> dict[Path, Mount]:
    roots = {*policy.writable, *policy.readable}
    gitfiles = repositories.read_only - repositories.trusted.keys()
    read_only = {*policy.own, *policy.run_by_git, *found["unwritable"], *repositories.read_only}
    hidden = {path for path in found["unreadable"] if is_visible(policy, _real(path))}
    private = {path for path in found["private"] if policy.hides(_real(path), is_suspect=True)}
    # These are known by their paths, so they must stay where they are. A private file is known by its name.
    fixed = {*read_only - gitfiles, *hidden, *repositories.copies, policy.state}
    fixed |= {path for path, target in repositories.gitfiles.items() if target}  # Submodules and linked work trees.
    fixed |= {path for path in private if not is_private(f"/{path.name}" + "/" * path.is_dir())}
    hidden |= private | found["unlisted"] | found["socket"].difference(policy.opened)
    if is_visible(policy, policy.state):
        hidden.add(policy.state)

    covers = dict.fromkeys(_pins(policy, [*filter(os.path.lexists, fixed)], gitfiles), PINNED)
    covers |= {real: READ_ONLY for real in map(_real, read_only) if policy.is_writable(real) and os.path.exists(real)}
    covers = {path: each for path, each in covers.items() if repositories.copies.keys().isdisjoint(path.parents)}
    for copy in repositories.copies.values():
        covers |= {path: Mount("writable" if can else "read-only", source) for path, source, can in copy.mounts()}
    covers |= {real: HIDDEN for real in map(_real, hidden) if os.path.exists(real)}

    def is_needed(path: Path, mount: Mount) -> bool:
        """A mount shows what is there, whatever covers a folder above it."""
        above = {covers.get(folder) for folder in takewhile(lambda folder: folder not in roots, path.parents)}
        return HIDDEN not in above and not (mount == PINNED and READ_ONLY in above)

    return {path: mount for path, mount in covers.items() if path in roots or is_needed(path, mount)}


def with_tracked_files_fixed(
    policy: Policy, covers: dict[Path, Mount], repositories: Repositories
) -> dict[Path, Mount]:
    """If a hidden file moved with its folder, git would commit its deletion, and could not add it in its new place."""
    tracked = [path for copy in repositories.copies.values() for path in copy.tracked_and_hidden() if path in covers]
    return dict.fromkeys(_pins(policy, tracked, set()), PINNED) | covers


def _pins(policy: Policy, paths: list[Path], gitfiles: set[Path]) -> Iterator[Path]:
    links = [*policy.own_links, *(link for path in (*paths, *gitfiles) for link in links_to(path))]
    folders = {folder for path in (*map(_real, paths), *links) for folder in path.parents}
    return (path for path in (*links, *folders) if policy.is_writable(path) and path not in policy.writable)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
