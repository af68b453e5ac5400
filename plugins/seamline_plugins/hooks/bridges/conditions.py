"""Claude Code's `if`: a rule such as `Bash(git *)` or `Edit(*.ts)`.

As with approval rules, a hook runs where its rule may hold, and can approve only where it surely does.
"""

import posixpath
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from urllib.parse import urlsplit

from seamline._util import Json
from seamline.command_lines import plain_commands, read_line
from seamline.fs import glob_matcher


def holds(rule: str, tool: str, input: Json, workspace: str, *, surely: bool = False) -> bool:
    name, _, pattern = rule.strip().removesuffix(")").partition("(")
    if not (fnmatchcase(tool, name) or tool.startswith(f"{name}__") or (name, tool) == ("Edit", "Write")):
        return False
    if pattern in ("", "*"):
        return True
    if isinstance(command := input.get("command"), str):
        if surely:
            return tool == "Bash" and _runs_only(command, pattern)
        return _may_run(command, pattern)
    if isinstance(path := input.get("file_path"), str):
        return _is_among(path, pattern, workspace, surely)
    if isinstance(url := input.get("url"), str) and pattern.startswith("domain:"):
        with suppress(ValueError):
            host = (urlsplit(url.strip()).hostname or "").rstrip(".")
            return fnmatchcase(host, pattern.removeprefix("domain:").lower())
    return not surely


def _may_run(line: str, pattern: str) -> bool:
    """A word that the shell replaces, such as a variable or a glob, could be anything."""
    reading = read_line(line)
    if reading.doubt or _fits(line, pattern):
        return True
    for program, *arguments in reading.runs:
        known = [word.text for word in takewhile(lambda word: not word.pattern, arguments)]
        for name in (program.text, posixpath.basename(program.text)):
            could_go_on = len(known) < len(arguments) and pattern.startswith(" ".join([name, *known, ""]))
            if program.pattern or could_go_on or _fits(" ".join([name, *(word.text for word in arguments)]), pattern):
                return True
    return False


def _runs_only(line: str, pattern: str) -> bool:
    commands = plain_commands(line)
    return bool(commands) and all(_fits(" ".join(command), pattern) for command in commands or ())


def _fits(command: str, pattern: str) -> bool:
    glob = re.sub(r":\*$", " *", pattern).replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(command, glob) or f"{command} *" == glob


def _is_among(path: str, pattern: str, workspace: str, surely: bool) -> bool:
    """Two slashes start at the root. A name alone fits at any depth. Where a world's home is, is not known here."""
    is_floating = pattern.startswith("~/") or "/" not in pattern.rstrip("/")
    if pattern.startswith("//"):
        glob = pattern[2:]
    elif surely and (pattern.startswith("~/") or not path.startswith(f"{workspace}/")):
        return False
    elif is_floating:
        glob = f"**/{pattern.removeprefix('~/')}"
    else:
        glob, path = posixpath.normpath(pattern).lstrip("/"), posixpath.relpath(path, workspace)
    return glob_matcher(glob.rstrip("/"), f"{glob.rstrip('/')}/**")(path.lstrip("/"))
