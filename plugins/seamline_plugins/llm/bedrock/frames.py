"""Reads AWS's binary event stream, in which an error can come as a frame of a successful response."""

import struct
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from botocore.eventstream import EventStreamBuffer, ParserError

from seamline.llm import Chunk, LlmError
from seamline.text import from_json
from seamline.wire import MAX_EVENT_BYTES, Endpoint, Post, error_from

_STATUSES = {"validationException": 400, "throttlingException": 429}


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
        raise LlmError("PROTOCOL", f"the reply is no AWS event stream. Check the base URL. {error}") from error


def _event(headers: dict[str, str], payload: bytes) -> dict[str, Any]:
    if headers.get(":message-type") == "event":
        return {headers[":event-type"]: from_json(payload)}
    status = _STATUSES.get(headers.get(":exception-type", ""), 500)
    raise error_from(status, from_json(payload) if payload else headers.get(":error-message"))
