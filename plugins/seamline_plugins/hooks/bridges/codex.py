"""Runs the hooks of a Codex hooks.json or config.toml."""

import math

from seamline import Context, hookimpl
from seamline._util import Json
from seamline.sessions import Session
from seamline_plugins.hooks.bridges import SEAMS, install, patches
from seamline_plugins.hooks.bridges.config import Config
from seamline_plugins.hooks.bridges.dialect import EVENTS, Dialect, plugin_root
from seamline_plugins.hooks.bridges.views import View, renaming

inject = SEAMS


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
        "write": _PATCH._replace(needs=("path", "content"), forth=patches.of_write, back=patches.as_write),
        "edit": _PATCH._replace(needs=("path", "old", "new"), forth=patches.of_edit, back=patches.as_edit),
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
