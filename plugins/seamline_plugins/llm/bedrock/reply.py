"""Parses a Converse reply: AWS's binary frames, and the events in them, which are `{TYPE: PAYLOAD}`."""

import struct
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from botocore.eventstream import EventStreamBuffer, ParserError

from seamline._util import Json
from seamline.llm import Chunk, ErrorCode, Finish, LlmError, Usage
from seamline.text import from_json
from seamline.wire import MAX_EVENT_BYTES, Endpoint, PartsReader, Post, error_from

_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_FAILURES: dict[str, ErrorCode] = {
    "guardrail_intervened": "CONTENT_FILTER",
    "content_filtered": "CONTENT_FILTER",
    "malformed_model_output": "SERVER",
    "malformed_tool_use": "BAD_CALL",
    "model_context_window_exceeded": "CONTEXT_OVERFLOW",
}
_STATUSES = {"validationException": 400, "throttlingException": 429}


class ReplyReader(PartsReader):
    def __init__(self, binding: str) -> None:
        super().__init__(binding)
        self.thoughts: defaultdict[int, list[Json]] = defaultdict(list)
        self.usage: Json = {}
        self.reason: str | None = None

    def read(self, event: Json) -> list[Chunk]:
        match event:
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                return self._delta(index, delta)
            case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": use}}}:
                return self.call(index, use.get("toolUseId"), use.get("name"))
            case {"contentBlockStop": {"contentBlockIndex": index}}:
                self._keep_thought(index)
                return self.close(index)
            case {"messageStop": {"stopReason": reason}}:
                self.reason = reason
            case {"metadata": {"usage": usage}}:
                self.usage = usage
        return []

    def end(self) -> list[Chunk]:
        if not self.reason:
            raise self.unfinished()
        if self.reason in _FAILURES:
            raise LlmError(_FAILURES[self.reason], f'the reply ended with the reason "{self.reason}".')
        finish = Finish("length" if self.reason == "max_tokens" else "stop", self.replay())
        return [Usage(*(int(self.usage.get(name) or 0) for name in _COUNTS)), finish]

    def _delta(self, index: int, delta: Json) -> list[Chunk]:
        if "toolUse" in delta:
            return self.call(index, arguments=delta["toolUse"].get("input"))
        if "reasoningContent" in delta:
            self.thoughts[index].append(delta["reasoningContent"])
            return self.reasoning(index, delta["reasoningContent"].get("text"))
        return self.text(index, delta.get("text"))

    def _keep_thought(self, index: int) -> None:
        pieces = self.thoughts.pop(index, [])
        text, signature, hidden = (
            "".join(piece.get(key) or "" for piece in pieces) for key in ("text", "signature", "redactedContent")
        )
        if hidden:
            self.extra(index)["reasoningContent"] = {"redactedContent": hidden}
        elif signature:
            self.extra(index)["reasoningContent"] = {"reasoningText": {"text": text, "signature": signature}}


async def read_frames(endpoint: Endpoint, post: Post) -> AsyncGenerator[Sequence[Chunk], None]:
    frames, unread = EventStreamBuffer(), 0
    try:
        async with aclosing(endpoint.body(post)) as body:
            async for data in body:
                frames.add_data(data)
                unread += len(data)
                for frame in frames:
                    unread = 0
                    yield list(post.reader.read(_event(frame.headers, frame.payload)))
                if unread > MAX_EVENT_BYTES:
                    raise LlmError("PROTOCOL", f"the server sent more than {MAX_EVENT_BYTES >> 20} MiB in one frame.")
    except (ParserError, struct.error) as error:
        raise LlmError("PROTOCOL", f"the reply is not an AWS event stream. Check the base URL. {error}") from error


def _event(headers: dict[str, str], payload: bytes) -> dict[str, Any]:
    """Return a frame's event, or raise its error. An error can arrive as a frame of a successful response."""
    if headers.get(":message-type") == "event":
        return {headers[":event-type"]: from_json(payload)}
    status = _STATUSES.get(headers.get(":exception-type", ""), 500)
    raise error_from(status, from_json(payload) if payload else headers.get(":error-message"))
