"""Runs the hooks of a Codex hooks.json or config.toml."""

import math
import re

from seamline import Context, hookimpl
from seamline._util import Json
from seamline.sessions import Session
from seamline_plugins.hooks.bridges import SEAMS, install
from seamline_plugins.hooks.bridges.config import EVENTS, Config, Dialect, View, plugin_root, renaming

_PATCH_TEXT = re.compile(r"\*\*\* Begin Patch\n\*\*\* (Add|Update) File: ([^\n]*)\n(.*)\*\*\* End Patch\s*", re.DOTALL)
inject = SEAMS


def of_write(input: Json, workspace: str) -> Json:
    content = str(input.get("content", ""))
    return _patch("Add", input, workspace, _marked("+", content.removesuffix("\n")) if content else "")


def of_edit(input: Json, workspace: str) -> Json:
    hunk = f"@@\n{_marked('-', str(input.get('old', '')))}{_marked('+', str(input.get('new', '')))}"
    return _patch("Update", input, workspace, hunk)


def as_write(input: Json) -> Json:
    path, lines = _parsed(input, "Add", "+")
    return {"path": path, "content": "".join(f"{line[1:]}\n" for line in lines)}


def as_edit(input: Json) -> Json:
    path, lines = _parsed(input, "Update", " +-")
    old, new = ("\n".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    return {"path": path, "old": old, "new": new}


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.split("\n"))


def _patch(verb: str, input: Json, workspace: str, body: str) -> Json:
    path = str(input.get("path", "")).removeprefix(f"{workspace}/").replace("\n", "\\n")
    return {"command": f"*** Begin Patch\n*** {verb} File: {path}\n{body}*** End Patch\n"}


def _parsed(input: Json, verb: str, marks: str) -> tuple[str, list[str]]:
    if (patch := _PATCH_TEXT.fullmatch(str(input.get("command")))) and patch[1] == verb:
        lines = re.sub(r"\A@@.*\n", "", patch[3]).split("\n")[:-1]
        if all(line.startswith(tuple(marks)) for line in lines):
            return patch[2], lines
    raise ValueError(f'it must stay a patch with one "{verb} File" and one hunk')


def _fields(session: Session) -> Json:
    history = session.history
    model = (history.turn_start.data.get("model") if history.turn_start else history.model) or ""
    turn = {"turn_id": f"{session.id}-{history.turn}", "model": model.split("/", 1)[-1]}
    return {"transcript_path": None, "permission_mode": "default"} | turn


def _mcp(name: str) -> View:
    return View(
        f"mcp__{name.replace('-', '_')}",
        response=lambda input, result: {"content": [{"type": "text", "text": result.text}]},
    )


_PATCH = View("apply_patch", aliases=("Edit", "Write"))

DIALECT = Dialect(
    events=EVENTS,
    bash=renaming("Bash", (), {"command": "command"}, lambda input, result: result.text),
    powershell=None,
    tool_views={
        "write": _PATCH._replace(needs=("path", "content"), forth=of_write, back=as_write),
        "edit": _PATCH._replace(needs=("path", "old", "new"), forth=of_edit, back=as_edit),
    },
    mcp_view=_mcp,
    plain_list=r"[\w|]+",
    fields=_fields,
    environment=lambda file, workspace: plugin_root(file, "PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT"),
    runs_duplicates=True,
    allow_approves=False,
    feedback_replaces=True,
    start_can_halt=True,
    most_continuations=math.inf,
)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    install(ctx, config, DIALECT)
