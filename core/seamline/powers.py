"""Powers, which rows declare for `seamline reach`, and the comparison of their targets.

A comparison errs towards saying that the agent can do more: `covers` is true only if that is certain, and `overlaps`
is false only if that is certain.
"""

import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from typing import get_args
from urllib.parse import urlsplit

from seamline._kernel.powers import Gate, Power, Region
from seamline._kernel.powers import Kind as Kind
from seamline._util.globs import glob_matcher
from seamline._util.protected_files import is_private
from seamline.machine import without_credentials

__all__ = ["Power", "Region", "file_powers", "host_of", "unconfined_powers"]

COMMANDS, PROGRAMS, FILE_TOOLS = "commands", "other programs", "file tools"  # Values of `Power.by`.
LOCAL = "on this machine"
PATHS: tuple[Kind, ...] = ("read", "write")
_WILDCARD = r"[*?\[{\\]"
_LOOPBACK = "localhost", "127.0.0.1", "::1"
_IN_FOLDER = "in ./"  # Starts the `where` of a region that is limited to one folder of the workspace.
_VARIABLE_NAMES: dict[str, str] = {  # A test keeps these the same as the names that the sandbox passes on.
    Region.BASIC_VARIABLES: r"HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_\w+|VIRTUAL_ENV|\w*PATH|\w+_(HOME|ROOT)"
    r"|EMAIL|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)",
    Region.PROXY_VARIABLES: r"(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)",
}


def file_powers(where: str = "") -> list[Power]:
    """Return the powers of an `fs` provider that has all of a machine's files. `Place.permit` sets the gates."""
    powers = [Power("write", Region.PROTECTED, "asks")]
    for kind in PATHS:
        powers += [Power(kind, Region.WORKSPACE), Power(kind, Region.OUTSIDE, "asks")]
        powers.append(Power(kind, Region.PRIVATE, "asks", has_private=True))
    return [power._replace(where=where, through="fs") for power in powers]


def unconfined_powers(where: str = LOCAL) -> list[Power]:
    """Return the powers of a `subprocess` provider whose programs have a machine's files and network."""
    reach = [Power("read", has_private=True), Power("write", has_private=True), Power("network")]
    placed = [Power("command", where=where), *(each._replace(where=where * (where != LOCAL)) for each in reach)]
    return [power._replace(through="subprocess") for power in placed]


def host_of(url: str) -> str:
    """Return a URL's host and port, without any password. Unencrypted traffic to another machine keeps "http://"."""
    parts = urlsplit(url)
    is_exposed = parts.scheme in ("http", "ws") and parts.hostname not in _LOOPBACK
    return "http://" * is_exposed + parts.netloc.rpartition("@")[2].lower()


def escape_path(path: os.PathLike[str] | str) -> str:
    """Return a path as a target, in which a character such as `*` would otherwise be a wildcard."""
    return re.sub(_WILDCARD, r"\\\g<0>", os.fspath(path))


def in_folder(folder: os.PathLike[str] | str) -> str:
    """Return the `where` that limits a region of the workspace to a folder, which is relative to the workspace."""
    return _IN_FOLDER + os.fspath(folder)


def rank(gate: Gate) -> int:
    """Return a number that is higher for a looser gate."""
    return get_args(Gate).index(gate)


def covers(wide: Power, narrow: Power) -> bool:
    """Whether the target of `wide` includes all of the target of `narrow`. Both have the same kind."""
    if wide.target is Region.ANY:
        return True
    if wide.kind in PATHS:
        return _covers_path(wide, narrow)
    if wide.kind == "command" and not isinstance(narrow.target, Region):
        return _covers_command(wide, narrow)
    if wide.target == narrow.target:
        return wide.fingerprint == narrow.fingerprint
    if wide.kind == "variable":
        return _covers_variable(wide.target, narrow.target)
    if isinstance(narrow.target, Region):  # An allow rule, even "*", covers only plain command lines.
        return wide.target == "*" and wide.gate == "denied"
    if wide.kind == "network":
        host = narrow.target.removeprefix("http://")
        names = host, re.sub(r":\d+$", "", host)
        return wide.target is Region.PUBLIC or any(_covers_name(wide.target, name) for name in names)
    return wide.kind == "tool" and _covers_name(wide.target, narrow.target)


