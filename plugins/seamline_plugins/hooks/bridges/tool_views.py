"""Shows a tool call to each matching hook in the other agent's terms, and maps the hook's changes back."""

from collections.abc import Collection
from functools import partial
from typing import Any

from seamline._util import Json
from seamline.llm import ToolResult
from seamline.terminals import pending_lines
from seamline.text import to_json, well_formed
from seamline.tools import Call, ToolError, Tools
from seamline_plugins.hooks.bridges.answer import Answer, BrokenHook
from seamline_plugins.hooks.bridges.conditions import condition_matches
from seamline_plugins.hooks.bridges.config import Dialect, ToolView
from seamline_plugins.hooks.bridges.runner import HookRun, HookRunner

# The parameter that holds the command, by tool and action. Names match as suffixes, so bash covers persistent_bash.
_COMMANDS = {
    ("bash", None): "command",
    ("pwsh", None): "command",
    ("job", "start"): "command",
    ("terminal", "open"): "command",
    ("terminal", "send"): "text",
}


async def runs_for_call(
    runner: HookRunner, event: str, call: Call, fields: Json, result: ToolResult | None, views: list[ToolView]
) -> list[HookRun]:
    """Return a run for each hook of `event` that matches the call. A hook gets the first view that it matches."""
    hooks = [hook for hook in runner.hooks if hook.event == event]
    workspace, runs = (await runner.state(call.session)).workspace, dict[int, HookRun]()
    for view in views:
        if not (matching := {index: hook for index, hook in enumerate(hooks) if view.matches(hook)}):
            continue
        input = await _with_absolute_path(runner, call) if "path" in view.required_parameters else call.input
        shown = view.to_hook(input, workspace)
        tool_fields: Json = {"tool_name": view.name, "tool_input": shown}
        if result:
            tool_fields["tool_response"] = view.response(shown, result)
        for index, hook in matching.items():
            rule = hook.condition
            if not rule or condition_matches(rule, view.name, shown, workspace):
                is_sure = not rule or condition_matches(rule, view.name, shown, workspace, strict=True)
                translate = partial(_translate_answer, call, view._replace(is_exact=view.is_exact and is_sure), shown)
                runs.setdefault(index, HookRun(hook, tool_fields | fields, translate))
    return [runs[index] for index in sorted(runs)]


def response_text(output: Any) -> str:
    """Return the text of a `tool_response` that a hook has rewritten."""
    match output:
        case str():
            return well_formed(output)
        case {"stdout": str(stdout)}:
            return response_text("\n".join(filter(None, [stdout, response_text(output.get("stderr", ""))])))
        case {"file": {"content": inner}} | {"content": inner} | {"text": inner} | {"result": inner}:
            return response_text(inner)
        case {"filenames": list(parts)} | list(parts):
            return "\n".join(map(response_text, parts))
    return to_json(output).decode()


async def _with_absolute_path(runner: HookRunner, call: Call) -> Json:
    if not isinstance(path := call.input.get("path"), str):
        return call.input
    try:
        return call.input | {"path": (await runner.ctx.fs.resolve(call.session, path)).requested}
    except (OSError, ValueError) as error:
        raise ToolError(f"That path cannot be used: {error}") from None


def _translate_answer(call: Call, view: ToolView, shown: Json, answer: Answer) -> Answer:
    if answer.decision == "allow" and not view.is_exact:
        answer = answer._replace(decision=None)
    if answer.input is None:
        return answer
    try:
        return answer._replace(input=view.apply_changes(call.input, shown, answer.input))
    except ValueError as error:
        raise BrokenHook(f"gave an updatedInput that {call.name} cannot take ({error})") from None


def views_for_call(call: Call, tools: Tools, dialect: Dialect) -> list[ToolView]:
    """Return the views of a call, whatever its tool's prefix."""
    name = call.name.removeprefix(tools.prefix)
    parameters: Collection[str] = tools.adapter(call.name).parameters.get("properties", ())
    commands = [
        view if field == "command" else _keystroke_view(field, view)
        for (tool, action), field in _COMMANDS.items()
        if name.endswith(tool) and field in parameters and call.input.get(field)
        if action is None or action == call.input.get("action")
        for view in _shell_views(tool, dialect)
    ]
    others = [
        view
        for tool, view in dialect.tool_views.items()
        if name.endswith(tool) and all(each in parameters for each in view.required_parameters)
    ]
    if "__" in name:  # This is an MCP tool, or a Seamline tool whose prefix has "__" in it.
        return [dialect.mcp_view(name), *(view._replace(is_exact=False) for view in commands or others)]
    return commands or others or [ToolView(name)]


def pending_line_views(call: Call, dialect: Dialect) -> list[ToolView]:
    """Return views of the complete line, for keys that continue a line which was partly typed on a terminal."""
    id, text, keys = call.input.get("id"), call.input.get("text"), call.input.get("keys")
    if call.input.get("action") != "send" or (not text and keys == ["ctrl-c"]):
        return []
    pending = pending_lines(call.session, call.name)
    starts = [start for terminal, start in pending.items() if start and (terminal == id or type(id) is not int)]
    return [_with_line_start(start, dialect.bash) for start in starts]


def _with_line_start(start: str, view: ToolView) -> ToolView:
    def from_hook(input: Json) -> Json:
        if not (isinstance(command := input.get("command"), str) and command.startswith(start)):
            raise ValueError("the start of the line is typed already, so send ctrl-c and then the whole line")
        return {"text": command.removeprefix(start)}

    return view._replace(
        to_hook=lambda input, _: {"command": f"{start}{input.get('text', '')}"}, from_hook=from_hook, is_exact=False
    )


def _shell_views(tool: str, dialect: Dialect) -> list[ToolView]:
    """Return the views of a shell tool. A guard on Bash also sees PowerShell, so the model cannot bypass it."""
    if tool != "pwsh":
        return [dialect.bash]
    return [dialect.bash._replace(is_exact=False), *filter(None, [dialect.powershell])]


def _keystroke_view(field: str, view: ToolView) -> ToolView:
    """Return a view that shows keys as a command. Keys may go to any program, so a hook cannot approve them."""
    return view._replace(
        to_hook=lambda input, _: {"command": input[field]},
        from_hook=lambda input: {field: input["command"]} if "command" in input else {},
        is_exact=False,
    )
