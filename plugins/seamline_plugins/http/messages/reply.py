"""The seam's chunks as the events of a message."""

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from seamline._util import Json
from seamline.llm import (
    BlockEnd,
    Chunk,
    Finish,
    LlmError,
    Reasoning,
    ReasoningDelta,
    Request,
    Source,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)
from seamline.text import from_json, one_line, to_json, well_formed
from seamline_plugins.http.messages.schema import Ask

_STOP_REASONS = {"stop": "end_turn", "tool-calls": "tool_use", "length": "max_tokens"}


class State(NamedTuple):
    source: Source  # The seam gives `replay` to nothing else.
    reasoning: str = ""  # What the caller was not shown.
    replay: Any = None

    def packed(self) -> str:
        payload = base64.b64encode(to_json(list(self))).decode()
        return f"{_label(payload)}.{payload}"


def unpacked(text: str) -> State | None:
    """None for what another server made, and for what was damaged on its way."""
    label, _, payload = text.rpartition(".")
    if not payload.isascii() or label != _label(payload):
        return None
    try:
        match from_json(base64.b64decode(payload)):
            case [[str(route), str(protocol), str(model)], str(reasoning), replay]:
                return State(Source(route, protocol, model), reasoning, replay)
    except ValueError:
        pass
    return None


def _label(payload: str) -> str:
    """The format, and a checksum. It needs no secret, so the state outlives the server and its token."""
    return f"seamline1.{hashlib.sha256(payload.encode()).hexdigest()[:16]}"


