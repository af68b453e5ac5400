"""Our tools as hooks know them: under another agent's names, and with its fields."""

import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from seamline import Grants, PluginConfig
from seamline._util import Json
from seamline.llm import ToolResult
from seamline.sessions import Session
from seamline.text import one_line

GUARDS = ("PreToolUse", "PermissionRequest")
TOOL_EVENTS = (*GUARDS, "PostToolUse", "PostToolUseFailure")
Response = Callable[[Json, ToolResult], object]  # Makes `tool_response`, given the input that hooks are shown.
EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostCompact",
    "Stop",
    "SessionEnd",
)


class Config(PluginConfig):
    file: Annotated[Path, Grants(())] = Field(
        description="The file that has the hooks. It is read on this machine, when the profile is."
    )
    skip: Annotated[list[str], Grants()] = Field([], description="Events, and types of hook, to go without.")
    non_blocking: Annotated[list[Annotated[int, Field(ge=1, le=125)]], Grants()] = Field(
        [], description="Exit statuses with which a guard only warns, and is not taken to be broken."
    )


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


class View(NamedTuple):
    name: str
    needs: tuple[str, ...] = ()  # Parameters by which the tool is told from a stranger whose name ends the same.
    forth: Callable[[Json, str], Json] = lambda input, workspace: input  # The `path` in what it gets is absolute.
    back: Callable[[Json], Json] = lambda input: input  # Raises `ValueError` if ours has no way to say that.
    response: Response = lambda input, result: result.text
    aliases: tuple[str, ...] = ()  # Other names that a matcher may have for it.
    is_exact: bool = True  # If not, hooks may refuse the call, but do not understand it well enough to approve it.

    def fits(self, hook: Hook) -> bool:
        return any(map(hook.matcher.search, (self.name, *self.aliases)))

    def updated(self, ours: Json, shown: Json, wanted: Json) -> Json:
        """`ours` with the changes from `shown` to `wanted`. What a hook left alone stays as the model wrote it."""
        before, after = self.back(shown), self.back(wanted)
        kept = {key: value for key, value in ours.items() if key in after or key not in before}
        return kept | {key: value for key, value in after.items() if key not in before or value != before[key]}


def renaming(
    name: str, needs: tuple[str, ...], fields: Mapping[str, str], response: Response, **defaults: object
) -> View:
    """A view in which only the names differ. `fields` goes from ours to theirs."""
    return View(
        name,
        needs,
        lambda input, _: defaults | {theirs: input[ours] for ours, theirs in fields.items() if ours in input},
        lambda input: {ours: input[theirs] for ours, theirs in fields.items() if theirs in input},
        response,
    )


class Dialect(NamedTuple):
    """Where the two agents differ."""

    events: tuple[str, ...]  # Those that have a counterpart here.
    bash: View
    powershell: View | None
    tool_views: Mapping[str, View]  # By the name of a tool of ours that runs no command.
    mcp_view: Callable[[str], View]
    plain_list: str  # A matcher that fits this pattern is a list of names, and any other is a regular expression.
    fields: Callable[[Session], Json]  # What every input has, beyond the session's id, its folder and the event.
    environment: Callable[[Path, str], dict[str, str]]  # From the file and the workspace.
    runs_duplicates: bool
    allow_approves: bool  # Whether "allow" from PreToolUse stands for an approval.
    feedback_replaces: bool  # Whether the objection of a PostToolUse hook takes the place of the result.
    start_can_halt: bool
    most_continuations: float  # How often in a row Stop hooks may send the model back to work.


def plugin_root(file: Path, *names: str) -> dict[str, str]:
    """The plugins of both agents keep their hooks in hooks/hooks.json, and find their scripts through a variable."""
    return dict.fromkeys(names, str(file.parent.parent)) if file.match("hooks/hooks.json") else {}
