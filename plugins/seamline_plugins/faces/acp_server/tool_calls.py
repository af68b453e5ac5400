"""Builds the updates with which an editor shows a tool call."""

import os
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal

from acp import schema

from seamline.llm import Search, ToolCall
from seamline.text import one_line, well_formed
from seamline.user import Display
from seamline_plugins.faces.acp_server.content import code_block, text_block, to_acp_blocks

PROGRESS_LINES = 20
Kind = Literal["read", "edit", "search", "execute", "fetch", "other"]

# A prefixed tool may work in another world. Its kind is "other", so the editor does not treat its paths as local.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["read", "lsp", "skill"], "read"),
    **dict.fromkeys(["write", "edit"], "edit"),
    **dict.fromkeys(["grep", "glob"], "search"),
    **dict.fromkeys(["bash", "pwsh", "persistent_bash", "persistent_pwsh", "terminal", "job"], "execute"),
    **dict.fromkeys(["web_fetch", "web_search"], "fetch"),
}
_TITLE_ARGUMENTS = ("action", "agent", "task", "command", "pattern", "query", "url", "path", "name")


class ToolCallView:
    def __init__(self, id: str, call: ToolCall, cwd: str) -> None:
        self.id = id
        self.call = call
        self.kind = _KINDS.get(call.name, "other")
        self.strings = {key: well_formed(value) for key, value in (call.input or {}).items() if isinstance(value, str)}
        has_file = self.kind != "other" and "path" in self.strings
        self.path = os.path.normpath(os.path.join(cwd, self.strings["path"])) if has_file else None
        self.changes: dict[str, tuple[str | None, str]] = {}  # The old and new text, by path.
        self.progress = deque[str](maxlen=PROGRESS_LINES)

    @property
    def title(self) -> str:
        if self.kind == "execute" and self.strings.keys() & {"action", "command"} == {"command"}:
            return one_line(self.strings["command"]) or self.call.name
        details = (self.strings[key] for key in _TITLE_ARGUMENTS if key in self.strings)
        return one_line(" ".join([self.call.name, *details]))

    def add_change(self, path: str, old: str | None, new: str) -> None:
        first = self.changes[path][0] if path in self.changes else old
        self.changes[path] = first, new

    def start(self) -> schema.ToolCallStart:
        return schema.ToolCallStart(**self._fields(), status="in_progress")

    def permission_request(self, question: str) -> schema.ToolCallUpdate:
        """Describe the complete call, since a client may decide from the request alone."""
        fields = self._fields()
        fields["content"].insert(0, code_content(question))
        if self.kind == "other":  # The usual title may hide the question, as when a subagent wants to run a command.
            fields["title"] = one_line(question)
        return schema.ToolCallUpdate(**fields, status="pending")

    def in_progress(self) -> schema.ToolCallProgress:
        content = self._fields()["content"]
        return schema.ToolCallProgress(tool_call_id=self.id, title=self.title, status="in_progress", content=content)

    def end(self, blocks: list[dict[str, Any]], is_error: bool) -> schema.ToolCallProgress:
        content: list[Any] = [_diff(path, *strings) for path, strings in self.changes.items()]
        if not (content or is_error):
            content = self._diff_from_arguments()
        content += [
            code_content(block.text) if block.type == "text" else schema.ContentToolCallContent(content=block)
            for block in to_acp_blocks(blocks)
        ]
        status: Literal["failed", "completed"] = "failed" if is_error else "completed"
        return schema.ToolCallProgress(tool_call_id=self.id, title=self.title, status=status, content=content)

    def _fields(self) -> dict[str, Any]:
        input = self.call.input or {}
        line = next((each for each in (input.get("line"), input.get("offset")) if type(each) is int and each > 0), None)
        return {
            "tool_call_id": self.id,
            "title": self.title,
            "name": self.call.name,
            "kind": self.kind,
            "locations": [schema.ToolCallLocation(path=self.path, line=line)] if self.path else None,
            "raw_input": self.call.input,
            "content": [code_content("\n".join(self.progress))] if self.progress else self._diff_from_arguments(),
        }

    def _diff_from_arguments(self) -> list[Any]:
        """Return the change that the arguments describe. No fuller diff exists before the write, or in a stored log."""
        new = self.strings.get("content", self.strings.get("new"))
        if self.kind == "edit" and self.path and new is not None:
            return [_diff(self.path, self.strings.get("old"), new)]
        return []


def display_update(id: str, display: Display) -> schema.ToolCallStart:
    """Present a display as a completed tool call, since ACP has no displays."""
    text = code_block(display.text) if display.kind == "diff" else display.text or _markdown_table(display.rows)
    [block] = to_acp_blocks([display.image.as_json() if display.image else {"type": "text", "text": text}])
    content = [schema.ContentToolCallContent(content=block)]
    title = one_line(display.title) or display.kind.title()
    return schema.ToolCallStart(tool_call_id=id, title=title, status="completed", content=[*content])


def search_update(id: str, search: Search) -> schema.ToolCallStart:
    """Present a search that the model's vendor ran as a tool call that has ended."""
    title = well_formed(f"web_search {search.gist}")
    return schema.ToolCallStart(
        tool_call_id=id, title=title, kind="fetch", status="failed" if search.error else "completed"
    )


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    lines = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    if lines:
        lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def code_content(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=text_block(code_block(text)))


def _diff(path: str, old: str | None, new: str) -> schema.FileEditToolCallContent:
    return schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)
