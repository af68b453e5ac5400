"""Allow and deny rules."""

import os
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field

from seamline import PluginConfig
from seamline.sessions import DeniedPaths, Permit


def _one_command(rule: str) -> str:
    from seamline.command_lines import plain_commands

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

    @property
    def has_paths(self) -> bool:
        return bool(self.read or self.write)

    def from_this_home(self) -> "Rules":
        """With `~` spelt out, for a process that has another."""
        paths = {"read": self.read, "write": self.write}
        spelt = {action: list(map(os.path.expanduser, rules)) for action, rules in paths.items() if rules}
        return self.model_copy(update=spelt)

    def allows(self, permit: Permit) -> bool:
        if not (rules := getattr(self, permit.action)):
            return False
        from seamline_plugins.user.approvals import commands, paths  # Most runs have no rules, and need not load these.

        if permit.action == "command":
            return commands.is_allowed(permit, rules)
        if permit.action == "tool":
            return any(fnmatchcase(permit.target, rule) for rule in rules)
        return any(paths.allows_path(rule, permit) for rule in rules)

    def denying(self, permit: Permit) -> str | None:
        """The first rule that denies it."""
        if not getattr(self, permit.action):
            return None
        from seamline_plugins.user.approvals import commands

        if permit.action == "command":
            return commands.denying(permit, self.command)
        if permit.action == "tool":
            return next((rule for rule in self.tool if fnmatchcase(permit.target, rule)), None)
        rules = self.paths(permit.workspace or "/", is_local=not permit.world)
        return rules.rule(permit.action, permit.target) or rules.rule(permit.action, permit.requested or permit.target)

    def paths(self, workspace: str, *, is_local: bool = True) -> DeniedPaths:
        """These rules, taken as deny rules."""
        from seamline_plugins.user.approvals.paths import denied_path

        reads = (denied_path("read", rule, workspace, is_local) for rule in self.read)
        writes = (denied_path("write", rule, workspace, is_local) for rule in self.write)
        return DeniedPaths([*reads, *writes])
