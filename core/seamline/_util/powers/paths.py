"""Compares targets that are paths: regions, a world's folders, and the globs of allow and deny rules."""

import os
import posixpath
import re
from itertools import takewhile

from seamline._util.globs import WILDCARD, escape_path, folder_matcher, glob_matcher, is_inside, trim, unescape_path
from seamline._util.powers import PATHS, Power, Region
from seamline._util.protected_files import is_private

_IN_FOLDER = "in ./"  # Starts the `where` of a region that is limited to one folder of the workspace.


def in_folder(folder: os.PathLike[str] | str) -> str:
    """Return the `where` that limits a region of the workspace to a folder, which is relative to the workspace."""
    return _IN_FOLDER + os.fspath(folder)


def covers_path(wide: Power, narrow: Power) -> bool:
    has_private = wide.has_private or wide.gate == "denied" or wide.through == "sessions"  # Rules make no exception.
    if narrow.has_private and not has_private:
        return False
    if isinstance(wide.target, Region):
        return wide.target == narrow.target
    if _is_deny_rule(narrow) and not _is_deny_rule(wide):
        return False
    if wide.target == narrow.target:
        return True
    if (outer := _absolute(wide)) == "/":
        return has_private or not has_private_name(_absolute(narrow), "/")
    if _is_deny_rule(narrow) and not narrow.target.startswith("/"):
        return _covers_deny_rule(wide.target, narrow.target)
    if (inner := folder_of(narrow)) is None:
        return False
    if wide.target.startswith("../") and wide.gate != "denied":  # Such an allow rule never leads back in.
        relative = posixpath.relpath(inner, wide.workspace)
        return not is_inside(wide.workspace, inner) and folder_matcher(trim(wide.target))(relative)
    if is_denied_anywhere(wide):  # It never matches the folders above the workspace.
        shared = posixpath.commonpath([inner, wide.workspace])
        return inner != shared and _matches(f"**/{trim(wide.target)}", posixpath.relpath(inner, shared))
    is_hidden = not has_private and has_private_name(_absolute(narrow), _fixed_folder(wide))
    return (_matches(outer, inner) and not is_hidden) or (outer == _absolute(narrow) and not _is_bare_name(wide.target))


def overlaps_path(one: Power, other: Power) -> bool:
    if isinstance(one.target, Region) and isinstance(other.target, Region):
        return {one.target, other.target} == {Region.WORKSPACE, Region.PROTECTED}
    area, path = (one, other) if isinstance(one.target, Region) else (other, one)
    if area.target in (Region.PRIVATE, Region.NEW_PRIVATE):
        return True
    if area.target is Region.OUTSIDE:
        folder, is_there = path.workspace, not is_inside(_fixed_folder(path), path.workspace)
    else:
        folder = folder_of(area) or area.workspace
        is_there = is_inside(_fixed_folder(path), folder) or is_inside(folder, _fixed_folder(path))
    if isinstance(area.target, Region):
        return is_there and not has_private_name(_absolute(path), escape_path(path.workspace))
    return is_there and any(_fixed_folder(each) != unescape_path(_absolute(each)) for each in (one, other))


def allowed_paths(rule: Power, power: Power) -> list[str]:
    """Return the globs for the part of `power` that an overlapping allow rule matches."""
    # On a whole machine, the rule opens all that it names, whichever region that is in.
    is_bounded = power.confined or not isinstance(power.target, Region)
    folder = folder_of(power) if is_bounded else None
    if folder and rule.target.startswith("../") and is_inside(folder, rule.workspace):
        return []
    if folder is None or is_inside(_fixed_folder(rule), folder) or re.search(r"\{[^}]*/", rule.target):
        return [rule.target]
    start = escape_path(folder)
    inner = (posixpath.join(start, *rest) for rest in _globs_below(_absolute(rule), folder))
    return [each for each in inner if power.has_private or not has_private_name(each, start)]


