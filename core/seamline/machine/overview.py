"""Describes a machine and its workspace in a few lines, at a cost that does not depend on the size of the tree."""

from __future__ import annotations

import heapq
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from seamline.machine.reading import read_file
from seamline.machine.walking import FolderRules, GitIgnore

MAX_ENTRIES = 5000  # The most entries that are read in all.
MAX_CHILDREN = 2000  # The most that are read from the workspace itself. For a subfolder, it is a quarter of this.
MAX_INDEX_BYTES = 256 << 10  # A larger index is not read, so tracked files that match an ignore rule are left out.
MAX_EXCLUDE_BYTES = 64 << 10
SETTLED_SECONDS = 2  # The coarsest timestamps, those of FAT, have steps of two seconds.


def system_name() -> str:
    system = os.uname()
    return f"{'macOS' if system.sysname == 'Darwin' else system.sysname} {system.machine}"


def line_bytes(name: str) -> int:
    """Return the bytes that a name's line takes in a request. A name that cannot be printed is shown as JSON."""
    return len(json.dumps(name if name.isprintable() else json.dumps(name)))


def list_top_levels(workspace: str, max_bytes: int) -> tuple[list[str], bool]:
    """Return sorted relative paths that fit in `max_bytes`, and whether the workspace's own entries were cut short.

    A folder, which ends in "/", is replaced by its entries if they all fit. Shallow folders go first, and hidden last.
    """
    root = workspace.rstrip("/") + "/"
    names: set[str] = set()
    room, is_cut, unread = max_bytes, False, MAX_ENTRIES
    pending = [(False, 0, "", _outer_rules(root))]
    while pending and unread > 0:
        _, depth, folder, rules = heapq.heappop(pending)
        limit = MAX_CHILDREN // 4 if folder else MAX_CHILDREN
        try:
            children = _children(root + folder, limit)
        except OSError:
            continue
        unread -= len(children)
        if folder and len(children) == limit:
            continue
        rules = _enter(rules, root + folder) if children.keys() & {".git", ".git/", ".gitignore"} else rules
        left, fits = room + (line_bytes(folder) if folder else 0), len(children) < limit
        taken = {}
        for name, inner_rules in _unignored(root, folder, children, rules):
            if (size := line_bytes(name)) > left:
                fits = False
                break
            left -= size
            taken[name] = inner_rules
        if not folder:
            is_cut = not fits
        elif not (fits and taken):
            continue
        room = left
        names.discard(folder)
        names.update(taken)
        for name in taken:
            if name.endswith("/"):
                heapq.heappush(pending, ("/." in f"/{name}", depth + 1, name, taken[name]))
    return sorted(names), is_cut


def _children(folder: str, limit: int) -> dict[str, None]:
    """Return the names in a folder, as keys. Those that say most come first.

    Sessions that start in the same second share one reading. The time of a recent change is too coarse to rely on.
    """
    changed, now = os.stat(folder).st_ctime, time.time()
    read = _read_children if now - changed > SETTLED_SECONDS else _read_children.__wrapped__
    return read(folder, limit, (changed, int(now)))


@lru_cache(maxsize=64)
def _read_children(folder: str, limit: int, version: object) -> dict[str, None]:
    with os.scandir(folder) as entries:
        names = [each.name + "/" * each.is_dir(follow_symlinks=False) for each in islice(entries, limit)]
    return dict.fromkeys(sorted(names, key=lambda name: (name.startswith("."), not name.endswith("/"), name)))


def _unignored(
    root: str, folder: str, children: Iterable[str], rules: FolderRules
) -> Iterator[tuple[str, FolderRules]]:
    """Yield the children that git would not ignore, with the rules inside them."""
    for child in children:
        if child.rstrip("/") == ".git":
            continue
        if not rules.is_ignored(path := root + folder + child):
            yield folder + child, rules
        elif rules.git_index and rules.git_index.is_tracked(path):
            yield folder + child, rules._replace(ignores_all=True)


def _outer_rules(root: str) -> FolderRules:
    """Return the rules from the top of the repository down to the workspace, unless they ignore the workspace."""
    rules, above = FolderRules(), []
    for folder in (Path(root), *Path(root).parents):
        above.append(os.path.join(folder, ""))
        if os.path.lexists(above[-1] + ".git"):
            for outer, inner in zip(above[:0:-1], above[-2::-1]):
                if (rules := _enter(rules, outer)).is_ignored(inner):
                    return FolderRules()
            break
    return rules


def _enter(rules: FolderRules, folder: str) -> FolderRules:
    """Like `rules.enter`, but at the top of a repository also apply its exclude file, and skip a large index."""
    if not os.path.lexists(folder + ".git"):
        return rules.enter(folder)
    rules, has_small_index = FolderRules(), False
    with suppress(OSError):
        rules = FolderRules(((folder, GitIgnore(read_file(folder + ".git/info/exclude", 0, MAX_EXCLUDE_BYTES))),))
    with suppress(OSError):
        has_small_index = os.path.getsize(folder + ".git/index") <= MAX_INDEX_BYTES
    rules = rules.enter(folder)
    return rules if has_small_index else rules._replace(git_index=None)
