"""What a rule for paths matches. As in .gitignore, a name with no slash matches at any depth."""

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
    """An allow rule that is not absolute starts from the workspace, and from nowhere else."""
    if rule.startswith(("/", "~")):
        return _matcher(*_with_links_followed([_trimmed(os.path.expanduser(rule))], not permit.world))(permit.target)
    relative = posixpath.relpath(permit.target, permit.workspace or "/")
    pattern = _trimmed(rule).removeprefix("./") if "/" in rule.rstrip("/") else f"**/{_trimmed(rule)}"
    return relative.startswith("../") == rule.startswith("../") and _matcher(pattern)(relative)


@lru_cache(4096)
def denied_path(action: Literal["read", "write"], rule: str, workspace: str, is_local: bool) -> DeniedPath:
    """A deny rule starts from the workspace and from the folders above it, since a run may start in a subfolder."""
    path = _trimmed(os.path.expanduser(rule))
    if rule.startswith(("/", "~")):
        globs = _with_links_followed([path], is_local)
        if rule.startswith("~/"):  # The home on another machine is not known here.
            globs += [home + _trimmed(rule)[1:] for home in _USUAL_HOMES if _trimmed(rule) != "~"]
        return DeniedPath(action, rule, globs, _matcher(*globs))

    repository = _repository(workspace) if is_local else None
    top = repository or (_home() if _is_inside(workspace, _home()) else "/")
    if "/" in rule.rstrip("/") and not rule.startswith("**/"):
        if not repository and re.search(_WILDCARD, path.removeprefix("./").partition("/")[0]):
            top = workspace  # From the home or from /, a rule such as ./* would deny everything.
        starts = (str(folder) for folder in (PurePosixPath(workspace), *PurePosixPath(workspace).parents))
        anchored = [posixpath.join(_escaped(start), path) for start in starts if _is_inside(start, top)]
        globs = _with_links_followed(list(map(posixpath.normpath, anchored)), is_local)
        return DeniedPath(action, rule, globs, _matcher(*globs))

    named = _matcher(f"**/{path}")
    linked = _with_links_followed([posixpath.join(_escaped(each), path) for each in {workspace, top}], is_local)
    is_linked = _matcher(*linked)

    def matches(target: str) -> bool:
        """The name holds outside the project too, but not in the folders that hold the project."""
        if _is_inside(top, target):
            return False
        return named(posixpath.relpath(target, top if _is_inside(target, top) else "/")) or is_linked(target)

    return DeniedPath(action, rule, [posixpath.join(_escaped(top), "**", path), *linked], matches)


def _repository(workspace: str) -> str | None:
    """The outermost one, for a submodule. A repository that holds the whole home is no project."""
    folders = map(str, (*reversed(PurePosixPath(workspace).parents), workspace))
    found = (each for each in folders if os.path.isfile(f"{each}/.git") or os.path.exists(f"{each}/.git/HEAD"))
    return next((each for each in found if not _is_inside(_home(), each)), None)


def _home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def _is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _trimmed(rule: str) -> str:
    return rule.removesuffix("/**").rstrip("/")


def _with_links_followed(globs: list[str], is_local: bool) -> list[str]:
    """Paths are judged by where they lead, so a rule for a path on this machine must lead there too."""
    forms = list(globs)
    for each in globs if is_local else ():
        fixed, pattern = re.split(rf"(?=/[^/]*{_WILDCARD})|\Z", each, maxsplit=1)
        forms.append(_escaped(os.path.realpath(fixed or "/")).rstrip("/") + pattern)
    return list(dict.fromkeys(forms))


@lru_cache(4096)
def _matcher(*globs: str) -> Callable[[str], bool]:
    """A folder stands for all in it."""
    return glob_matcher(*(each or "/" for each in globs), *(f"{each}/**" for each in globs))


def _escaped(path: str) -> str:
    return re.sub(_WILDCARD, r"\\\g<0>", path)