def folder_of(power: Power) -> str | None:
    """Return the folder or file of this machine that holds all of a power's files, if there is one."""
    if not isinstance(power.target, Region):
        return _fixed_folder(power)
    if power.target not in (Region.WORKSPACE, Region.PROTECTED):
        return None
    if power.where.startswith(_IN_FOLDER):
        return posixpath.join(power.workspace, power.where.removeprefix(_IN_FOLDER))
    return power.workspace if power.confined or not power.where else None


def plain_ending(power: Power) -> str:
    """Return the text with which a name on each path that the target matches must end."""
    if power.kind not in PATHS or isinstance(power.target, Region) or power.target.endswith("."):
        return ""
    is_pattern = _is_bare_name(power.target) or re.search(WILDCARD, trim(power.target))
    return re.split(r"[*?\]}\\/]", trim(power.target))[-1] if is_pattern else ""


def is_denied_anywhere(power: Power) -> bool:
    return power.gate == "denied" and not isinstance(power.target, Region) and _is_bare_name(power.target)


def _covers_deny_rule(wide: str, narrow: str) -> bool:
    """Compare the rules as they are written, since such a rule also applies from other folders and other homes."""
    names = trim(narrow).removeprefix("./").removeprefix("**/").split("/")
    plain = "/".join(takewhile(lambda name: not re.search(WILDCARD, name), names))
    if ".." in names or not plain:
        return False
    if _is_bare_name(wide):
        return not narrow.startswith("~") and _matches(f"**/{trim(wide)}", plain)
    start = trim(wide).removeprefix("./")
    has_same_starts = not (_is_bare_name(narrow) or "**/" in narrow or re.match(f"[^/]*{WILDCARD}", start))
    return has_same_starts and wide != "~" and _matches(start, plain)


def _globs_below(glob: str, folder: str) -> list[list[str]]:
    """Return the names of each glob that, relative to the folder, matches what `glob` matches in that folder."""
    names, places = glob.split("/")[1:], {0}  # Each place is how many of the names have been matched.
    for part in filter(None, folder.split("/")):
        places |= {at + 1 for at in places if names[at : at + 1] == ["**"]}
        if len(names) in places:
            return [[]]
        places = {at + (names[at] != "**") for at in places if glob_matcher(names[at])(part)}
    return [names[at:] for at in sorted(places)]


def _absolute(power: Power) -> str:
    """Return the target as an absolute glob. As in a rule, a name with no slash matches at any depth."""
    if isinstance(power.target, Region):
        return escape_path(power.workspace)
    if power.target.startswith(("/", "~")):
        return posixpath.normpath(trim(os.path.expanduser(power.target)) or "/")
    path = trim(power.target)
    inner = f"**/{path}" if _is_bare_name(power.target) and path != "." else path
    return posixpath.normpath(posixpath.join(escape_path(power.workspace), inner))


def _is_deny_rule(power: Power) -> bool:
    return power.gate == "denied" and power.through == "sessions"


def _is_bare_name(target: str) -> bool:
    return "/" not in target.rstrip("/") and not target.startswith("~")


def _fixed_folder(power: Power) -> str:
    """Return the path of the target up to the first name that has a wildcard."""
    plain = re.match(r"(?:/(?:[^/*?\[{\\]|\\.)*(?![^/]))*", _absolute(power), re.DOTALL)
    return unescape_path(plain[0] if plain else "") or "/"


def has_private_name(path: str, folder: str) -> bool:
    """Whether the path is private, judged only by its names below the folder."""
    inner = path.removeprefix(folder.rstrip("/")) if is_inside(path, folder) else path
    return is_private(inner) or is_private(f"{inner}/")


def _matches(glob: str, path: str) -> bool:
    """Whether the glob matches the path, or a folder that contains the path."""
    if not re.search(WILDCARD, glob):
        return is_inside(path, glob)
    return folder_matcher(glob)(path)
