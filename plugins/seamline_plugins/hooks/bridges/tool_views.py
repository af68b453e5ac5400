"""Shows a call to each hook that matches it, and turns what the hook wants changed back into our terms."""

from collections.abc import Collection
from functools import partial
from typing import Any

from seamline._util import Json
from seamline.llm import ToolResult
from seamline.terminals import pending_lines
from seamline.text import to_json, well_formed
from seamline.tools import Call, ToolError, Tools
from seamline_plugins.hooks.bridges.answer import Answer, Broken
from seamline_plugins.hooks.bridges.conditions import holds
from seamline_plugins.hooks.bridges.config import Dialect, View
from seamline_plugins.hooks.bridges.runner import Bridge, Job

# By tool and action, the parameter that holds what will be run. Persistent shells end in the same names.
_COMMANDS = {
    ("bash", None): "command",
    ("pwsh", None): "command",
    ("job", "start"): "command",
    ("terminal", "open"): "command",
    ("terminal", "send"): "text",
}


async def jobs_for(bridge: Bridge, event: str, call: Call, fields: Json, result: ToolResult | None) -> list[Job]:
    groups = [views_of(call, bridge.ctx.tools, bridge.dialect)]
    if event == "PreToolUse":  # In addition, since a program may have taken the earlier keys, as a pager takes "q".
        groups += [[view] for view in whole_lines(call, bridge.dialect)]
    return [job for views in groups for job in await _jobs(bridge, event, call, fields, result, views)]


async def _jobs(
    bridge: Bridge, event: str, call: Call, fields: Json, result: ToolResult | None, views: list[View]
) -> list[Job]:
    hooks = [hook for hook in bridge.hooks if hook.event == event]
    workspace, jobs = (await bridge.state(call.session)).workspace, dict[int, Job]()
    for view in views:
        if not (fitting := {at: hook for at, hook in enumerate(hooks) if view.fits(hook)}):
            continue
        shown = view.forth(await _with_absolute_path(bridge, call) if "path" in view.needs else call.input, workspace)
        about: Json = {"tool_name": view.name, "tool_input": shown}
        if result:
            about["tool_response"] = view.response(shown, result)
        for at, hook in fitting.items():
            if not hook.condition or holds(hook.condition, view.name, shown, workspace):
                is_sure = not hook.condition or holds(hook.condition, view.name, shown, workspace, surely=True)
                seen = view._replace(is_exact=view.is_exact and is_sure)
                jobs.setdefault(at, Job(hook, about | fields, partial(_translated, call, seen, shown)))
    return [jobs[at] for at in sorted(jobs)]


def text_of(output: Any) -> str:
    """For a `tool_response` that a hook has rewritten."""
    match output:
        case str():
            return well_formed(output)
        case {"stdout": str(stdout)}:
            return text_of("\n".join(filter(None, [stdout, text_of(output.get("stderr", ""))])))
        case {"file": {"content": inner}} | {"content": inner} | {"text": inner} | {"result": inner}:
            return text_of(inner)
        case {"filenames": list(parts)} | list(parts):
            return "\n".join(map(text_of, parts))
    return to_json(output).decode()


async def _with_absolute_path(bridge: Bridge, call: Call) -> Json:
    if not isinstance(path := call.input.get("path"), str):
        return call.input
    try:
        return call.input | {"path": (await bridge.ctx.fs.resolve(call.session, path)).requested}
    except (OSError, ValueError) as error:
        raise ToolError(f"That path cannot be used: {error}") from None


def _translated(call: Call, view: View, shown: Json, answer: Answer) -> Answer:
    if answer.decision == "allow" and not view.is_exact:
        answer = answer._replace(decision=None)
    if answer.input is None:
        return answer
    try:
        return answer._replace(input=view.updated(call.input, shown, answer.input))
    except ValueError as error:
        raise Broken(f"gave an updatedInput that {call.name} cannot take ({error})") from None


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