def overlaps(one: Power, other: Power) -> bool:
    """Whether the two targets may have something in common. Both have the same kind."""
    if "denied" in (one.gate, other.gate) and one.kind in (*PATHS, "command"):
        return True  # A deny rule matches loosely: through a link, from a folder above, or after `sudo`.
    if covers(one, other) or covers(other, one):
        return True
    if one.kind in PATHS:
        return _overlaps_path(one, other)
    if one.kind == "command":
        return all(map(_overlaps_name, _words(one.target), _words(other.target)))
    return one.kind in ("tool", "network") and _overlaps_name(one.target, other.target)


def allowed_targets(rule: Power, power: Power) -> list[str]:
    """Return targets for the part of `power` that an allow rule matches. That part may be less than the rule."""
    if not overlaps(rule, power) or _allows_nothing(rule):
        return []
    # On a whole machine, the rule opens all that it names, whichever region that is in.
    is_bounded = power.kind in PATHS and (power.confined or not isinstance(power.target, Region))
    folder = _folder_of(power) if is_bounded else None
    if folder and rule.target.startswith("../") and _is_inside(folder, rule.workspace):
        return []
    if folder is None or _is_inside(_fixed_folder(rule), folder) or re.search(r"\{[^}]*/", rule.target):
        return [rule.target]
    start = escape_path(folder)
    inner = (posixpath.join(start, *rest) for rest in _globs_below(_absolute(rule), folder))
    return [each for each in inner if power.has_private or not _has_private_name(each, start)]


class PowerIndex:
    """Finds the powers that cover a power. It compares only the powers whose targets have the right plain text."""

    def __init__(self, powers: Iterable[Power]) -> None:
        self._powers = defaultdict[tuple[str, ...], dict[str, list[Power]]](dict)  # By start, and then by ending.
        for power in powers:
            start = () if _may_match_anywhere(power) else _plain_start(power)
            self._powers[power.kind, *start].setdefault(_plain_ending(power), []).append(power)

    def covering(self, power: Power) -> Iterator[Power]:
        start = _plain_start(power)
        names = (*start, _trim(power.target)) if power.kind in PATHS else ()
        endings = ["", *dict.fromkeys(name[at:] for name in names for at in range(len(name)))]
        for length in range(len(start) + 1):
            if by_ending := self._powers.get((power.kind, *start[:length])):
                yield from (each for ending in endings for each in by_ending.get(ending, ()) if covers(each, power))


def _may_match_anywhere(power: Power) -> bool:
    if isinstance(power.target, Region):
        return True
    if power.kind == "command":  # A rule for the folder of a program says nothing about the program's name.
        return "/" in "".join(_words(power.target)[:1])
    return power.kind == "network" or (power.kind in PATHS and _is_denied_anywhere(power))


def _plain_start(power: Power) -> list[str]:
    """Return the folders, or the characters, of the target up to the first wildcard."""
    if power.kind in PATHS:
        return list(filter(None, (_folder_of(power) or "").split("/")))
    words = _words(power.target, is_denied=True) if power.kind == "command" else [power.target]
    return list(re.split(_WILDCARD, " ".join(words))[0])


def _plain_ending(power: Power) -> str:
    """Return the text with which a name on each path that the target matches must end."""
    if power.kind not in PATHS or isinstance(power.target, Region) or power.target.endswith("."):
        return ""
    is_pattern = _is_bare_name(power.target) or re.search(_WILDCARD, _trim(power.target))
    return re.split(r"[*?\]}\\/]", _trim(power.target))[-1] if is_pattern else ""


