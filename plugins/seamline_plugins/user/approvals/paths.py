"""Matches paths against rules. As in .gitignore, a name with no slash matches at any depth."""

import os
import posixpath
import re
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal

from seamline._util.globs import WILDCARD, escape_path, folder_matcher, is_inside, trim
from seamline.sessions import DeniedPath, Permit

_USUAL_HOMES = "/home/*", "/Users/*", "/root"


def allows_path(rule: str, permit: Permit) -> bool:
    """Whether an allow rule matches the permit's path. A relative rule starts only from the workspace."""
    if rule.startswith(("/", "~")):
        globs = [trim(os.path.expanduser(rule))]
        return folder_matcher(*globs if permit.is_remote else _add_resolved_globs(globs))(permit.target)
    relative = posixpath.relpath(permit.target, permit.workspace or "/")
    if trim(rule) == ".":
        return not is_inside(relative, "..")
    if relative == ".." and not is_inside(rule, ".."):  # A glob such as `.*` would take it for a name.
        return False
    pattern = trim(rule).removeprefix("./") if "/" in rule.rstrip("/") else f"**/{trim(rule)}"
    return relative.startswith("../") == rule.startswith("../") and folder_matcher(pattern)(relative)


@lru_cache(4096)
def compile_deny_rule(action: Literal["read", "write"], rule: str, workspace: str) -> DeniedPath:
    """Compile a deny rule. A relative rule also applies from the folders above, as a run may start in a subfolder.

    The links and the repository of this machine count for another machine too, as the two may share a disk.
    """
    path = trim(os.path.expanduser(rule))
    if rule.startswith(("/", "~")):
        globs = _add_resolved_globs([path])
        if rule.startswith("~/"):  # The home on another machine is not known here.
            globs += [home + trim(rule)[1:] for home in _USUAL_HOMES if trim(rule) != "~"]
        return DeniedPath(action, rule, globs, folder_matcher(*globs))

    repository = _find_repository(workspace)
    top = repository or (_home() if is_inside(workspace, _home()) else "/")
    if "/" in rule.rstrip("/") and not rule.startswith("**/"):
        if not repository and re.search(WILDCARD, path.removeprefix("./").partition("/")[0]):
            top = workspace  # From the home or from /, a rule such as ./* would deny everything.
        starts = (str(folder) for folder in (PurePosixPath(workspace), *PurePosixPath(workspace).parents))
        anchored = [posixpath.join(escape_path(start), path) for start in starts if is_inside(start, top)]
        globs = _add_resolved_globs(list(map(posixpath.normpath, anchored)))
        return DeniedPath(action, rule, globs, folder_matcher(*globs))

    named = folder_matcher(f"**/{path}")
    linked = _add_resolved_globs([posixpath.join(escape_path(each), path) for each in {workspace, top}])
    is_linked = folder_matcher(*linked)

    def matches(target: str) -> bool:
        """Match the name outside the project too, but never in the folders that contain the project."""
        if is_inside(top, target):
            return False
        return named(posixpath.relpath(target, top if is_inside(target, top) else "/")) or is_linked(target)

    return DeniedPath(action, rule, [posixpath.join(escape_path(top), "**", path), *linked], matches)


def _find_repository(workspace: str) -> str | None:
    """Return the outermost repository around the workspace. Skip a repository that contains the user's home."""
    folders = map(str, (*reversed(PurePosixPath(workspace).parents), workspace))
    found = (each for each in folders if os.path.isfile(f"{each}/.git") or os.path.exists(f"{each}/.git/HEAD"))
    return next((each for each in found if not is_inside(_home(), each)), None)


def _home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def _add_resolved_globs(globs: list[str]) -> list[str]:
    """Add each glob with its symlinks resolved, since the paths that a rule is compared with are resolved."""
    forms = list(globs)
    for each in globs:
        fixed, pattern = re.split(rf"(?=/[^/]*{WILDCARD})|\Z", each, maxsplit=1)
        forms.append(escape_path(os.path.realpath(fixed or "/")).rstrip("/") + pattern)
    return list(dict.fromkeys(forms))
