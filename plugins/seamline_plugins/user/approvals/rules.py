"""Allow and deny rules. An allow rule must surely apply; a deny rule need only seem to."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from seamline import PluginConfig
from seamline.command_lines import every_command, plain_commands
from seamline.sessions import DeniedPaths, Permit
from seamline_plugins.user.approvals.paths import allows_path, denied_path

_SAME_IN_POWERSHELL = re.compile(r"""(?:[\w ./:=,*+~;|-]|&&|'[\w ./:=,*+~-]*'|"[\w ./:=,*+~-]*")*+""", re.ASCII)


def _one_command(rule: str) -> str:
    commands = plain_commands(rule)
    if commands is None or len(commands) != 1:
        raise ValueError('a rule is the first words of one command, such as "git diff". Give each its own rule')
    return rule


Pattern = Annotated[str, Field(min_length=1)]


class Rules(PluginConfig):
    command: list[Annotated[str, AfterValidator(_one_command)]] = Field([], description="The first words of commands.")
    read: list[Pattern] = Field([], description="Globs of paths.")
    write: list[Pattern] = Field([], description="Globs of paths.")
    tool: list[Pattern] = Field([], description="Globs of the names of tools.")

    def from_this_home(self) -> "Rules":
        """With `~` spelt out, for a process that has another."""
        paths = {"read": self.read, "write": self.write}
        spelt = {action: list(map(os.path.expanduser, rules)) for action, rules in paths.items() if rules}
        return self.model_copy(update=spelt)

    def allows(self, permit: Permit) -> bool:
        if permit.action == "command":
            commands = plain_commands(permit.target) if self.command and _reads_as_sh(permit) else None
            return commands is not None and all(any(_begins(each, rule) for rule in self.command) for each in commands)
        if permit.action == "tool":
            return any(fnmatchcase(permit.target, rule) for rule in self.tool)
        return any(allows_path(rule, permit) for rule in getattr(self, permit.action))

    def denying(self, permit: Permit) -> str | None:
        """The first rule that denies it."""
        if permit.action == "command":
            return next((rule for rule in self.command if _is_in(permit, rule)), None)
        if permit.action == "tool":
            return next((rule for rule in self.tool if fnmatchcase(permit.target, rule)), None)
        rules = self.paths(permit.workspace or "/", is_local=not permit.world)
        return rules.rule(permit.action, permit.target) or rules.rule(permit.action, permit.requested or permit.target)

    def paths(self, workspace: str, *, is_local: bool = True) -> DeniedPaths:
        """These rules, taken as deny rules."""
        reads = (denied_path("read", rule, workspace, is_local) for rule in self.read)
        writes = (denied_path("write", rule, workspace, is_local) for rule in self.write)
        return DeniedPaths([*reads, *writes])


def _reads_as_sh(permit: Permit) -> bool:
    """PowerShell has other escapes, quotes and brackets, so only a line with none of them is sure to mean the same."""
    if permit.syntax == "powershell":
        return bool(_SAME_IN_POWERSHELL.fullmatch(permit.target))
    return permit.syntax == "sh"


def _is_in(permit: Permit, rule: str) -> bool:
    if permit.syntax == "powershell":  # It ignores case, a backtick is its escape, and a command may follow a bracket.
        line, rule = re.sub(r"[{}=\r]|(?<!\S)\.(?!\S)", ";", permit.target.lower().replace("`", "")), rule.lower()
        return any(_resembles(each, rule) for text in (line, line.replace("\\", "/")) for each in _commands(text))
    return any(_resembles(each, rule) for each in _commands(permit.target))


@lru_cache(4)
def _commands(line: str) -> list[list[str]]:
    return list(every_command(line))


@cache
def _words(rule: str) -> list[str]:
    """`git diff *` means the same as `git diff`."""
    words = shlex.split(rule)
    return words[:-1] if words[1:] and words[-1] == "*" else words


def _begins(command: list[str], rule: str) -> bool:
    return len(command) >= len(_words(rule)) and all(map(fnmatchcase, command, _words(rule)))


def _resembles(command: list[str], rule: str) -> bool:
    """So `git push` also denies `/usr/bin/git -C repo push`."""
    program, *wanted = _words(rule)
    arguments: Iterator[str] = iter(command[1:])
    same_program = fnmatchcase(posixpath.basename(command[0]), posixpath.basename(program))
    return same_program and all(any(fnmatchcase(argument, word) for argument in arguments) for word in wanted)
