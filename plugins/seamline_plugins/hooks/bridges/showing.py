"""Shows a call to each hook that matches it, and turns what the hook wants changed back into our terms."""

from functools import partial
from typing import Any

from seamline._util import Json
from seamline.llm import ToolResult
from seamline.text import to_json, well_formed
from seamline.tools import Call, ToolError
from seamline_plugins.hooks.bridges.answer import Answer
from seamline_plugins.hooks.bridges.bridge import Bridge, Job
from seamline_plugins.hooks.bridges.conditions import holds
from seamline_plugins.hooks.bridges.naming import views_of, whole_lines
from seamline_plugins.hooks.bridges.running import Broken
from seamline_plugins.hooks.bridges.views import View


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
