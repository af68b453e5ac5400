"""The settings of a hooks row, and the types that describe a hook and an agent's hook format."""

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
from seamline_plugins._shared.agent_files import plugin_variables

GUARD_EVENTS = ("PreToolUse", "PermissionRequest")
TOOL_EVENTS = (*GUARD_EVENTS, "PostToolUse", "PostToolUseFailure")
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

Response = Callable[[Json, ToolResult], object]  # Builds `tool_response` from the input that hooks saw.


class Config(PluginConfig):
    file: Annotated[Path, Grants(())] = Field(description="The hook file, which is read on this machine.")
    skip: Annotated[list[str], Grants()] = Field([], description="The events and hook types to skip.")
    non_blocking: Annotated[list[Annotated[int, Field(ge=1, le=125)]], Grants()] = Field(
        [], description="Exit statuses that make a guard warn. Any other failure of a guard blocks the tool."
    )


class Hook(NamedTuple):
    event: str
    matcher: re.Pattern[str]
    command: str
    args: tuple[str, ...] | None  # If set, `command` names a program and is not a command line.
    timeout: float
    condition: str | None  # Claude Code's `if`.
    in_background: bool

    def __str__(self) -> str:
        return f"the {self.event} hook `{one_line(' '.join([self.command, *(self.args or ())]), 80)}`"

    @property
    def is_guard(self) -> bool:
        return self.event in GUARD_EVENTS and not self.in_background

    def command_line(self, env: Mapping[str, str]) -> str:
        if self.args is None:
            return self.command
        argv = (self.command, *self.args)
        words = (re.sub(r"\$\{(\w+)}", lambda match: env.get(match[1], match[0]), word) for word in argv)
        return shlex.join(words)


class ToolView(NamedTuple):
    """A Seamline tool as hooks see it: under the other agent's name, and with that agent's input fields."""

    name: str
    required_parameters: tuple[str, ...] = ()  # These distinguish the tool from others with the same name suffix.
    to_hook: Callable[[Json, str], Json] = lambda input, workspace: input  # Gets an absolute `path`.
    from_hook: Callable[[Json], Json] = lambda input: input  # Raises `ValueError` if the tool can't take the input.
    response: Response = lambda input, result: result.text
    aliases: tuple[str, ...] = ()  # Other names that a matcher may use for the tool.
    is_exact: bool = True  # If false, hooks see only an approximation. They can deny the call but not approve it.

    def matches(self, hook: Hook) -> bool:
        return any(map(hook.matcher.search, (self.name, *self.aliases)))

    def apply_changes(self, original: Json, shown: Json, wanted: Json) -> Json:
        """Return `original` with the changes from `shown` to `wanted`. Other fields stay as the model wrote them."""
        before, after = self.from_hook(shown), self.from_hook(wanted)
        kept = {key: value for key, value in original.items() if key in after or key not in before}
        return kept | {key: value for key, value in after.items() if key not in before or value != before[key]}


def renaming_view(
    name: str, required_parameters: tuple[str, ...], fields: Mapping[str, str], response: Response, **defaults: object
) -> ToolView:
    """Return a view that only renames input fields. `fields` maps Seamline's names to the other agent's."""
    return ToolView(
        name,
        required_parameters,
        lambda input, _: defaults | {theirs: input[ours] for ours, theirs in fields.items() if ours in input},
        lambda input: {ours: input[theirs] for ours, theirs in fields.items() if theirs in input},
        response,
    )


class Dialect(NamedTuple):
    """The ways in which the hooks of Claude Code and Codex differ."""

    events: tuple[str, ...]  # The agent's events that Seamline can fire.
    bash: ToolView
    powershell: ToolView | None
    tool_views: Mapping[str, ToolView]  # By Seamline's tool name, for tools that run no command.
    mcp_view: Callable[[str], ToolView]
    name_list_pattern: str  # A matcher of this form is a list of names. Any other is a regular expression.
    fields: Callable[[Session], Json]  # Fields of every hook input, besides the session id, cwd and event.
    environment: Callable[[Path, str], dict[str, str]]  # Takes the hook file and the workspace.
    runs_duplicates: bool
    allow_approves: bool  # Whether "allow" from PreToolUse counts as an approval.
    feedback_replaces: bool  # Whether a PostToolUse hook's objection replaces the tool's result.
    start_can_halt: bool  # Whether a SessionStart hook can end the turn.
    max_continuations: float  # How many times in a turn Stop hooks may send the model back to work.


def plugin_env(file: Path, *prefixes: str) -> dict[str, str]:
    """Return the variables of an agent's plugin whose names start so, if `file` belongs to a plugin."""
    return {name: value for name, value in plugin_variables(file).items() if name.startswith(prefixes)}
