"""What an ACP agent's request for permission is about, and the answers that it offers."""

import shlex
from typing import Literal

from seamline._util import Json
from seamline.agent_cli.acp.calls import mapping, mappings, name_of, text_of
from seamline.text import to_json

Deed = tuple[Literal["command", "read", "write", "tool"], str, str]  # The arguments of `Cli.refusal`.

_ON_FILES: dict[str, Literal["read", "write"]] = {
    **dict.fromkeys(["read", "search"], "read"),
    **dict.fromkeys(["edit", "delete", "move"], "write"),
}
_OF_A_PATH = "path", "file_path", "filePath", "filepath"
_OF_A_FOLDER = "cwd", "workdir", "dir_path", "directory"


def deeds_of(call: Json) -> list[Deed]:
    """A title is never taken for a command or a path, since it may be cut short, or be the model's own words."""
    kind, input = str(call.get("kind")), mapping(call.get("rawInput"))
    command = input.get("command")
    if kind == "execute" and command and isinstance(command, str | list):
        line = command if isinstance(command, str) else shlex.join(map(str, command))
        return [("command", line, "".join(f"in {input[name]}" for name in _OF_A_FOLDER if input.get(name)))]
    paths = [each.get("path") for each in mappings(call.get("locations")) + mappings(call.get("content"))]
    paths = [each for each in paths if each] or [input.get(name) for name in _OF_A_PATH]
    paths = list(dict.fromkeys(each for each in paths if each and isinstance(each, str)))
    if kind in _ON_FILES and len(paths) >= (2 if kind == "move" else 1):
        return [(_ON_FILES[kind], str(path), "") for path in paths]
    shown = [call.get("title"), text_of(call), to_json(call["rawInput"]).decode() if call.get("rawInput") else None]
    return [("tool", name_of(call), "\n".join(dict.fromkeys(str(each) for each in shown if each)))]


def is_a_question(call: Json, options: list[Json]) -> bool:
    """Agents ask the user to choose among answers with the same request, and an approval is none of those."""
    answers = sum(option.get("kind") == "allow_once" for option in options)
    return answers > 1 and str(call.get("kind")) not in (*_ON_FILES, "execute", "fetch")


def outcome_for(kind: str, options: list[Json]) -> Json | None:
    """The answer that selects the first option of this kind, if there is one."""
    for option in options:
        if option.get("kind") == kind:
            return {"outcome": "selected", "optionId": option.get("optionId")}
    return None
