"""Decides which calls a constrained model may make at a step. A small model does better with fewer choices."""

import re
from dataclasses import replace

from seamline._util import Json
from seamline.llm import Request, ToolSpec
from seamline.wire import SchemaRules, fit_tool_schema
from seamline_plugins.agent.constrained_calls.progress import SHELLS, Progress
from seamline_plugins.agent.constrained_calls.task_kind import TaskKind
from seamline_plugins.agent.constrained_calls.translation import FINISH, GIVE_UP, TEXT, Offer, object_of

# A small model would give up at the first obstacle, so it may do so only after this many.
FAILURES_TO_GIVE_UP, CALLS_TO_GIVE_UP = 3, 8

_DESCRIPTIONS = {
    "read": "Show a file.",
    "edit": "Change part of a file. old is text copied exactly from the file, and new replaces it.",
    "write": "Create a new file.",
    "grep": "Search all files for a word.",
    "glob": "List the files whose names match, such as **/*.py.",
    "bash": "Run a shell command. Use it to run programs, and to rename, move or delete files.",
}


def describe_tools(request: Request) -> list[ToolSpec]:
    """Return the tools for the prompt. They are the same at each step, so that the server's cache stays valid."""
    tools = [replace(_narrow(t), description=_DESCRIPTIONS.get(t.name, t.description)) for t in request.tools]
    answer = request.schema or ({"type": "object"} if request.json_mode else TEXT)
    return [
        *tools,
        ToolSpec(FINISH, "Call this when the whole task is done. answer is for the user.", object_of(answer=answer)),
        ToolSpec(GIVE_UP, "Call this if the task is impossible.", object_of(answer=TEXT)),
    ]


def make_offer(request: Request, progress: Progress, kind: TaskKind, has_found_no_edit: bool) -> Offer:
    last_result = progress.actions[-1].result.text if progress.actions else ""
    tools = {tool.name: _narrow(tool, last_result) for tool in request.tools}
    if (shells := [tools[name] for name in SHELLS if name in tools]) and (thought := _reason_to_run(progress, kind)):
        return Offer(shells, thought)
    withheld = _withheld_tools(progress, kind)
    offered = [tool for name, tool in tools.items() if name not in withheld]
    *_, finish, give_up = describe_tools(request)
    offered += [finish] * _may_finish(progress, kind)
    has_tried_long = len(progress.failures) >= FAILURES_TO_GIVE_UP or len(progress.actions) >= CALLS_TO_GIVE_UP
    is_stuck = progress.was_denied or bool(progress.repeated_tools) or has_found_no_edit or has_tried_long
    return Offer([*offered, *[give_up] * (is_stuck or not offered)])


def _withheld_tools(progress: Progress, kind: TaskKind) -> set[str]:
    withheld = progress.repeated_tools
    if progress.has_just_checked:
        withheld.add("read")
    if kind in ("fix", "change", "add", "replace") and any(each.call.name == "write" for each in progress.failures):
        withheld.add("write")
    if kind == "question":
        withheld |= {"write", "edit"}
    return withheld


def _reason_to_run(progress: Progress, kind: TaskKind) -> str | None:
    """Return the model's next thought, if the next call must be a command."""
    if progress.was_denied:
        return None
    if kind in ("run", "move") and not (progress.commands or progress.changes):
        is_moving = kind == "move" and progress.task_matches(r"(?i)\b(move|rename|name|named|called)\b")
        is_only_moving = is_moving and not progress.task_matches(r"(?i)\b(delete|remove)\b")
        return f"I will do this with {'the command mv' if is_only_moving else 'a shell command'}."
    if kind == "fix" and progress.needs_a_run:
        return f"I will run the program to {'test my change' if progress.edits else 'see the error'}."
    return None


def _may_finish(progress: Progress, kind: TaskKind) -> bool:
    if kind == "run":
        return bool(progress.commands or progress.changes)
    if kind == "question" and not progress.actions:
        return not progress.is_about_the_workspace
    if kind in ("question", "other"):  # The answer may be that something is missing, but only after a second try.
        if progress.has_missed_its_first_search:
            return False
        return not progress.has_just_failed or len(progress.failures) > 1 or progress.was_denied
    if kind == "fix" and progress.commands and progress.commands[-1].result.is_error:
        return False
    # In a fix, one command that works is a test, and changes nothing.
    has_changed = bool(progress.edits) or len(progress.changes) > (kind == "fix")
    is_unfinished = progress.has_just_failed or progress.has_refused_edit or progress.unmade_edits
    return has_changed and (progress.was_denied or not is_unfinished)


def _narrow(tool: ToolSpec, last_result: str = "") -> ToolSpec:
    """Leave out the optional parameters of a shipped tool, unless the last result told the model to use them."""
    if tool.name not in _DESCRIPTIONS:
        return replace(tool, parameters=_for_grammar(tool.parameters))
    required, properties = tool.parameters.get("required", ()), tool.parameters.get("properties", {})
    asked_for = re.findall(r"\b(offset|column)=|raise (timeout)", last_result[-500:])
    kept = {n: schema for n, schema in properties.items() if n in required or any(n in each for each in asked_for)}
    return replace(tool, parameters=object_of(**kept) | {"required": list(required)})


def _for_grammar(parameters: Json) -> Json:
    """Repair a tool's schema. All tools share one grammar, which one bad schema would break."""
    try:
        fitted, _ = fit_tool_schema(parameters, SchemaRules())
    except ValueError:
        return {"type": "object"}  # The tool checks its own arguments.
    if not fitted["properties"] and "properties" not in parameters:
        del fitted["properties"]  # A grammar would then allow no argument at all.
    return fitted
