"""Matches paths against rules. As in .gitignore, a name with no slash matches at any depth."""

import os
import posixpath
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal

from seamline.fs import glob_matcher
from seamline.sessions import DeniedPath, Permit

_USUAL_HOMES = "/home/*", "/Users/*", "/root"
_WILDCARD = r"[*?\[{\\]"


def allows_path(rule: str, permit: Permit) -> bool:
    """Whether an allow rule matches the permit's path. A relative rule starts only from the workspace."""
    if rule.startswith(("/", "~")):
        return _compile_globs(*_add_resolved_globs([_trim(os.path.expanduser(rule))], not permit.world))(permit.target)
    relative = posixpath.relpath(permit.target, permit.workspace or "/")
    if _trim(rule) == ".":
        return not _is_inside(relative, "..")
    if relative == ".." and not _is_inside(rule, ".."):  # A glob such as `.*` would take it for a name.
        return False
    pattern = _trim(rule).removeprefix("./") if "/" in rule.rstrip("/") else f"**/{_trim(rule)}"
    return relative.startswith("../") == rule.startswith("../") and _compile_globs(pattern)(relative)


@lru_cache(4096)
def compile_deny_rule(action: Literal["read", "write"], rule: str, workspace: str, is_local: bool) -> DeniedPath:
    """Compile a deny rule. A relative rule also applies from the folders above, as a run may start in a subfolder."""
    path = _trim(os.path.expanduser(rule))
    if rule.startswith(("/", "~")):
        globs = _add_resolved_globs([path], is_local)
        if rule.startswith("~/"):  # The home on another machine is not known here.
            globs += [home + _trim(rule)[1:] for home in _USUAL_HOMES if _trim(rule) != "~"]
        return DeniedPath(action, rule, globs, _compile_globs(*globs))

    repository = _find_repository(workspace) if is_local else None
    top = repository or (_home() if _is_inside(workspace, _home()) else "/")
    if "/" in rule.rstrip("/") and not rule.startswith("**/"):
        if not repository and re.search(_WILDCARD, path.removeprefix("./").partition("/")[0]):
            top = workspace  # From the home or from /, a rule such as ./* would deny everything.
        starts = (str(folder) for folder in (PurePosixPath(workspace), *PurePosixPath(workspace).parents))
        anchored = [posixpath.join(_escape(start), path) for start in starts if _is_inside(start, top)]
        globs = _add_resolved_globs(list(map(posixpath.normpath, anchored)), is_local)
        return DeniedPath(action, rule, globs, _compile_globs(*globs))

    named = _compile_globs(f"**/{path}")
    linked = _add_resolved_globs([posixpath.join(_escape(each), path) for each in {workspace, top}], is_local)
    is_linked = _compile_globs(*linked)

    def matches(target: str) -> bool:
        """Match the name outside the project too, but never in the folders that contain the project."""
        if _is_inside(top, target):
            return False
        return named(posixpath.relpath(target, top if _is_inside(target, top) else "/")) or is_linked(target)

    return DeniedPath(action, rule, [posixpath.join(_escape(top), "**", path), *linked], matches)


def _find_repository(workspace: str) -> str | None:
    """Return the outermost repository around the workspace. Skip a repository that contains the user's home."""
    folders = map(str, (*reversed(PurePosixPath(workspace).parents), workspace))
    found = (each for each in folders if os.path.isfile(f"{each}/.git") or os.path.exists(f"{each}/.git/HEAD"))
    return next((each for each in found if not _is_inside(_home(), each)), None)


def _home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def _is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _trim(rule: str) -> str:
    return rule.removesuffix("/**").rstrip("/")


def _add_resolved_globs(globs: list[str], is_local: bool) -> list[str]:
    """Add each local glob with its symlinks resolved, since the paths that a rule is compared with are resolved."""
    forms = list(globs)
    for each in globs if is_local else ():
        fixed, pattern = re.split(rf"(?=/[^/]*{_WILDCARD})|\Z", each, maxsplit=1)
        forms.append(_escape(os.path.realpath(fixed or "/")).rstrip("/") + pattern)
    return list(dict.fromkeys(forms))


@lru_cache(4096)
def _compile_globs(*globs: str) -> Callable[[str], bool]:
    """Return a matcher for the globs. A glob that matches a folder also matches everything in the folder."""
    return glob_matcher(*(each or "/" for each in globs), *(f"{each}/**" for each in globs))


def _escape(path: str) -> str:
    return re.sub(_WILDCARD, r"\\\g<0>", path)