@lru_cache(1 << 16)
def _words(command: str, *, is_denied: bool = False) -> tuple[str, ...]:
    """Return the words of a rule. A deny rule applies to a program in any folder."""
    try:
        words = shlex.split(command)
    except ValueError:
        return (command,)
    words = words[:-1] if words[1:] and words[-1] == "*" else words
    return (*map(posixpath.basename, words[:1]), *words[1:]) if is_denied else tuple(words)


def _covers_command(wide: Power, narrow: Power) -> bool:
    outer, inner = (_words(each.target, is_denied=wide.gate == "denied") for each in (wide, narrow))
    # In an allow rule, a wildcard also matches a slash, and so a program of any name.
    has_any_name = narrow.gate != "denied" and re.search(_WILDCARD, "".join(inner[:1]))
    if wide.gate == "denied" and has_any_name and outer[:1] != ("*",):
        return False
    # In a deny rule, a flag may come anywhere, so it does not hold the place of another rule's word.
    has_free_flag = narrow.gate == "denied" and any(
        word.startswith("-") and word != glob for glob, word in zip(outer, inner, strict=False)
    )
    return len(outer) <= len(inner) and all(map(_covers_name, outer, inner)) and not has_free_flag


def _covers_variable(wide: str, narrow: str) -> bool:
    if narrow is Region.ANY or not without_credentials({narrow: ""}):
        return False
    names = _VARIABLE_NAMES.get(wide)
    return wide is Region.MOST_VARIABLES or bool(names and re.fullmatch(names, narrow))


def _covers_name(wide: str, narrow: str) -> bool:
    if not re.search(_WILDCARD, narrow):
        return fnmatchcase(narrow, wide)
    fixed = wide.strip("*")
    is_simple = not re.search(_WILDCARD, fixed)
    return wide == narrow or (is_simple and "[" not in narrow and fnmatchcase(narrow, wide))


def _overlaps_name(one: str, other: str) -> bool:
    if not (re.search(_WILDCARD, one) and re.search(_WILDCARD, other)):
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    first, second = (re.split(_WILDCARD, each)[0] for each in (one, other))
    return first.startswith(second) or second.startswith(first)


def _covers_path(wide: Power, narrow: Power) -> bool:
    has_private = wide.has_private or wide.gate == "denied" or wide.through == "sessions"  # Rules make no exception.
    if narrow.has_private and not has_private:
        return False
    if isinstance(wide.target, Region):
        return wide.target == narrow.target
    if _is_deny_rule(narrow) and not _is_deny_rule(wide):
        return False
    if wide.target == narrow.target or _allows_nothing(wide):
        return wide.target == narrow.target
    if (outer := _absolute(wide)) == "/":
        return has_private or not _has_private_name(_absolute(narrow), "/")
    if _is_deny_rule(narrow) and not narrow.target.startswith("/"):
        return _covers_deny_rule(wide.target, narrow.target)
    if (inner := _folder_of(narrow)) is None:
        return False
    if wide.target.startswith("../") and wide.gate != "denied":  # Such an allow rule never leads back in.
        relative = posixpath.relpath(inner, wide.workspace)
        return not _is_inside(wide.workspace, inner) and _matcher(_trim(wide.target))(relative)
    if _is_denied_anywhere(wide):  # It never matches the folders above the workspace.
        shared = posixpath.commonpath([inner, wide.workspace])
        return inner != shared and _matches(f"**/{_trim(wide.target)}", posixpath.relpath(inner, shared))
    is_hidden = not has_private and _has_private_name(_absolute(narrow), _fixed_folder(wide))
    return (_matches(outer, inner) and not is_hidden) or (outer == _absolute(narrow) and not _is_bare_name(wide.target))


