"""Runs the hooks of a Claude Code settings file, or of a plugin's hooks.json."""

import re
from collections.abc import Callable

from seamline import Context, hookimpl
from seamline._util import Json
from seamline.llm import ToolResult
from seamline_plugins.hooks.bridges import SEAMS, install
from seamline_plugins.hooks.bridges.config import EVENTS, Config, Dialect, ToolView, plugin_env, renaming_view

inject = SEAMS

_GLOB_NOTE = r"No matches\.|Nothing else matches\.|\[[A-Z].* .*[.:]\]"


def _convert_command(input: Json, scale: Callable[[float], float]) -> Json:
    """Copy `command`, and convert `timeout` with `scale`. Claude Code uses milliseconds, and Seamline seconds."""
    command = {"command": input["command"]} if "command" in input else {}
    return command | ({"timeout": scale(input["timeout"])} if isinstance(input.get("timeout"), int | float) else {})


def _bash_response(input: Json, result: ToolResult) -> Json:
    return {"stdout": result.text, "stderr": "", "interrupted": False, "isImage": False}


def _read_response(input: Json, result: ToolResult) -> Json:
    page = {"content": result.text, "numLines": len(result.text.splitlines()), "startLine": input.get("offset", 1)}
    return {"type": "text", "file": {"filePath": input.get("file_path")} | page}


def _write_response(input: Json, result: ToolResult) -> Json:
    names = {"file_path": "filePath", "old_string": "oldString", "new_string": "newString", "replace_all": "replaceAll"}
    return {names.get(name, name): value for name, value in input.items()} | {"userModified": False}


def _grep_response(input: Json, result: ToolResult) -> Json:
    return {"mode": "content", "content": result.text}


def _glob_response(input: Json, result: ToolResult) -> Json:
    names = [line for line in result.text.splitlines() if not re.fullmatch(_GLOB_NOTE, line)]
    return {"filenames": names, "numFiles": len(names)}


def _web_response(input: Json, result: ToolResult) -> Json:
    return input | {"result": result.text}


def _mcp_view(name: str) -> ToolView:
    return ToolView(f"mcp__{name}", response=lambda input, result: [{"type": "text", "text": result.text}])


_BASH = ToolView(
    "Bash",
    to_hook=lambda input, _: _convert_command(input, lambda seconds: round(min(seconds, 1e9) * 1000)),
    from_hook=lambda input: _convert_command(input, lambda milliseconds: milliseconds / 1000),
    response=_bash_response,
)
_PATH = {"path": "file_path"}
_EDIT = _PATH | {"old": "old_string", "new": "new_string", "replace_all": "replace_all"}
_SEARCH = {"pattern": "pattern", "path": "path"}

DIALECT = Dialect(
    events=(*EVENTS, "PostToolUseFailure"),
    bash=_BASH,
    powershell=_BASH._replace(name="PowerShell"),
    tool_views={
        "read": renaming_view("Read", ("path",), _PATH | {"offset": "offset", "limit": "limit"}, _read_response),
        "write": renaming_view("Write", ("path", "content"), _PATH | {"content": "content"}, _write_response),
        "edit": renaming_view("Edit", ("path", "old", "new"), _EDIT, _write_response, replace_all=False),
        "grep": renaming_view("Grep", ("pattern", "path"), _SEARCH | {"include": "glob"}, _grep_response),
        "glob": renaming_view("Glob", ("pattern", "path"), _SEARCH, _glob_response),
        "web_fetch": renaming_view("WebFetch", ("url",), {"url": "url"}, _web_response, prompt=""),
        "web_search": renaming_view("WebSearch", ("query",), {"query": "query"}, _web_response),
    },
    mcp_view=_mcp_view,
    name_list_pattern=r"[\w|, -]+",
    fields=lambda session: {"transcript_path": "", "permission_mode": "default"},
    environment=lambda file, workspace: {"CLAUDE_PROJECT_DIR": workspace} | plugin_env(file, "CLAUDE_PLUGIN_"),
    runs_duplicates=False,
    allow_approves=True,
    feedback_replaces=False,
    start_can_halt=False,
    max_continuations=8,
)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    install(ctx, config, DIALECT)
