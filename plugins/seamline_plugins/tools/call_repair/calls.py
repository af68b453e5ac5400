"""Finds the tool that a call means, and the JSON object in the call's arguments."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from seamline._util import Json
from seamline.llm import ToolCall
from seamline.text import to_json
from seamline.tools import Tool
from seamline_plugins._shared.code_fence import without_fence
from seamline_plugins.tools.call_repair.arguments import ArgumentRepair, plain_name

# What other agents call the shipped tools, as plain names.
_OTHER_NAMES = {
    "read": ("readfile", "viewfile", "view", "openfile", "cat"),
    "write": ("writefile", "writetofile", "createfile"),
    "edit": ("editfile", "strreplace", "replace", "searchreplace", "replaceinfile", "replacestringinfile"),
    "bash": ("shell", "runcommand", "runshellcommand", "executecommand", "executebash", "runterminalcmd"),
    "grep": ("grepsearch", "searchfilecontent"),
    "glob": ("globfilesearch", "findfiles"),
}
_NAMESPACE = r"^(?:(?:functions?|tools?|default_api)[.:/]|mcp__)"
_SUFFIX = r"(?s)(?:<\|.*|:\d+)$"  # A token of the chat template, or the number of the call.
_STRING_OR_LAST_COMMA = r'(?s)("(?:[^"\\]++|\\.)*+"?)|,(?=\s*+[}\]])'
_MAX_WRAPPINGS = 4


def repair_call(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
    """Return the repaired call, or else `call` itself."""
    name = call.name if call.name in tools else _find_spelling(call.name, tools)
    if not (meant := name or _find_other_name(call.name, tools)):
        return call
    repair = ArgumentRepair(meant, tools[meant])
    try:
        given = _find_object(call.arguments) if call.input is None else call.input
        arguments = None if given is None else repair.apply(given)
    except RecursionError:
        return call
    if not (name or (arguments is not None and repair.has_right_names(arguments))):
        return call  # The other agent's tool does something else.
    if arguments is None or arguments == call.input:
        return call if meant == call.name else replace(call, name=meant)
    return ToolCall(call.id, meant, to_json(arguments).decode())


def _find_spelling(written: str, names: Collection[str]) -> str | None:
    if (bare := _bare_name(written)) in names:
        return bare
    plain = plain_name(bare)
    found = [name for name in names if plain_name(name) == plain]
    return found[0] if len(found) == 1 else None


def _find_other_name(written: str, names: Collection[str]) -> str | None:
    plain = plain_name(_bare_name(written))
    if any(plain_name(name).endswith(plain) for name in names):  # Perhaps an MCP tool, without its server's name.
        return None
    return next((name for name, others in _OTHER_NAMES.items() if plain in others and name in names), None)


def _bare_name(written: str) -> str:
    return re.sub(_SUFFIX, "", re.sub(_NAMESPACE, "", written.strip())).removesuffix("()")


def _find_object(text: str) -> Json | None:
    """Return the object in text that is complete, but is wrapped or is not quite JSON. Nothing is ever added."""
    value: object = text
    for _ in range(_MAX_WRAPPINGS):
        match value:
            case str():
                text = re.sub(_STRING_OR_LAST_COMMA, r"\1", without_fence(value))
                try:
                    value = json.loads(text, strict=False, parse_constant=int)  # A string may have a real line break.
                except ValueError:
                    return None
            case [dict() as only]:
                value = only
    return value if isinstance(value, dict) else None
