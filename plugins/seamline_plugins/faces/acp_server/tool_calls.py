"""One tool call, as an editor shows it."""

import os
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal

from acp import schema

from seamline.llm import ToolCall
from seamline.text import one_line, well_formed
from seamline.user import Display
from seamline_plugins.faces.acp_server.content import fenced, shown, text_block

PROGRESS_LINES = 20
Kind = Literal["read", "edit", "search", "execute", "fetch", "other"]

# A tool with a prefix may work in another world, so it is "other", and its paths are not offered as this machine's.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["read", "lsp", "skill"], "read"),
    **dict.fromkeys(["write", "edit"], "edit"),
    **dict.fromkeys(["grep", "glob"], "search"),
    **dict.fromkeys(["bash", "pwsh", "persistent_bash", "persistent_pwsh", "terminal", "job"], "execute"),
    **dict.fromkeys(["web_fetch", "web_search"], "fetch"),
}
_IN_A_TITLE = ("action", "agent", "task", "command", "pattern", "query", "url", "path", "name")


class Card:
    def __init__(self, id: str, call: ToolCall, cwd: str) -> None:
        self.id = id
        self.call = call
        self.kind = _KINDS.get(call.name, "other")
        self.texts = {key: well_formed(value) for key, value in (call.input or {}).items() if isinstance(value, str)}
        is_in_a_file = self.kind != "other" and "path" in self.texts
        self.path = os.path.normpath(os.path.join(cwd, self.texts["path"])) if is_in_a_file else None
        self.changes: dict[str, tuple[str | None, str]] = {}  # By path: the text before the call, and now.
        self.progress = deque[str](maxlen=PROGRESS_LINES)

    @property
    def title(self) -> str:
        if self.kind == "execute" and self.texts.keys() & {"action", "command"} == {"command"}:
            return one_line(self.texts["command"]) or self.call.name
        return one_line(" ".join([self.call.name, *(self.texts[key] for key in _IN_A_TITLE if key in self.texts)]))

    def note_change(self, path: str, old: str | None, new: str) -> None:
        first = self.changes[path][0] if path in self.changes else old
        self.changes[path] = first, new

    def start(self) -> schema.ToolCallStart:
        return schema.ToolCallStart(**self._fields(), status="in_progress")

    def asking(self, question: str) -> schema.ToolCallUpdate:
        """Whole, for a client that decides from the request alone."""
        fields = self._fields()
        fields["content"].insert(0, _verbatim(question))
        if self.kind == "other":  # Its title may not say what is wanted, as when a subagent asks to run a command.
            fields["title"] = one_line(question)
        return schema.ToolCallUpdate(**fields, status="pending")

    def going_on(self) -> schema.ToolCallProgress:
        return schema.ToolCallProgress(
            tool_call_id=self.id, title=self.title, status="in_progress", content=self._fields()["content"]
        )

    def end(self, blocks: list[dict[str, Any]], is_error: bool) -> schema.ToolCallProgress:
        content: list[Any] = [_diff(path, *texts) for path, texts in self.changes.items()]
        if not (content or is_error):
            content = self._intended()
        content += [
            _verbatim(block.text) if block.type == "text" else schema.ContentToolCallContent(content=block)
            for block in shown(blocks)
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
            "content": [_verbatim("\n".join(self.progress))] if self.progress else self._intended(),
        }

    def _intended(self) -> list[Any]:
        """The change as the arguments give it. That is all there is before it is made, and in an old log."""
        new = self.texts.get("content", self.texts.get("new"))
        if self.kind == "edit" and self.path and new is not None:
            return [_diff(self.path, self.texts.get("old"), new)]
        return []


def shown_alone(id: str, display: Display) -> schema.ToolCallStart:
    """The protocol has no display, so it is a call that is over."""
    text = fenced(display.text) if display.kind == "diff" else display.text or _table(display.rows)
    [block] = shown([display.image.as_json() if display.image else {"type": "text", "text": text}])
    content = [schema.ContentToolCallContent(content=block)]
    title = one_line(display.title) or display.kind.title()
    return schema.ToolCallStart(tool_call_id=id, title=title, status="completed", content=[*content])


def _table(rows: Sequence[Sequence[str]]) -> str:
    """In Markdown."""
    lines = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    if lines:
        lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _verbatim(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=text_block(fenced(text)))


def _diff(path: str, old: str | None, new: str) -> schema.FileEditToolCallContent:
    return schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)
