"""Puts powers into sentences for people."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from seamline._util.globs import unescape_path
from seamline._util.powers import COMMANDS, PATHS, Power, Region
from seamline.text import one_line

_VERBS = {"command": "run", "read": "read", "write": "write", "network": "reach", "variable": "see", "tool": "use"}
_ANY = {"command": "any command", "read": "any file", "write": "any file", "network": "any host"}
_MAX_TARGET = 2000


class Sentence(NamedTuple):
    """The parts of a sentence such as "commands can read ~/.aws on build-server", so that sentences can be joined."""

    subject: str
    verb: str
    object: str
    place: str


def target_of(power: Power) -> str:
    """Return the target as people write it. A path starts at the workspace or the home, if it can."""
    target = str(power.target)
    if power.kind in PATHS and power.through != "sessions" and target.startswith("/"):
        target = unescape_path(target)
        for folder, short in ((power.workspace, "."), (os.path.realpath(os.path.expanduser("~")), "~")):
            if folder != "/" and f"{target}/".startswith(f"{folder}/"):
                return short + (target.removeprefix(folder) or "/" * (short == "."))
    return target


def place_of(power: Power) -> str:
    return " ".join(filter(None, [power.where, power.world and f'in the branch "{power.world}"']))


def sentence(power: Power) -> Sentence:
    name = one_line(target_of(power), _MAX_TARGET)
    if power.target is Region.ANY:
        name = _ANY.get(power.kind, f"any {power.kind}")
    elif power.kind == "command":
        name = f"`{name}`"
    elif power.has_private and power.through == "fs" and power.target is not Region.PRIVATE:
        name += " (with private files)" if os.path.isdir(os.path.expanduser(target_of(power))) else ""
    if power.kind == "model":
        return Sentence("data", "go to", f"the model route {name}" if power.through else name, place_of(power))
    if power.kind == "tool" and name.startswith("subagent__") and not power.is_final:
        return Sentence("the model", "hand a task to", name.removeprefix("subagent__"), "")
    if power.kind == "code":
        return Sentence("Seamline", "run", name, place_of(power))
    if power.kind == "tool" or (power.by == COMMANDS and power.kind == "command"):
        return Sentence("the model", "use the tool" if power.kind == "tool" else "run", name, place_of(power))
    is_group = " " in power.by or power.by == COMMANDS  # A row's id is one word.
    subject = power.by if is_group else f"the route {power.by}" if power.through == "llm" else f'"{power.by}"'
    return Sentence(subject, _VERBS[power.kind], name, place_of(power))


def describe(power: Power) -> str:
    subject, verb, name, place = sentence(power)
    return f"{subject} can {verb} {name} {place}".rstrip()


def join(words: Sequence[str], limit: int | None = None) -> str:
    """Return "a, b and c". Past `limit`, the other words are counted."""
    unique = list(dict.fromkeys(words))
    if limit and len(unique) > limit + 1:
        unique[limit:] = [f"{len(unique) - limit} more"]
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))
