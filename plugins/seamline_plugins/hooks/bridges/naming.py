"""Finds the views of a call, whatever prefix a profile has put before the name of its tool."""

from collections.abc import Collection

from seamline.tools import Call, Tools
from seamline_plugins.hooks.bridges.dialect import Dialect
from seamline_plugins.hooks.bridges.views import View

# By tool and action, the parameter that holds what will be run. Persistent shells end in the same names.
_COMMANDS = {
    ("bash", None): "command",
    ("pwsh", None): "command",
    ("job", "start"): "command",
    ("terminal", "open"): "command",
    ("terminal", "send"): "text",
}


def views_of(call: Call, tools: Tools, dialect: Dialect) -> list[View]:
    """A hook is given the first of them that its matcher fits."""
    name = call.name.removeprefix(tools.prefix)
    parameters: Collection[str] = tools.adapter(call.name).parameters.get("properties", ())
    commands = [
        view if field == "command" else _with_command_in(field, view)
        for (tool, action), field in _COMMANDS.items()
        if name.endswith(tool) and field in parameters and call.input.get(field)
        if action is None or action == call.input.get("action")
        for view in _shells(tool, dialect)
    ]
    others = [
        view
        for tool, view in dialect.tool_views.items()
        if name.endswith(tool) and all(need in parameters for need in view.needs)
    ]
    if "__" in name:  # It may also be one of ours, with such a prefix.
        return [dialect.mcp_view(name), *(view._replace(is_exact=False) for view in commands or others)]
    return commands or others or [View(name)]


def _shells(tool: str, dialect: Dialect) -> list[View]:
    """A guard on Bash sees PowerShell too, or the model could go round it."""
    if tool != "pwsh":
        return [dialect.bash]
    return [dialect.bash._replace(is_exact=False), *filter(None, [dialect.powershell])]


def _with_command_in(field: str, view: View) -> View:
    """For keystrokes, which may go to any program, and so cannot be approved as a command."""
    return view._replace(
        forth=lambda input, _: {"command": input[field]},
        back=lambda input: {field: input["command"]} if "command" in input else {},
        is_exact=False,
    )
