"""Reads the tool calls of an ACP agent, and the requests for permission that come with them."""

import shlex
from collections.abc import Callable
from typing import Any, Literal

from seamline._util import Json
from seamline.subagents import ToolOutput, ToolUse
from seamline.text import one_line, to_json


class ToolCalls:
    """Joins the updates of each call into one `ToolUse`, emitted once the input is known, and one `ToolOutput`."""

    def __init__(self, emit: Callable[[ToolUse | ToolOutput], None], normalise: Callable[[Json], Json]) -> None:
        self._emit, self._normalise = emit, normalise
        self._open: dict[str, Json] = {}
        self._emitted: set[str] = set()  # Includes the calls that have ended.
        self._pending: list[str] = []

    def update(self, update: Json) -> None:
        id, status = str(update.get("toolCallId")), update.get("status")
        if id in self._emitted and id not in self._open:
            if update["sessionUpdate"] != "tool_call" or status in ("completed", "failed"):
                return
            self._emitted.remove(id)  # Some models give every call the same id.
        call = self._merge(id, update)
        if status in ("completed", "failed"):
            self._emit_use(id)
            self._emit(ToolOutput(id, _tool_output(call), status == "failed"))
            del self._open[id]
        elif call.get("rawInput") or not (status == "pending" or (id in self._pending and "content" in update)):
            self._emit_use(id)
        elif id not in self._pending:  # The model is still writing the input.
            self._pending.append(id)

    def merge_request(self, update: Json) -> Json:
        """Return all that is known of the call in a permission request. A request with a new id emits no event."""
        id = str(update.get("toolCallId"))
        call = self._merge(id, update)
        if id in self._pending:
            self._emit_use(id)
        elif "toolCallId" not in update:
            del self._open[id]
        return call

    def flush(self) -> None:
        """Emit the pending calls, because the agent has moved on."""
        for id in list(self._pending):
            self._emit_use(id)

    def _merge(self, id: str, update: Json) -> Json:
        fields = {name: value for name, value in update.items() if value is not None}
        call = self._normalise(self._open.get(id, {}) | fields)
        if not call.get("name") and len(str(call.get("title", "")).split()) == 1 and "rawInput" not in update:
            call["name"] = call["title"]  # Later titles describe the work, and do not name the tool.
        self._open[id] = call
        return call

    def _emit_use(self, id: str) -> None:
        if id in self._pending:
            self._pending.remove(id)
        if id not in self._emitted:
            self._emitted.add(id)
            self._emit(ToolUse(id, tool_name(self._open[id]), _tool_input(self._open[id])))


def tool_name(call: Json) -> str:
    kind = None if call.get("kind") == "other" else call.get("kind")
    return one_line(str(call.get("name") or kind or call.get("title") or "tool"), 80)


def _content_text(call: Json) -> str:
    texts = (as_dict(each.get("content", each)).get("text") for each in as_dicts(call.get("content")))
    return "\n".join(text for text in texts if isinstance(text, str))


def _tool_input(call: Json) -> Json:
    """Return the call's input, or else its title, which may still say what the call does."""
    if given := call.get("rawInput"):
        return given if isinstance(given, dict) else {"input": given}
    title = call.get("title")
    return {"title": title} if title and title != tool_name(call) else {}


def _tool_output(call: Json) -> str:
    raw = call.get("rawOutput") or ""
    return _content_text(call) or (raw if isinstance(raw, str) else to_json(raw).decode())


def as_dict(value: Any) -> Json:
    """Return `value` if it is a dict, or else an empty dict. Agents do not always follow the schema."""
    return value if isinstance(value, dict) else {}


def as_dicts(value: Any) -> list[Json]:
    """Return the dicts in a list. A single dict counts as a list of one."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


Action = tuple[Literal["command", "read", "write", "tool"], str, str]  # The arguments of `Cli.refusal`.

_FILE_ACTIONS: dict[str, Literal["read", "write"]] = {
    **dict.fromkeys(["read", "search"], "read"),
    **dict.fromkeys(["edit", "delete", "move"], "write"),
}
_PATH_KEYS = "path", "file_path", "filePath", "filepath"
_FOLDER_KEYS = "cwd", "workdir", "dir_path", "directory"


def requested_actions(call: Json) -> list[Action]:
    """Return what the call needs permission for.

    The title is never used as a command or a path, because it may be truncated or written by the model.
    """
    kind, input = str(call.get("kind")), as_dict(call.get("rawInput"))
    command = input.get("command")
    if kind == "execute" and command and isinstance(command, str | list):
        line = command if isinstance(command, str) else shlex.join(map(str, command))
        return [("command", line, "".join(f"in {input[name]}" for name in _FOLDER_KEYS if input.get(name)))]
    paths = [each.get("path") for each in as_dicts(call.get("locations")) + as_dicts(call.get("content"))]
    paths = [each for each in paths if each] or [input.get(name) for name in _PATH_KEYS]
    paths = list(dict.fromkeys(each for each in paths if each and isinstance(each, str)))
    if kind in _FILE_ACTIONS and len(paths) >= (2 if kind == "move" else 1):
        return [(_FILE_ACTIONS[kind], str(path), "") for path in paths]
    raw_input = to_json(call["rawInput"]).decode() if call.get("rawInput") else None
    details = call.get("title"), _content_text(call), raw_input
    return [("tool", tool_name(call), "\n".join(dict.fromkeys(str(each) for each in details if each)))]


def is_multiple_choice(call: Json, options: list[Json]) -> bool:
    """Return whether the request is a question for the user. Agents send those as permission requests too."""
    answers = sum(option.get("kind") == "allow_once" for option in options)
    return answers > 1 and str(call.get("kind")) not in (*_FILE_ACTIONS, "execute", "fetch")


def select_option(kind: str, options: list[Json]) -> Json | None:
    """Return the response that selects the first option of this kind, if there is one."""
    for option in options:
        if option.get("kind") == kind:
            return {"outcome": "selected", "optionId": option.get("optionId")}
    return None
