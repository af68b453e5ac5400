import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from seamline.text import one_line

GUARDS = ("PreToolUse", "PermissionRequest")
TOOL_EVENTS = (*GUARDS, "PostToolUse", "PostToolUseFailure")


class Hook(NamedTuple):
    event: str
    matcher: re.Pattern[str]
    command: str
    args: tuple[str, ...] | None  # With these, `command` is a program and not a command line.
    timeout: float
    condition: str | None  # Claude Code's `if`.
    in_background: bool

    def __str__(self) -> str:
        return f"the {self.event} hook `{one_line(' '.join([self.command, *(self.args or ())]), 80)}`"

    @property
    def is_guard(self) -> bool:
        return self.event in GUARDS and not self.in_background

    def command_line(self, env: Mapping[str, str]) -> str:
        if self.args is None:
            return self.command
        words = (re.sub(r"\$\{(\w+)}", lambda it: env.get(it[1], it[0]), word) for word in (self.command, *self.args))
        return shlex.join(words)
