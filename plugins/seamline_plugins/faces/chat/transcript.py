"""Draws a session's events as rows: messages, replies, and tool calls with their changes or last output."""

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from rich.text import Text

from seamline._util import Json, event_types
from seamline.llm import Citation, Search, ToolCall, format_sources
from seamline.sessions import Event
from seamline.subagents import progress_line
from seamline.text import counted, one_line
from seamline.user import Display
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.markdown import MarkdownStream, markdown
from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, ERROR, SUCCESS, WARNING, Rows, clip, paragraph, styled
from seamline_plugins.faces.chat.terminal.output import Scrollback

REPLAYED_TURNS, MAX_REPLAYED_EVENTS = 3, 80
THOUGHT_ROWS, MAX_THOUGHT_LENGTH = 2, 2000
OUTPUT_LINES, FAILURE_LINES = 3, 6
_WORKING = "Working"
_MODEL_ERRORS = ("AUTH", "MODEL_NOT_FOUND", "QUOTA")
_SELF_DISPLAYING = ("ask_user", "display")  # The user sees their effect, so they get no line.
_COUNT_ONLY = ("read", "grep", "glob", "skill", "lsp", "web_fetch", "web_search")  # Show only a line count.


class Transcript:
    def __init__(self, out: Scrollback, is_plain: bool) -> None:
        self.calls = ToolCallRenderer(out, announces_all=is_plain)
        self.activity = _WORKING
        self._out = out
        self._reply: MarkdownStream | None = None
        self._has_searched = False  # In the reply that is streaming.
        self._thought = ""
        self._awaits_task = False  # Whether the next message is from the user, and not a plugin's note to the model.
        self._last_failure = ""  # Kept so that an error which also ends the turn is not shown twice.

    def on_event(self, event: Event) -> None:
        width = self._out.width
        match event.type, event.data:
            case event_types.ASSISTANT_CHUNK, {"chunk": chunk}:
                self._on_chunk(chunk)
            case event_types.ASSISTANT_MESSAGE, {"content": content}:
                if not self._end_reply():
                    for search in event.data.get("searches", ()):
                        self.calls.show_search(Search.from_json(search))
                    self._out.write(markdown(_text_of(content), width))
                if sources := format_sources(map(Citation.from_json, event.data.get("citations", ()))):
                    self._out.write(paragraph(sources, width))
            case event_types.TURN_START, _:
                self._awaits_task, self._last_failure = True, ""
            case event_types.USER_MESSAGE, {"content": content} if self._awaits_task or event.data.get("steers"):
                self._awaits_task = False
                self._out.write(blocks.message(_text_of(content), width))
            case event_types.USER_MESSAGE, {"content": content} if "undo" not in event.data:
                self._out.write(paragraph(one_line(_text_of(content)), width))
            case event_types.USER_DISPLAY, _:
                self._out.write(blocks.display(Display.from_json(event.data), width))
            case event_types.REQUEST_RETRY, {"error": error, "attempt": attempt, "retries": retries, "wait": wait}:
                prefix = "The reply above broke off, and does not count. " if self._end_reply() else ""
                text = f"{prefix}Retry {attempt} of {retries} in {wait:g} s. {one_line(_format_error(error), 300)}"
                self._out.write(paragraph(text, width, WARNING, "↻ "))
            case event_types.HISTORY_REPLACE, {"reason": "compaction"}:
                self._out.write(paragraph("A summary has replaced the earlier messages.", width))
            case event_types.TURN_END, {"outcome": outcome}:
                self._end_turn(outcome, event.data.get("error"))
            case _:
                self.calls.on_event(event)

    async def replay(self, events: AsyncIterator[Event]) -> None:
        """Draw the end of an earlier conversation. Only complete messages are drawn, not failed attempts."""
        last = deque[Event](maxlen=MAX_REPLAYED_EVENTS)
        turns = 0
        async for event in events:
            if event.type == event_types.TURN_START:
                turns += 1
            if not event.type.startswith((event_types.ASSISTANT_CHUNK, "request/", event_types.SUBAGENT_EVENT)):
                last.append(event)
        starts = [index for index, event in enumerate(last) if event.type == event_types.TURN_START][-REPLAYED_TURNS:]
        if turns > len(starts):
            self._out.write(paragraph('… "seamline sessions show" prints the earlier turns.', self._out.width))
        for event in list(last)[starts[0] if starts else 0 :]:
            self.on_event(event)
        self.calls.clear()  # The process died during these calls.

    def show_failure(self, code: str, message: str) -> None:
        self._last_failure = f"{code}: {message}"
        self._out.write(blocks.failure(self._last_failure, self._out.width))

    def unfinished_rows(self) -> Rows:
        width = self._out.width
        if self._reply and (rest := self._reply.rest(width)):
            return self._out.with_gap(rest, self._reply)
        thought = paragraph(" ".join(self._thought.split()), width, f"italic {DIM}") if self._thought else []
        return self._out.with_gap(thought[-THOUGHT_ROWS:] + self.calls.running_rows())

    def _on_chunk(self, chunk: Json) -> None:
        match chunk:
            case {"type": "text-delta", "text": text}:
                self._reply, self._thought = self._reply or MarkdownStream(), ""
                self.activity = "Writing"
                self._out.write(self._reply.feed(text, self._out.width), self._reply)
            case {"type": "reasoning-delta", "text": text}:
                if len(self._thought) >= MAX_THOUGHT_LENGTH:
                    self._thought = self._thought[-MAX_THOUGHT_LENGTH // 4 :]
                self._thought, self.activity = self._thought + text[-MAX_THOUGHT_LENGTH:], "Thinking"
            case {"type": "tool-call-delta", "name": name} if name:
                self.activity = f"Preparing {one_line(name, 40)}"
            case {"type": "search"}:
                self._end_reply()
                self._has_searched = True
                self.calls.show_search(Search.from_json(chunk))

    def _end_reply(self) -> bool:
        """Finish drawing the streamed reply, and return whether there was one."""
        reply, self._reply, self._thought, self.activity = self._reply, None, "", _WORKING
        has_searched, self._has_searched = self._has_searched, False
        if reply:
            self._out.write(reply.rest(self._out.width), reply)
        return reply is not None or has_searched

    def _end_turn(self, outcome: str, error: dict[str, str] | None) -> None:
        self._end_reply()
        self.calls.clear()
        if outcome == "aborted":
            self._out.write(paragraph("Interrupted.", self._out.width, WARNING))
        elif error and _format_error(error) != self._last_failure:
            advice = "\n/model chooses another model, and /setup a default." if error["code"] in _MODEL_ERRORS else ""
            self._out.write(blocks.failure(_format_error(error) + advice, self._out.width))


def _text_of(content: list[Json]) -> str:
    return "".join(block["text"] for block in content if block["type"] == "text")


def _format_error(error: dict[str, str]) -> str:
    return f"{error['code']}: {error['message']}"


@dataclass(eq=False)
class _Call:
    call: ToolCall
    changes: list[Json] = field(default_factory=list)
    is_announced: bool = False

    def title(self, mark: str, style: str) -> Text:
        return Text.assemble((f"{mark} ", style), (one_line(self.call.name), "bold"), " ", styled(self.call.gist))


class ToolCallRenderer:
    """Draws a line for each tool call of the agent and its subagents."""

    def __init__(self, out: Scrollback, announces_all: bool) -> None:
        self._out = out
        self._announces_all = announces_all  # Write a line when a call starts. The plain view has no live area.
        self._running: dict[str, _Call] = {}
        self._group = object()

    def on_event(self, event: Event) -> None:
        match event.type, event.data:
            case event_types.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
                self._running[id] = call = _Call(ToolCall(id, name, arguments))
                if self._announces_all and name not in _SELF_DISPLAYING:
                    self._announce(call)
            case event_types.TOOL_RESULT, {"id": id, "content": content, "is_error": is_error} if id in self._running:
                output = "".join(block.get("text", f"[{block['type']}]") for block in content)
                self._end(self._running.pop(id), output, is_error)
            case event_types.FS_DIFF, change:
                self._add_change(change)
            case event_types.SUBAGENT_START, _:
                for call in self._running.values():
                    self._announce(call)
        if line := progress_line(event):
            self._out.write([clip(styled(line, DIM), self._out.width)], self._group)

    def show_search(self, search: Search) -> None:
        mark = ("✗ ", ERROR) if search.error else ("● ", SUCCESS)
        title = Text.assemble(mark, ("web_search", "bold"), " ", styled(search.gist))
        self._out.write([clip(title, self._out.width)], self._group)

    def clear(self) -> None:
        self._running.clear()

    def running_rows(self) -> Rows:
        waiting = (call for call in self._running.values() if not call.is_announced)
        return [clip(call.title("○", ACCENT), self._out.width) for call in waiting]

    def _add_change(self, change: Json) -> None:
        if writers := [call for call in self._running.values() if "path" in (call.call.input or {})]:
            writers[0].changes.append(change)
        else:
            self._out.write(self._change_rows(change, is_named=True), self._group)

    def _announce(self, call: _Call) -> None:
        if not call.is_announced:
            call.is_announced = True
            self._out.write([clip(call.title("●", ACCENT), self._out.width)], self._group)

    def _end(self, call: _Call, output: str, is_error: bool) -> None:
        name, width = call.call.name, self._out.width
        if name in _SELF_DISPLAYING and not is_error:
            return
        note = Text()
        rows = [row for each in call.changes for row in self._change_rows(each, is_named=len(call.changes) > 1)]
        if is_error:
            rows += _output_tail(output, FAILURE_LINES, ERROR, width)
        elif call.changes:
            note = Text(" ") + blocks.diff_stat([line for each in call.changes for line in each["lines"]])
        elif name in _COUNT_ONLY:
            summary = counted(output.rstrip().count("\n") + 1, "line") if "\n" in output else one_line(output, 30)
            note = styled(f"  {summary}", DIM)
        else:
            rows += _output_tail(output, OUTPUT_LINES, DIM, width)
        title = call.title("✗", ERROR) if is_error else call.title("●", SUCCESS)
        if is_error or not call.is_announced:
            rows.insert(0, clip(title, max(1, width - note.cell_len)) + note)
        needs_gap = len(rows) > 1 and not call.is_announced  # A call with details has blank rows around it.
        self._out.write(rows, None if needs_gap else self._group)

    def _change_rows(self, change: Json, is_named: bool) -> Rows:
        rows = blocks.change(change["lines"], self._out.width)
        if is_named:
            rows.insert(0, styled(f"  {one_line(change['path'])}", "bold") + blocks.diff_stat(change["lines"]))
        return rows


def _output_tail(output: str, limit: int, style: str, width: int) -> Rows:
    """Return the last lines, since a command prints its result last."""
    lines = [line for line in output.split("\n") if line.strip()]
    if style == ERROR and len(lines) == 1:  # A tool's error message, which is worth showing in full.
        return paragraph(one_line(lines[0], 500), width, style, "  ")
    rows = [clip(styled(f"  {line[: 2 * width].rstrip()}", style), width) for line in lines[-limit:]]
    if len(lines) > limit:
        rows.insert(0, styled(f"  … {counted(len(lines) - limit, 'earlier line')}", DIM))
    return rows
