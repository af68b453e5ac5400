"""Shows the difference between two requests as a readable diff."""

import difflib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from seamline.diffs import MAX_COMPARED, excerpt
from seamline.llm import Audio, Block, Image, Message, Reasoning, Request, ToolCall, ToolResult
from seamline.sessions import Recording
from seamline.text import inert, same_start, well_formed

MAX_LINES = 120
MAX_WIDTH = 240
# Logs of release 0.1.0 lack this last line of an error. It comes from the tools, which are compared anyway.
_USAGE_NOTE = r"\n{1,2}\[(Call [\w-]+ like this|The tools are): .*\]\Z"


class Differ:
    """Compares the requests of a session in order, skipping the messages that matched in the previous request."""

    def __init__(self, to_recorded: Callable[[str], str]) -> None:
        self._to_recorded = to_recorded
        self._matched: tuple[Sequence[Message], Sequence[Message]] = [], []  # The recorded and the new messages.

    def diff(self, recorded: Request, now: Request) -> str:
        done = len(self._matched[0])
        if (recorded.messages[:done], now.messages[:done]) != self._matched:
            done = 0
        old, new = (replace(each, messages=each.messages[done:]) for each in (recorded, now))
        if diff(old, new, self._to_recorded):
            return diff(recorded, now, self._to_recorded)  # The full diff numbers the messages from the start.
        self._matched = recorded.messages, now.messages
        return ""


def diff(recorded: Request, now: Request, to_recorded: Callable[[str], str]) -> str:
    """Return the diff, or "" if the model would see no difference. `to_recorded` normalises the paths in both."""
    if _visible_parts(recorded) == _visible_parts(now):
        return ""
    old, new = ({title: to_recorded(text) for title, text in _sections(each)} for each in (recorded, now))
    lines = [line for title in old | new for line in _diff_section(title, old.get(title), new.get(title))]
    more = [f"[and {len(lines) - MAX_LINES:,} more lines]"] if lines[MAX_LINES:] else []
    return "\n".join(["--- recorded", "+++ now", *map(inert, lines[:MAX_LINES]), *more]) if lines else ""


def _model_name(request: Request) -> str:
    return request.model if request.route == Recording.ROUTE else f"{request.route}/{request.model}"


def _visible_parts(request: Request) -> tuple[object, ...]:
    messages = [(message.role, tuple(message.content)) for message in request.messages]
    return _model_name(request), request.options, request.system, list(request.tools), messages


def _sections(request: Request) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each part of a request."""
    yield "model", _model_name(request)
    yield from ((f"option {name}", _as_json(value)) for name, value in request.options.items())
    yield "system prompt", request.system
    yield from ((f"tool {tool.name}", f"{tool.description}\n{_as_json(tool.parameters)}") for tool in request.tools)
    names: dict[str, str] = {}
    for number, message in enumerate(request.messages, 1):
        names |= {call.id: call.name for call in message.tool_calls}
        results = [f"the result of {names.get(block.id)}" for block in message.content if isinstance(block, ToolResult)]
        source = "".join(results) or f"from the {message.role}"
        yield f"message {number}, {source}", "\n".join(map(_block_text, message.content))


def _block_text(block: Block) -> str:
    if isinstance(block, ToolCall):
        return f"[calls {block.name} as {block.id}] {block.arguments}"
    if isinstance(block, ToolResult):
        text = "\n".join(map(_block_text, block.content))
        return f"[error] {re.sub(_USAGE_NOTE, '', text)}" if block.is_error else text
    if isinstance(block, Image | Audio):
        return f"[{block.media_type}, checksum {zlib.crc32(block.data.encode()):08x}]"
    text = well_formed(block.text)
    return f"[thinks] {text}" if isinstance(block, Reasoning) else text


def _as_json(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)


def _diff_section(title: str, old: str | None, new: str | None) -> Iterator[str]:
    if old == new:
        return
    yield f"@@ {title} @@"
    before, after = ([] if text is None else text.split("\n") for text in (old, new))
    if title.startswith("tool ") and not (before and after):  # For an added or removed tool, one line is enough.
        before, after = before[:1], after[:1]
    start = max(0, same_start(before, after) - 2)
    compared = slice(start, start + MAX_COMPARED)
    column = len((old or "")[: same_start(old or "", new or "")].rpartition("\n")[2])
    for line in list(difflib.unified_diff(before[compared], after[compared], n=2, lineterm=""))[3:]:
        yield "…" if line.startswith("@@") else line[0] + excerpt(line[1:], column, MAX_WIDTH)
