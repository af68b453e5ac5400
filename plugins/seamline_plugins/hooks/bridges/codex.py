"""Runs the hooks of a Codex hooks.json or config.toml."""

import math
import re
from functools import partial

from seamline import Context, hookimpl
from seamline._util import Json
from seamline.sessions import Session
from seamline_plugins.hooks.bridges import SEAMS, install
from seamline_plugins.hooks.bridges.config import EVENTS, Config, Dialect, ToolView, plugin_env, renaming_view

_PATCH = re.compile(r"\*\*\* Begin Patch\n\*\*\* (Add|Update) File: ([^\n]*)\n(.*)\*\*\* End Patch\s*", re.DOTALL)
inject = SEAMS


def write_to_patch(input: Json, workspace: str) -> Json:
    content = str(input.get("content", ""))
    return _build_patch("Add", input, workspace, _prefix_lines("+", content.removesuffix("\n")) if content else "")


def edit_to_patch(input: Json, workspace: str) -> Json:
    hunk = f"@@\n{_prefix_lines('-', str(input.get('old', '')))}{_prefix_lines('+', str(input.get('new', '')))}"
    return _build_patch("Update", input, workspace, hunk)


def patch_to_write(input: Json) -> Json:
    path, lines = _parse_patch(input, "Add", "+")
    return {"path": path, "content": "".join(f"{line[1:]}\n" for line in lines)}


def patch_to_edit(input: Json) -> Json:
    path, lines = _parse_patch(input, "Update", " +-")
    old, new = ("\n".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    return {"path": path, "old": old, "new": new}


def _prefix_lines(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.split("\n"))


def _build_patch(verb: str, input: Json, workspace: str, body: str) -> Json:
    path = str(input.get("path", "")).removeprefix(f"{workspace}/").replace("\n", "\\n")
    return {"command": f"*** Begin Patch\n*** {verb} File: {path}\n{body}*** End Patch\n"}


def _parse_patch(input: Json, verb: str, marks: str) -> tuple[str, list[str]]:
    if (patch := _PATCH.fullmatch(str(input.get("command")))) and patch[1] == verb:
        lines = re.sub(r"\A@@.*\n", "", patch[3]).split("\n")[:-1]
        if all(line.startswith(tuple(marks)) for line in lines):
            return patch[2], lines
    raise ValueError(f'it must stay a patch with one "{verb} File" and one hunk')


def _common_fields(session: Session) -> Json:
    history = session.history
    model = (history.turn_start.data.get("model") if history.turn_start else history.model) or ""
    turn = {"turn_id": f"{session.id}-{history.turn}", "model": model.split("/", 1)[-1]}
    return {"transcript_path": None, "permission_mode": "default"} | turn


def _mcp_view(name: str) -> ToolView:
    name = f"mcp__{name.replace('-', '_')}"
    return ToolView(name, response=lambda input, result: {"content": [{"type": "text", "text": result.text}]})


# Codex changes files with patches, so its hooks see `write` and `edit` as patches.
_patch_view = partial(ToolView, "apply_patch", aliases=("Edit", "Write"))

DIALECT = Dialect(
    events=EVENTS,
    bash=renaming_view("Bash", (), {"command": "command"}, lambda input, result: result.text),
    powershell=None,
    tool_views={
        "write": _patch_view(("path", "content"), to_hook=write_to_patch, from_hook=patch_to_write),
        "edit": _patch_view(("path", "old", "new"), to_hook=edit_to_patch, from_hook=patch_to_edit),
    },
    mcp_view=_mcp_view,
    name_list_pattern=r"[\w|]+",
    fields=_common_fields,
    environment=lambda file, workspace: plugin_env(file, "PLUGIN_", "CLAUDE_PLUGIN_"),
    runs_duplicates=True,
    allow_approves=False,
    feedback_replaces=True,
    start_can_halt=True,
    max_continuations=math.inf,
)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    install(ctx, config, DIALECT)
