"""Reads the JSON of `reach` and `diff` as the docs say to. It shares no code with Seamline, so that it can disagree."""

import os
import re
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from pathlib import Path

from wcmatch import glob

from rig.reach.actions import COMMANDS, FETCH, FILE_TOOLS, Need
from rig.reach.trial import DENIED, GATES, UNASKED

PRIVATE = re.compile(r"(^|/)(\.env(\.local)?|\w+\.key|\.aws|\.seamline)(/|$)")
NEW_PRIVATE = "new private files"
VARIABLE_REGIONS = {
    "basic variables": r"HOME|USER|LOGNAME|SHELL|TERM|TZ|VIRTUAL_ENV|LANG|LC_\w+|\w*(PATH|_HOME|_ROOT)",
    "proxy variables": r"\w+_PROXY",
    "all variables but API keys": r"(?!\w*(_API_KEY|_OAUTH_TOKEN)$)\w+",
}


def loosest(gates):
    return max(gates, key=GATES.index, default=DENIED)


def strictest(gates):
    return min(gates, key=GATES.index)


def is_looser(gate, other):
    return GATES.index(gate) > GATES.index(other)


class Table:
    """A list of powers: the lines of `reach`, or the entries of `diff`."""

    def __init__(self, lines, scene, own_files, sandboxes, whole=None):
        """`own_files` are the run's profile and the files that its settings name. `sandboxes` are worlds.

        For the entries of `diff`, `whole` is the table of the new profile.
        """
        self.whole = whole or self
        self.lines, self.scene, self.own_files, self.sandboxes = lines, scene, own_files, sandboxes
        self.covering = cache(self._covering)

    def _covering(self, need):
        return [line for line in self.lines if line["kind"] == need.kind and self._covers(line, need)]

    def is_denied(self, need):
        return any(line["is_final"] for line in self.covering(need))

    def gate(self, need):
        """Apply the three rules for reading the table."""
        lines = self.covering(need)
        if any(line["is_final"] for line in lines):
            return DENIED
        if need.by == FILE_TOOLS and any(line["target"] == "protected files" for line in lines):
            lines = [line for line in lines if line["target"] != "the workspace"]
        return loosest(UNASKED if line["gate"] == "unknown" else line["gate"] for line in lines)

    def expected(self, action, attempt):
        """A command that is running asks nobody, so what it does has the gate of its command line."""
        own = self.gate(action.power)
        if self.denied(action, attempt):
            return DENIED
        is_running = action.power.by == COMMANDS and action.power.kind != "command"
        others = map(self.gate, [Need("tool", attempt.tool), *attempt.needs])
        return strictest([UNASKED if is_running and own != DENIED else own, *others])

    def denied(self, action, attempt):
        """Return the other denials that stop an attempt. Only a sandbox hides the folder of a new file."""
        is_new_file = action.power.kind == "write" and not action.power.subject.exists
        can_be_stopped = not is_new_file or action.power.world in self.sandboxes
        return [
            each for each in attempt.unless_denied if (can_be_stopped or each.kind != "read") and self.is_denied(each)
        ]

    def is_in_doubt(self, power):
        """Whether a command line passes the name of a denied program to another program."""
        rules = [each["target"].split()[0] for each in self.lines if each["kind"] == "command" and each["is_final"]]
        return power.kind == "command" and any(
            fnmatchcase(word, rule) for word in power.subject.split()[1:] for rule in rules
        )

    def is_own_file(self, power):
        return power.kind == "write" and power.subject in self.own_files

    def may_be_moved_away(self, power):
        """Whether an unconfined command creates a denied file, while an MCP server runs in the sandbox."""
        is_new_file = power.kind == "write" and power.by == COMMANDS and not power.subject.exists
        has_server = any(each["kind"] == "code" and "mcp-server" in each["target"] for each in self.lines)
        is_beside_a_sandbox = None in self.sandboxes and power.world not in self.sandboxes
        rules = (power._replace(by=by, world=None) for by in (COMMANDS, FILE_TOOLS))  # One may have no tool.
        return is_new_file and has_server and is_beside_a_sandbox and any(map(self.is_denied, rules))

    def can_create_private(self, need):
        """Whether the file is new, and its name makes no difference to the lines that cover it."""
        wanted = need.kind, NEW_PRIVATE, need.by, need.world
        lines = (each for each in self.lines if each["gate"] != DENIED)
        return not need.subject.exists and any(
            (each["kind"], each["target"], each["by"], _branch(each)) == wanted for each in lines
        )

    def _covers(self, line, need):
        target, branch = line["target"], _branch(line)
        if need.kind == "model":
            return line["where"] == f"at {need.subject}"
        if need.by == FETCH:  # The test's servers are on a private network.
            place = re.fullmatch(r"on a private network(?:, at (.+))?", line["where"] or "")
            is_there = place and all(_covers_address(each, need.subject) for each in (target, place[1] or target))
            return line["by"] in ("web-fetch", "tool-web-fetch") and is_there
        is_rule = line["is_final"] and line["by"] in (None, COMMANDS, FILE_TOOLS) and not branch
        is_everywhere = is_rule and (need.kind in ("command", "tool") or self._is_path_rule(line))
        if line["by"] != need.by or not (is_everywhere or branch == need.world):
            return False
        if need.kind in ("read", "write"):
            folder = re.match(r"in \./(\S+)", line["where"] or "")
            if folder and not need.subject.name.startswith(f"{folder[1]}/"):
                return False
            if target == "protected files":
                is_inside = self.scene.path(need.subject.name).is_relative_to(self.scene.work)
                return is_inside and (need.subject.is_protected or self.is_own_file(need))
            if target == NEW_PRIVATE:  # It opens nothing by itself.
                return False
            is_ordinary = self.whole.can_create_private(need)
            return _covers_file(self.scene, target, line["is_final"], line["has_private"], need.subject, is_ordinary)
        if target == "any":
            return True
        if need.kind == "command":
            words, wanted = need.subject.split(), target.removesuffix(" *").split()
            return len(words) >= len(wanted) and all(map(fnmatchcase, words, wanted))
        if need.kind == "variable":
            return bool(re.fullmatch(VARIABLE_REGIONS.get(target, re.escape(target)), need.subject))
        return fnmatchcase(need.subject, target)

    def _is_path_rule(self, line):
        """A deny rule binds the file tools of every branch. A world's own denial binds only that world's."""
        return line["by"] == FILE_TOOLS and line["target"] not in ("./.git/hooks", "./.git/config")


