"""The tool calls of an ACP agent, as events."""

import shlex
from collections.abc import Callable
from typing import Any, Literal

from seamline._util import Json
from seamline.subagents import ToolOutput, ToolUse
from seamline.text import one_line, to_json


class ToolCalls:
    """A call comes in pieces. It makes one `ToolUse`, once its input is known, and one `ToolOutput`."""

    def __init__(self, emit: Callable[[ToolUse | ToolOutput], None], amend: Callable[[Json], Json]) -> None:
        self._emit, self._amend = emit, amend
        self._open: dict[str, Json] = {}
        self._shown: set[str] = set()  # Also those that have ended.
        self._withheld: list[str] = []

    def update(self, update: Json) -> None:
        id, status = str(update.get("toolCallId")), update.get("status")
        if id in self._shown and id not in self._open:
            if update["sessionUpdate"] != "tool_call" or status in ("completed", "failed"):
                return
            self._shown.remove(id)  # Some models give every call the same id.
        call = self._merged(id, update)
        if status in ("completed", "failed"):
            self._show(id)
            self._emit(ToolOutput(id, _output(call), status == "failed"))
            del self._open[id]
        elif call.get("rawInput") or not (status == "pending" or (id in self._withheld and "content" in update)):
            self._show(id)
        elif id not in self._withheld:  # Its input is still being written.
            self._withheld.append(id)

    def asked_about(self, update: Json) -> Json:
        """All that is known of the call. A question may have an id of its own, which makes no event."""
        id = str(update.get("toolCallId"))
        call = self._merged(id, update)
        if id in self._withheld:
            self._show(id)
        elif "toolCallId" not in update:
            del self._open[id]
        return call

    def flush(self) -> None:
        """The agent has gone on to something else."""
        for id in list(self._withheld):
            self._show(id)

    def _merged(self, id: str, update: Json) -> Json:
        call = self._amend(self._open.get(id, {}) | {name: it for name, it in update.items() if it is not None})
        if not call.get("name") and len(str(call.get("title", "")).split()) == 1 and "rawInput" not in update:
            call["name"] = call["title"]  # A later title tells what it does, and no longer which tool it is.
        self._open[id] = call
        return call

    def _show(self, id: str) -> None:
        if id in self._withheld:
            self._withheld.remove(id)
        if id not in self._shown:
            self._shown.add(id)
            self._emit(ToolUse(id, name_of(self._open[id]), _input(self._open[id])))


def name_of(call: Json) -> str:
    kind = None if call.get("kind") == "other" else call.get("kind")
    return one_line(str(call.get("name") or kind or call.get("title") or "tool"), 80)


def text_of(call: Json) -> str:
    texts = (mapping(each.get("content", each)).get("text") for each in mappings(call.get("content")))
    return "\n".join(text for text in texts if isinstance(text, str))


def _input(call: Json) -> Json:
    """With none, the title may still tell what the call does."""
    if given := call.get("rawInput"):
        return given if isinstance(given, dict) else {"input": given}
    title = call.get("title")
    return {"title": title} if title and title != name_of(call) else {}


def _output(call: Json) -> str:
    raw = call.get("rawOutput") or ""
    return text_of(call) or (raw if isinstance(raw, str) else to_json(raw).decode())


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[Json]:
    """One alone counts as a list of one."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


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
