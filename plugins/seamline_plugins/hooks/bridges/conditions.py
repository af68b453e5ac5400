"""Evaluates Claude Code's `if`: a rule such as `Bash(git *)` or `Edit(*.ts)`.

As with approval rules, a hook runs if its rule might match. The hook can approve only if the rule certainly matches.
"""

import posixpath
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from urllib.parse import urlsplit

from seamline._util import Json
from seamline._util.shell_lines import read_line
from seamline.command_lines import plain_commands
from seamline.fs import glob_matcher


def condition_matches(rule: str, tool: str, input: Json, workspace: str, *, strict: bool = False) -> bool:
    """Return whether the rule might match the call. With `strict`, return whether it certainly matches."""
    name, _, pattern = rule.strip().removesuffix(")").partition("(")
    if not (fnmatchcase(tool, name) or tool.startswith(f"{name}__") or (name, tool) == ("Edit", "Write")):
        return False
    if pattern in ("", "*"):
        return True
    if isinstance(command := input.get("command"), str):
        if strict:
            return tool == "Bash" and _runs_only(command, pattern)
        return _might_run(command, pattern)
    if isinstance(path := input.get("file_path"), str):
        return _path_matches(path, pattern, workspace, strict)
    if isinstance(url := input.get("url"), str) and pattern.startswith("domain:"):
        with suppress(ValueError):
            host = (urlsplit(url.strip()).hostname or "").rstrip(".")
            return fnmatchcase(host, pattern.removeprefix("domain:").lower())
    return not strict


def _might_run(line: str, pattern: str) -> bool:
    """Return whether `line` might run a matching command. A variable or a glob could expand to anything."""
    parsed = read_line(line)
    if parsed.doubt or _command_matches(line, pattern):
        return True
    for program, *arguments in parsed.runs:
        known = [word.text for word in takewhile(lambda word: not word.pattern, arguments)]
        for name in (program.text, posixpath.basename(program.text)):
            could_match = len(known) < len(arguments) and pattern.startswith(" ".join([name, *known, ""]))
            command = " ".join([name, *(word.text for word in arguments)])
            if program.pattern or could_match or _command_matches(command, pattern):
                return True
    return False


def _runs_only(line: str, pattern: str) -> bool:
    commands = plain_commands(line)
    return bool(commands) and all(_command_matches(" ".join(command), pattern) for command in commands or ())


def _command_matches(command: str, pattern: str) -> bool:
    glob = re.sub(r":\*$", " *", pattern).replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(command, glob) or f"{command} *" == glob


def _path_matches(path: str, pattern: str, workspace: str, strict: bool) -> bool:
    """Match a path. `//` is the root. A bare name matches at any depth. So does `~/`, since the home is unknown."""
    at_any_depth = pattern.startswith("~/") or "/" not in pattern.rstrip("/")
    if pattern.startswith("//"):
        glob = pattern[2:]
    elif strict and (pattern.startswith("~/") or not path.startswith(f"{workspace}/")):
        return False
    elif at_any_depth:
        glob = f"**/{pattern.removeprefix('~/')}"
    else:
        glob, path = posixpath.normpath(pattern).lstrip("/"), posixpath.relpath(path, workspace)
    return glob_matcher(glob.rstrip("/"), f"{glob.rstrip('/')}/**")(path.lstrip("/"))
