"""Tool calls, the agent's and its subagents': a line for each, with its change or the end of its output."""

from dataclasses import dataclass, field

from rich.text import Text

from seamline._util import Json
from seamline._util.events import EventType
from seamline.llm import ToolCall
from seamline.sessions import Event
from seamline.subagents import progress_line
from seamline.text import counted, one_line
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.rows import ACCENT, BAD, GOOD, QUIET, Rows, clipped, remark, styled
from seamline_plugins.faces.chat.terminal.scrollback import Scrollback

OUTPUT_LINES, FAILURE_LINES = 3, 6
_SEEN_ANYWAY = ("ask_user", "display")
_ONLY_COUNTED = ("read", "grep", "glob", "skill", "lsp", "web_fetch", "web_search")


@dataclass(eq=False)
class _Call:
    call: ToolCall
    changes: list[Json] = field(default_factory=list)
    is_announced: bool = False

    def title(self, mark: str, style: str) -> Text:
        return Text.assemble((f"{mark} ", style), (one_line(self.call.name), "bold"), " ", styled(self.call.gist))


class Calls:
    def __init__(self, out: Scrollback, announces_all: bool) -> None:
        self._out = out
        self._announces_all = announces_all  # At its start, where there is no live part to show that it runs.
        self._running: dict[str, _Call] = {}
        self._group = object()

    def on_event(self, event: Event) -> None:
        match event.type, event.data:
            case EventType.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
                self._running[id] = call = _Call(ToolCall(id, name, arguments))
                if self._announces_all and name not in _SEEN_ANYWAY:
                    self._announce(call)
            case EventType.TOOL_RESULT, {"id": id, "content": content, "is_error": is_error} if id in self._running:
                output = "".join(block.get("text", f"[{block['type']}]") for block in content)
                self._end(self._running.pop(id), output, is_error)
            case EventType.FS_DIFF, change:
                self._note(change)
            case EventType.SUBAGENT_START, _:
                for call in self._running.values():
                    self._announce(call)
        if line := progress_line(event):
            self._out.write([clipped(styled(line, QUIET), self._out.width)], self._group)

    def forget(self) -> None:
        self._running.clear()

    def running(self) -> Rows:
        waiting = (call for call in self._running.values() if not call.is_announced)
        return [clipped(call.title("○", ACCENT), self._out.width) for call in waiting]

    def _note(self, change: Json) -> None:
        if writers := [call for call in self._running.values() if "path" in (call.call.input or {})]:
            writers[0].changes.append(change)
        else:
            self._out.write(self._changed(change, is_named=True), self._group)

    def _announce(self, call: _Call) -> None:
        if not call.is_announced:
            call.is_announced = True
            self._out.write([clipped(call.title("●", ACCENT), self._out.width)], self._group)

    def _end(self, call: _Call, output: str, is_error: bool) -> None:
        name, width = call.call.name, self._out.width
        if name in _SEEN_ANYWAY and not is_error:
            return
        note = Text()
        rows = [row for each in call.changes for row in self._changed(each, is_named=len(call.changes) > 1)]
        if is_error:
            rows += _end_of(output, FAILURE_LINES, BAD, width)
        elif call.changes:
            note = Text(" ") + blocks.tally([line for each in call.changes for line in each["lines"]])
        elif name in _ONLY_COUNTED:
            summary = counted(output.rstrip().count("\n") + 1, "line") if "\n" in output else one_line(output, 30)
            note = styled(f"  {summary}", QUIET)
        else:
            rows += _end_of(output, OUTPUT_LINES, QUIET, width)
        title = call.title("✗", BAD) if is_error else call.title("●", GOOD)
        if is_error or not call.is_announced:
            rows.insert(0, clipped(title, max(1, width - note.cell_len)) + note)
        if len(rows) > 1 and not call.is_announced:  # One with more to say stands apart.
            self._out.write(rows)
        else:
            self._out.write(rows, self._group)

    def _changed(self, change: Json, is_named: bool) -> Rows:
        rows = blocks.change(change["lines"], self._out.width)
        if is_named:
            rows.insert(0, styled(f"  {one_line(change['path'])}", "bold") + blocks.tally(change["lines"]))
        return rows


def _end_of(output: str, most: int, style: str, width: int) -> Rows:
    """A command gives its verdict last."""
    lines = [line for line in output.split("\n") if line.strip()]
    if style == BAD and len(lines) == 1:  # A tool's own words, which say what is wrong.
        return remark(one_line(lines[0], 500), width, style, "  ")
    rows = [clipped(styled(f"  {line[: 2 * width].rstrip()}", style), width) for line in lines[-most:]]
    if len(lines) > most:
        rows.insert(0, styled(f"  … {counted(len(lines) - most, 'earlier line')}", QUIET))
    return rows
