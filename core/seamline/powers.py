"""Powers, which rows declare for `seamline reach`, and the comparison of their targets.

A comparison errs towards saying that the agent can do more: `covers` is true only if that is certain, and `overlaps`
is false only if that is certain.
"""

import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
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


def rank(gate: Gate) -> int:
    """Return a number that is higher for a looser gate."""
    return get_args(Gate).index(gate)


def covers(wide: Power, narrow: Power) -> bool:
    """Whether the target of `wide` includes all of the target of `narrow`. Both have the same kind."""
    is_rule = wide.gate == "denied" or wide.through == "sessions"
    if wide.target is Region.ANY:
        return True
    if wide.kind in PATHS:
        return _covers_path(wide, narrow, has_private=wide.has_private or is_rule)
    if wide.target == narrow.target:
        return wide.fingerprint == narrow.fingerprint
    if wide.target is Region.MOST_VARIABLES:
        return bool(without_credentials({narrow.target: ""})) and narrow.target is not Region.ANY
    if isinstance(narrow.target, Region):  # An allow rule, even "*", covers only plain command lines.
        return wide.target == "*" and wide.gate == "denied"
    if wide.kind == "command":
        outer, inner = _words(wide.target), _words(narrow.target)
        return len(outer) <= len(inner) and all(map(_covers_name, outer, inner))
    if wide.kind == "network":
        host = narrow.target.removeprefix("http://")
        names = host, re.sub(r":\d+$", "", host)
        return wide.target is Region.PUBLIC or any(_covers_name(wide.target, name) for name in names)
    return wide.kind == "tool" and _covers_name(wide.target, narrow.target)


def overlaps(one: Power, other: Power) -> bool:
    """Whether the two targets may have something in common. Both have the same kind."""
    if covers(one, other) or covers(other, one):
        return True
    if one.kind in PATHS:
        return _overlaps_path(one, other)
    if one.kind == "command":
        return all(map(_overlaps_name, _words(one.target), _words(other.target)))
    return one.kind in ("tool", "network") and _overlaps_name(one.target, other.target)


class PowerIndex:
    """Finds the powers that cover a power, without comparing it with every plain name or path."""

    def __init__(self, powers: Iterable[Power]) -> None:
        self._by_start = defaultdict[tuple[str, ...], list[Power]](list)
        for power in powers:
            self._by_start[_literal_start(power)].append(power)

    def covering(self, power: Power) -> Iterator[Power]:
        start = _literal_start(power)
        for length in range(1, len(start) + 1):
            yield from (each for each in self._by_start.get(start[:length], ()) if covers(each, power))


def _literal_start(power: Power) -> tuple[str, ...]:
    """Return the kind, and the folders or words of the target up to the first wildcard."""
    if isinstance(power.target, Region) or power.kind == "network":
        return (power.kind,)
    if power.kind in PATHS:
        is_anywhere = power.gate == "denied" and _is_bare_name(power.target)
        return power.kind, *filter(None, [] if is_anywhere else _fixed_folder(_absolute(power)).split("/"))
    words = _words(power.target) if power.kind == "command" else [power.target]
    return power.kind, *words[: next((at for at, word in enumerate(words) if re.search(_WILDCARD, word)), None)]


@lru_cache(4096)
def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError:
        return [command]
    return words[:-1] if words[1:] and words[-1] == "*" else words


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


def _covers_path(wide: Power, narrow: Power, has_private: bool) -> bool:
    if narrow.has_private and not has_private:
        return False
    if wide.target == narrow.target or isinstance(wide.target, Region):
        return wide.target == narrow.target
    outer = _absolute(wide)
    if isinstance(narrow.target, Region):
        is_in_workspace = narrow.target in (Region.WORKSPACE, Region.PROTECTED) and not narrow.where
        return outer == "/" or (is_in_workspace and _is_inside(escape_path(narrow.workspace), outer))
    inner = _fixed_folder(_absolute(narrow))
    if wide.gate == "denied" and _is_bare_name(wide.target):  # It never matches the folders above the workspace.
        shared = posixpath.commonpath([inner, wide.workspace])
        return _matches(f"**/{_trim(wide.target)}", posixpath.relpath(inner, shared)) and inner != shared
    is_hidden = not has_private and _has_private_name(_absolute(narrow), _fixed_folder(outer))
    return outer == _absolute(narrow) or (_matches(outer, inner) and not is_hidden)


def _overlaps_path(one: Power, other: Power) -> bool:
    region, path = (one, other) if isinstance(one.target, Region) else (other, one)
    if isinstance(path.target, Region):
        return False
    if region.target is Region.PRIVATE or any(each.gate == "denied" for each in (one, other)):
        return True
    folder, workspace = _fixed_folder(_absolute(path)), path.workspace
    if isinstance(region.target, Region):
        is_inside = _is_inside(folder, workspace)
        is_there = not is_inside if region.target is Region.OUTSIDE else is_inside or _is_inside(workspace, folder)
        return is_there and not _has_private_name(_absolute(path), workspace)
    second = _fixed_folder(_absolute(region))
    has_wildcard = any(re.search(_WILDCARD, _absolute(each)) for each in (one, other))
    return has_wildcard and (_is_inside(folder, second) or _is_inside(second, folder))


def _absolute(power: Power) -> str:
    """Return the target as an absolute glob. As in a rule, a name with no slash matches at any depth."""
    path = _trim(os.path.expanduser(power.target))
    if power.target.startswith(("/", "~")):
        return path or "/"
    inner = f"**/{path}" if _is_bare_name(power.target) else path
    return posixpath.normpath(posixpath.join(escape_path(power.workspace), inner))


def _is_bare_name(target: str) -> bool:
    return "/" not in target.rstrip("/") and not target.startswith("~")


def _trim(glob: str) -> str:
    return glob.removesuffix("/**").rstrip("/")


def _fixed_folder(glob: str) -> str:
    """Return the path up to the first part that has a wildcard."""
    return re.split(rf"/[^/]*{_WILDCARD}", glob, maxsplit=1)[0] or "/"


def _has_private_name(path: str, folder: str) -> bool:
    inner = path.removeprefix(folder.rstrip("/")) if _is_inside(path, folder) else path
    return is_private(inner) or is_private(f"{inner}/")


def _is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _matches(glob: str, path: str) -> bool:
    """Whether the glob matches the path, or a folder that contains the path."""
    if not re.search(_WILDCARD, glob):
        return _is_inside(path, glob)
    return glob_matcher(glob, f"{glob}/**")(path)
