"""Finds the views of a call, whatever prefix a profile has put before the name of its tool."""

from collections.abc import Collection

from seamline._util import Json
from seamline.terminals import pending_lines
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


def whole_lines(call: Call, dialect: Dialect) -> list[View]:
    """For keystrokes that go on with a line, which is the command that a shell would run."""
    id, text, keys = call.input.get("id"), call.input.get("text"), call.input.get("keys")
    if call.input.get("action") != "send" or (not text and keys == ["ctrl-c"]):
        return []
    pending = pending_lines(call.session, call.name)
    return [_after(start, dialect.bash) for at, start in pending.items() if start and (at == id or type(id) is not int)]


def _after(start: str, view: View) -> View:
    def back(input: Json) -> Json:
        if not (isinstance(command := input.get("command"), str) and command.startswith(start)):
            raise ValueError("the start of the line is typed already, so send ctrl-c and then the whole line")
        return {"text": command.removeprefix(start)}

    return view._replace(
        forth=lambda input, _: {"command": f"{start}{input.get('text', '')}"}, back=back, is_exact=False
    )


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
