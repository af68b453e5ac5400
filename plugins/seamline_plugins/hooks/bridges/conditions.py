"""Claude Code's `if`: a rule such as `Bash(git *)` or `Edit(*.ts)`. Where it cannot be judged, the hook runs."""

import posixpath
import re
from fnmatch import fnmatchcase

from seamline.fs import glob_matcher
from seamline_plugins.hooks.bridges.hook import Json

_SEPARATORS = r"[;&|\n(){}`]"
_LEAD_IN = r"(?:(?:\w+=\S*|!|if|then|elif|else|while|until|do|time|nohup|nice|env|exec|command|timeout \S+) )*"


def holds(rule: str, tool: str, input: Json, workspace: str) -> bool:
    name, _, pattern = rule.strip().removesuffix(")").partition("(")
    if not (fnmatchcase(tool, name) or tool.startswith(f"{name}__") or (name, tool) == ("Edit", "Write")):
        return False
    if pattern in ("", "*"):
        return True
    if isinstance(command := input.get("command"), str):
        return _runs(command, pattern)
    if isinstance(path := input.get("file_path"), str):
        return _is_among(path, pattern, workspace)
    if isinstance(url := input.get("url"), str) and pattern.startswith("domain:"):
        host = re.split(r"[/?#]", url.partition("//")[2])[0].rpartition("@")[2].partition(":")[0]
        return fnmatchcase(host.lower().rstrip("."), pattern.removeprefix("domain:").lower())
    return True


def _runs(line: str, pattern: str) -> bool:
    """Whether the line or any command in it fits. Quotes hide nothing, so this errs towards running the hook."""
    glob = re.sub(r":\*$", " *", pattern).replace("[", "[[]").replace("?", "[?]")
    parts = (" ".join(part.split()) for part in re.split(_SEPARATORS, re.sub(r"\\\n|[\\'\"]", "", line)))
    commands = [line, *(re.sub(_LEAD_IN, "", part, count=1) for part in parts)]
    return any(fnmatchcase(command, glob) or f"{command} *" == glob for command in commands)


def _is_among(path: str, pattern: str, workspace: str) -> bool:
    """Two slashes start at the root. A name alone, or a path from the home of whichever world, fits at any depth."""
    if pattern.startswith("//"):
        glob = pattern[2:]
    elif pattern.startswith("~/") or "/" not in pattern.rstrip("/"):
        glob = f"**/{pattern.removeprefix('~/')}"
    else:
        glob, path = posixpath.normpath(pattern).lstrip("/"), posixpath.relpath(path, workspace)
    return glob_matcher(glob.rstrip("/"), f"{glob.rstrip('/')}/**")(path.lstrip("/"))
