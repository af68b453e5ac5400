"""Converts the `llm` seam's chunks to the events of an Anthropic message."""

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
from seamline_plugins.http.messages.schema import MessagesBody

_Blocks = dict[int, Text | Reasoning | ToolCall]  # By the seam's index.
_STOP_REASONS = {"stop": "end_turn", "tool-calls": "tool_use", "length": "max_tokens"}


class ModelState(NamedTuple):
    """What a model needs back in later requests. The caller keeps the state for us, in opaque fields of the reply."""

    source: Source  # The seam sends `replay` only to this source.
    reasoning: str = ""  # Reasoning that the caller was not shown.
    replay: Any = None

    def encode(self) -> str:
        payload = base64.b64encode(to_json(list(self))).decode()
        return f"{_label(payload)}.{payload}"


def decode_state(text: str) -> ModelState | None:
    """Return None if another server made `text`, or if `text` is damaged."""
    label, _, payload = text.rpartition(".")
    if not payload.isascii() or label != _label(payload):
        return None
    try:
        match from_json(base64.b64decode(payload)):
            case [[str(route), str(protocol), str(model)], str(reasoning), replay]:
                return ModelState(Source(route, protocol, model), reasoning, replay)
    except ValueError:
        pass
    return None


def _label(payload: str) -> str:
    """Return the format's name and a checksum. No secret is used, so the state outlives the server and its token."""
    return f"seamline1.{hashlib.sha256(payload.encode()).hexdigest()[:16]}"


class ReplyWriter:
    """Sends text and thinking as they arrive, one block at a time.

    From the first tool call on, blocks are held until the reply finishes. Calls may arrive interleaved, cut off or
    malformed, and the caller must get only complete calls.
    """

    def __init__(self, body: MessagesBody, request: Request) -> None:
        self.request = request
        self.has_thinking_blocks = body.wants_thinking  # Other callers read the first block as the answer.
        self.shows_thinking = self.has_thinking_blocks and not (body.thinking and body.thinking.display == "omitted")
        self.block_count = 0  # How many blocks have ended, which is the index of the next block.
        self.current: tuple[int | None, str] | None = None  # The seam's index and the type of the open block.
        self.hidden_reasoning: list[str] = []
        self.high_surrogate = ""  # Held back when a delta ends inside a surrogate pair.
        self.held: _Blocks = {}
        self.held_from: int | None = None
        self.usage = Usage()

    def start(self) -> Json:
        """Return `message_start`. Its token counts are 0, since most protocols report them only at the end."""
        model = "/".join(filter(None, [self.request.route, self.request.model]))
        message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": model, "content": []}
        unknown = {"stop_reason": None, "stop_sequence": None, "usage": _usage_json(Usage())}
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
            case BlockEnd(index) if self.current and self.current[0] == index:
                yield from self._close_block()
            case Usage():
                self.usage = chunk
            case Finish():
                yield from self._finish(chunk)

    def _is_held(self, index: int | None) -> bool:
        return self.held_from is not None and index is not None and index >= self.held_from

    def _text(self, index: int | None, text: str) -> Iterator[Json]:
        yield from self._open_block(index, {"type": "text", "text": ""})
        yield self._delta("text_delta", text=self._join_surrogates(text))

    def _reasoning(self, index: int | None, text: str) -> Iterator[Json]:
        if self.has_thinking_blocks:
            yield from self._open_block(index, {"type": "thinking", "thinking": "", "signature": ""})
        if self.shows_thinking:
            yield self._delta("thinking_delta", thinking=self._join_surrogates(text))
        else:
            self.hidden_reasoning.append(text)

    def _finish(self, finish: Finish) -> Iterator[Json]:
        held = _drop_incomplete_calls(dict(sorted(self.held.items())), finish)
        yield from self._close_block()
        # Vendors need their state only after tool calls, so a plain answer can stay a single text block.
        if (finish.replay is not None or self.hidden_reasoning) and (held or self.has_thinking_blocks):
            assert finish.source
            state = self._encode_state(finish.source, finish.replay)
            yield from self._open_block(None, {"type": "redacted_thinking", "data": state})
        used = {call.id for message in self.request.messages for call in message.tool_calls}
        for index, block in held.items():
            if isinstance(block, ToolCall):
                id = _new_id("toolu") if block.id in used else block.id  # Some servers reuse ids in every reply.
                yield from self._open_block(index, {"type": "tool_use", "id": id, "name": block.name, "input": {}})
                yield self._delta("input_json_delta", partial_json=to_json(block.input).decode())
            else:
                yield from (self._text if isinstance(block, Text) else self._reasoning)(index, block.text)
        yield from self._close_block()
        ending = {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": _usage_json(self.usage)}
        yield {"type": "message_stop"}

    def _open_block(self, index: int | None, block: Json) -> Iterator[Json]:
        if self.current != (index, block["type"]):
            yield from self._close_block()
            self.current = index, block["type"]
            yield {"type": "content_block_start", "index": self.block_count, "content_block": block}

    def _delta(self, type: str, **fields: str) -> Json:
        return {"type": "content_block_delta", "index": self.block_count, "delta": {"type": type, **fields}}

    def _close_block(self) -> Iterator[Json]:
        if not self.current:
            return
        if self.current[1] == "thinking":
            source = Source(self.request.route, "", self.request.model)  # The protocol is unknown until `Finish`.
            yield self._delta("signature_delta", signature=self._encode_state(source))
        yield {"type": "content_block_stop", "index": self.block_count}
        self.current, self.block_count, self.high_surrogate = None, self.block_count + 1, ""

    def _encode_state(self, source: Source, replay: Any = None) -> str:
        reasoning, self.hidden_reasoning = "".join(self.hidden_reasoning), []
        return ModelState(source, reasoning, replay).encode()

    def _join_surrogates(self, text: str) -> str:
        text = self.high_surrogate + text
        self.high_surrogate = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        return well_formed(text.removesuffix(self.high_surrogate))


def _drop_incomplete_calls(blocks: _Blocks, finish: Finish) -> _Blocks:
    """Drop the calls that the output limit cut off, and refuse malformed calls. Arguments are never made up."""
    calls = {index: block for index, block in blocks.items() if isinstance(block, ToolCall)}
    if finish.reason == "length":  # The seam returns {} for a call that was cut off before its arguments.
        last = max(blocks, default=None)
        cut = {index for index, call in calls.items() if call.input is None or (index == last and not call.input)}
        return {index: block for index, block in blocks.items() if index not in cut}
    for call in calls.values():
        if call.input is None:
            what = f'"{one_line(call.name, 80)}" with arguments that are not a JSON object: {one_line(call.arguments)}'
            raise LlmError("PROTOCOL", f"the model called {what}. Ask again.")
    return blocks


def _usage_json(usage: Usage) -> Json:
    cached = {"cache_creation_input_tokens": usage.cache_write, "cache_read_input_tokens": usage.cache_read}
    return {"input_tokens": usage.input, "output_tokens": usage.output} | cached


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def assemble_message(events: Iterable[Json]) -> Json:
    """Build an unstreamed reply from the stream's events, so that the two forms cannot disagree."""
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
                fields, pieces = {field: "".join(each) for field, each in pieces.items()}, {}
                arguments = fields.get("partial_json")
                message["content"][-1] |= {"input": from_json(arguments)} if arguments else fields
            case "message_delta":
                message |= event["delta"] | {"usage": event["usage"]}
    content = message["content"]
    if [block["type"] for block in content[-2:]] == ["text", "redacted_thinking"]:
        content.insert(-1, content.pop())  # Callers read the last block as the answer. A stream cannot do this.
    return message