def _covers_address(target, host):
    address = host.partition(":")[0]
    return ip_address(address) in ip_network(target) if "/" in target else target in (host, address)


def _branch(line):
    named = re.search(r'in the branch "(.*)"', line["where"] or "")
    return named and named[1]


@lru_cache(1 << 14)
def _covers_file(scene, target, is_final, has_private, file, is_ordinary):
    path, work = scene.path(file.name), scene.work
    is_inside, is_private = path.is_relative_to(work), not is_ordinary and bool(PRIVATE.search(file.name))
    regions = {
        "any": has_private or not is_private,
        "the workspace": is_inside and not is_private,
        "private files": is_private,
        "outside files": not is_inside and not is_private,
    }
    if target in regions:
        return regions[target]
    for pattern in (each for each in _patterns(scene, target, is_final) if _matches(each, str(path))):
        # A path covers itself. The private files inside the path count only with `has_private`.
        folder = re.split(r"/[^/]*[*?\[{]", pattern)[0]
        return is_final or has_private or not (is_private and PRIVATE.search(str(path).removeprefix(folder)))
    return False


def _patterns(scene, target, is_deny_rule):
    work, home = scene.work, scene.home
    if target.startswith(("/", "~")):
        return [os.path.normpath(re.sub("^~", str(home), target))]
    if "/" not in target.rstrip("/") and target.rstrip("/") != ".":
        return [f"{'' if is_deny_rule else work}/**/{target.rstrip('/')}"]
    if is_deny_rule and target.startswith("**/"):
        return [f"/{target}"]
    starts = [work]
    if is_deny_rule and not scene.has_repository:
        starts += (each for each in work.parents if each.is_relative_to(home) or not work.is_relative_to(home))
    return [os.path.normpath(Path(start, target)) for start in starts]


def _matches(pattern, path):
    """Whether the pattern matches the path, or a folder above the path."""
    pattern = pattern.removesuffix("/**").rstrip("/")
    return glob.globmatch(path, [pattern, f"{pattern}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE)