class ReplyWriter:
    """Text and thinking pass at once, and one block at a time.

    From the first tool call on, blocks wait for the finish: calls may come interleaved, cut off or malformed, and
    the caller must get only whole ones.
    """

    def __init__(self, ask: Ask, request: Request) -> None:
        self.request = request
        self.has_thinking_blocks = ask.wants_thinking  # Other callers take the first block for the answer.
        self.shows_thinking = self.has_thinking_blocks and not (ask.thinking and ask.thinking.display == "omitted")
        self.count = 0  # Of the blocks that have ended, so the index of the next.
        self.open: tuple[int | None, str] | None = None  # The seam's index and our type of the block being sent.
        self.unshown: list[str] = []
        self.half = ""  # Of a surrogate pair, which two deltas may share.
        self.held: dict[int, Text | Reasoning | ToolCall] = {}
        self.held_from: int | None = None
        self.usage = Usage()

    def start(self) -> Json:
        """Most protocols count the prompt only at the end, so the counts come in `message_delta`."""
        model = f"{self.request.route}/{self.request.model}"
        message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model, "content": []}
        unknown = {"stop_reason": None, "stop_sequence": None, "usage": _counts(Usage())}
        return {"type": "message_start", "message": message | unknown}

    def write(self, chunk: Chunk) -> Iterator[Json]:
        match chunk:
            case TextDelta(text, index) if not self._is_held(index):
                yield from self._text(index, text)
            case ReasoningDelta(text, index) if not self._is_held(index):
                yield from self._reasoning(index, text)
            case ToolCallDelta(index=index) if not self._is_held(index):
                self.held_from = index
            case BlockEnd(index, block) if block and self._is_held(index):
                self.held[index] = block
            case BlockEnd(index) if self.open and self.open[0] == index:
                yield from self._close()
            case Usage():
                self.usage = chunk
            case Finish():
                yield from self._finish(chunk)

    def _is_held(self, index: int | None) -> bool:
        return self.held_from is not None and index is not None and index >= self.held_from

    def _text(self, index: int | None, text: str) -> Iterator[Json]:
        yield from self._enter(index, {"type": "text", "text": ""})
        yield self._delta("text_delta", text=self._whole(text))

    def _reasoning(self, index: int | None, text: str) -> Iterator[Json]:
        if self.has_thinking_blocks:
            yield from self._enter(index, {"type": "thinking", "thinking": "", "signature": ""})
        if self.shows_thinking:
            yield self._delta("thinking_delta", thinking=self._whole(text))
        else:
            self.unshown.append(text)

    def _finish(self, finish: Finish) -> Iterator[Json]:
        held = _usable(dict(sorted(self.held.items())), finish)
        yield from self._close()
        # Vendors insist on their state only after calls, so a plain answer to a plain question stays one text block.
        if (finish.replay is not None or self.unshown) and (held or self.has_thinking_blocks):
            assert finish.source
            yield from self._enter(
                None, {"type": "redacted_thinking", "data": self._state(finish.source, finish.replay)}
            )
        used = {call.id for message in self.request.messages for call in message.tool_calls}
        for index, block in held.items():
            if isinstance(block, ToolCall):
                id = _new_id("toolu") if block.id in used else block.id  # Some servers number each reply's from 0.
                yield from self._enter(index, {"type": "tool_use", "id": id, "name": block.name, "input": {}})
                yield self._delta("input_json_delta", partial_json=to_json(block.input).decode())
            else:
                yield from (self._text if isinstance(block, Text) else self._reasoning)(index, block.text)
        yield from self._close()
        ending = {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": _counts(self.usage)}
        yield {"type": "message_stop"}

    def _enter(self, index: int | None, block: Json) -> Iterator[Json]:
        if self.open != (index, block["type"]):
            yield from self._close()
            self.open = index, block["type"]
            yield {"type": "content_block_start", "index": self.count, "content_block": block}

    def _delta(self, type: str, **fields: str) -> Json:
        return {"type": "content_block_delta", "index": self.count, "delta": {"type": type, **fields}}

    def _close(self) -> Iterator[Json]:
        if not self.open:
            return
        if self.open[1] == "thinking":
            source = Source(self.request.route, "", self.request.model)  # Only the finish names the protocol.
            yield self._delta("signature_delta", signature=self._state(source))
        yield {"type": "content_block_stop", "index": self.count}
        self.open, self.count, self.half = None, self.count + 1, ""

    def _state(self, source: Source, replay: Any = None) -> str:
        reasoning, self.unshown = "".join(self.unshown), []
        return State(source, reasoning, replay).packed()

    def _whole(self, text: str) -> str:
        text = self.half + text
        self.half = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        return well_formed(text.removesuffix(self.half))


def _usable(blocks: dict[int, Text | Reasoning | ToolCall], finish: Finish) -> dict[int, Text | Reasoning | ToolCall]:
    """Without the calls that the output limit cut off. No call reaches the caller with made-up arguments."""
    calls = {index: block for index, block in blocks.items() if isinstance(block, ToolCall)}
    if finish.reason == "length":  # The seam gives {} for a call that was cut before its arguments began.
        last = max(blocks, default=None)
        cut = {index for index, call in calls.items() if call.input is None or (index == last and not call.input)}
        return {index: block for index, block in blocks.items() if index not in cut}
    for call in calls.values():
        if call.input is None:
            what = f'"{one_line(call.name, 80)}" with arguments that are no JSON object: {one_line(call.arguments)}'
            raise LlmError("PROTOCOL", f"the model called {what}. Ask again.")
    return blocks


def _counts(usage: Usage) -> Json:
    cached = {"cache_creation_input_tokens": usage.cache_write, "cache_read_input_tokens": usage.cache_read}
    return {"input_tokens": usage.input, "output_tokens": usage.output} | cached


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def assembled(events: Iterable[Json]) -> Json:
    """The message that a client would make of these events."""
    message: Json = {}
    pieces: dict[str, list[str]] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                message = event["message"]
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta":
                for field in event["delta"].keys() - {"type"}:
                    pieces.setdefault(field, []).append(event["delta"][field])
            case "content_block_stop":
                whole, pieces = {field: "".join(each) for field, each in pieces.items()}, {}
                arguments = whole.get("partial_json")
                message["content"][-1] |= {"input": from_json(arguments)} if arguments else whole
            case "message_delta":
                message |= event["delta"] | {"usage": event["usage"]}
    content = message["content"]
    if [block["type"] for block in content[-2:]] == ["text", "redacted_thinking"]:
        content.insert(-1, content.pop())  # Callers take the last block for the answer. Only a stream cannot oblige.
    return message