def _covers_deny_rule(wide: str, narrow: str) -> bool:
    """Compare the rules as they are written, since such a rule also applies from other folders and other homes."""
    names = _trim(narrow).removeprefix("./").removeprefix("**/").split("/")
    plain = "/".join(takewhile(lambda name: not re.search(_WILDCARD, name), names))
    if ".." in names or not plain:
        return False
    if _is_bare_name(wide):
        return not narrow.startswith("~") and _matches(f"**/{_trim(wide)}", plain)
    start = _trim(wide).removeprefix("./")
    has_same_starts = not (_is_bare_name(narrow) or "**/" in narrow or re.match(f"[^/]*{_WILDCARD}", start))
    return has_same_starts and wide != "~" and _matches(start, plain)


def _overlaps_path(one: Power, other: Power) -> bool:
    if isinstance(one.target, Region) and isinstance(other.target, Region):
        return {one.target, other.target} == {Region.WORKSPACE, Region.PROTECTED}
    area, path = (one, other) if isinstance(one.target, Region) else (other, one)
    if area.target is Region.PRIVATE:
        return True
    if area.target is Region.OUTSIDE:
        folder, is_there = path.workspace, not _is_inside(_fixed_folder(path), path.workspace)
    else:
        folder = _folder_of(area) or area.workspace
        is_there = _is_inside(_fixed_folder(path), folder) or _is_inside(folder, _fixed_folder(path))
    if isinstance(area.target, Region):
        return is_there and not _has_private_name(_absolute(path), escape_path(path.workspace))
    return is_there and any(_fixed_folder(each) != _unescape(_absolute(each)) for each in (one, other))


def _folder_of(power: Power) -> str | None:
    """Return the folder or file of this machine that holds all of a power's files, if there is one."""
    if not isinstance(power.target, Region):
        return _fixed_folder(power)
    if power.target not in (Region.WORKSPACE, Region.PROTECTED):
        return None
    if power.where.startswith(_IN_FOLDER):
        return posixpath.join(power.workspace, power.where.removeprefix(_IN_FOLDER))
    return power.workspace if power.confined or not power.where else None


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
        return posixpath.normpath(_trim(os.path.expanduser(power.target)) or "/")
    path = _trim(power.target)
    inner = f"**/{path}" if _is_bare_name(power.target) else path
    return posixpath.normpath(posixpath.join(escape_path(power.workspace), inner))


def _is_deny_rule(power: Power) -> bool:
    return power.gate == "denied" and power.through == "sessions"


def _allows_nothing(power: Power) -> bool:
    """An allow rule for the workspace itself, such as `./**`, matches no file."""
    return power.kind in PATHS and power.gate != "denied" and _trim(power.target) == "."


def _is_denied_anywhere(power: Power) -> bool:
    return power.gate == "denied" and not isinstance(power.target, Region) and _is_bare_name(power.target)


def _is_bare_name(target: str) -> bool:
    return "/" not in target.rstrip("/") and not target.startswith("~")


def _trim(glob: str) -> str:
    return glob.removesuffix("/**").rstrip("/")


def _fixed_folder(power: Power) -> str:
    """Return the path of the target up to the first name that has a wildcard."""
    plain = re.match(r"(?:/(?:[^/*?\[{\\]|\\.)*(?![^/]))*", _absolute(power), re.DOTALL)
    return _unescape(plain[0] if plain else "") or "/"


def _unescape(glob: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", glob)


def _has_private_name(path: str, folder: str) -> bool:
    inner = path.removeprefix(folder.rstrip("/")) if _is_inside(path, folder) else path
    return is_private(inner) or is_private(f"{inner}/")


def _is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _matches(glob: str, path: str) -> bool:
    """Whether the glob matches the path, or a folder that contains the path."""
    if not re.search(_WILDCARD, glob):
        return _is_inside(path, glob)
    return _matcher(glob)(path)


@lru_cache(4096)
def _matcher(glob: str) -> Callable[[str], bool]:
    return glob_matcher(glob, f"{glob}/**")
