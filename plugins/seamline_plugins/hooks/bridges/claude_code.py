"""Runs the hooks of a Claude Code settings file, or of a plugin's hooks.json."""

from collections.abc import Callable
from pathlib import Path

from seamline import Context, hookimpl
from seamline._util import Json
from seamline.llm import ToolResult
from seamline_plugins.hooks.bridges import SEAMS, install
from seamline_plugins.hooks.bridges.config import EVENTS, Config, Dialect, View, plugin_root, renaming

inject = SEAMS


def _command(input: Json, scale: Callable[[float], float]) -> Json:
    """Its timeouts are in milliseconds, and ours in seconds."""
    command = {"command": input["command"]} if "command" in input else {}
    return command | ({"timeout": scale(input["timeout"])} if isinstance(input.get("timeout"), int | float) else {})


def _ran(input: Json, result: ToolResult) -> Json:
    return {"stdout": result.text, "stderr": "", "interrupted": False, "isImage": False}


def _read(input: Json, result: ToolResult) -> Json:
    page = {"content": result.text, "numLines": len(result.text.splitlines()), "startLine": input.get("offset", 1)}
    return {"type": "text", "file": {"filePath": input.get("file_path")} | page}


def _changed(input: Json, result: ToolResult) -> Json:
    names = {"file_path": "filePath", "old_string": "oldString", "new_string": "newString", "replace_all": "replaceAll"}
    return {names.get(name, name): value for name, value in input.items()} | {"userModified": False}


def _matched(input: Json, result: ToolResult) -> Json:
    return {"mode": "content", "content": result.text}


def _listed(input: Json, result: ToolResult) -> Json:
    names = [] if result.text == "No matches." else result.text.splitlines()
    return {"filenames": names, "numFiles": len(names)}


def _fetched(input: Json, result: ToolResult) -> Json:
    return input | {"result": result.text}


def _mcp(name: str) -> View:
    return View(f"mcp__{name}", response=lambda input, result: [{"type": "text", "text": result.text}])


def _environment(file: Path, workspace: str) -> dict[str, str]:
    return {"CLAUDE_PROJECT_DIR": workspace} | plugin_root(file, "CLAUDE_PLUGIN_ROOT")


_BASH = View(
    "Bash",
    forth=lambda input, _: _command(input, lambda seconds: round(min(seconds, 1e9) * 1000)),
    back=lambda input: _command(input, lambda milliseconds: milliseconds / 1000),
    response=_ran,
)
_PATH = {"path": "file_path"}
_EDIT = _PATH | {"old": "old_string", "new": "new_string", "replace_all": "replace_all"}
_SEARCH = {"pattern": "pattern", "path": "path"}

DIALECT = Dialect(
    events=(*EVENTS, "PostToolUseFailure"),
    bash=_BASH,
    powershell=_BASH._replace(name="PowerShell"),
    tool_views={
        "read": renaming("Read", ("path",), _PATH | {"offset": "offset", "limit": "limit"}, _read),
        "write": renaming("Write", ("path", "content"), _PATH | {"content": "content"}, _changed),
        "edit": renaming("Edit", ("path", "old", "new"), _EDIT, _changed, replace_all=False),
        "grep": renaming("Grep", ("pattern", "path"), _SEARCH | {"include": "glob"}, _matched),
        "glob": renaming("Glob", ("pattern", "path"), _SEARCH, _listed),
        "web_fetch": renaming("WebFetch", ("url",), {"url": "url"}, _fetched, prompt=""),
        "web_search": renaming("WebSearch", ("query",), {"query": "query"}, _fetched),
    },
    mcp_view=_mcp,
    plain_list=r"[\w|, -]+",
    fields=lambda session: {"transcript_path": "", "permission_mode": "default"},
    environment=_environment,
    runs_duplicates=False,
    allow_approves=True,
    feedback_replaces=False,
    start_can_halt=False,
    most_continuations=8,
)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    install(ctx, config, DIALECT)
