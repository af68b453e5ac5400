from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from seamline._util import Json
from seamline.sessions import Session
from seamline_plugins.hooks.bridges.views import View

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
