"""A page of a session without its chunks, so that a client need not take in all of a long one."""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from seamline._util.events import EventType
from seamline.sessions import Event
from seamline.subagents import progress_line

# No call is open at these events, unless a tool asks a model.
_OPENING_A_PART = (EventType.USER_MESSAGE, EventType.REQUEST_SENT)
_ENDING_A_REPLY = (EventType.ASSISTANT_MESSAGE, EventType.REQUEST_RETRY, EventType.TURN_END)
_LEFT_OUT = (EventType.REQUEST_HEADER, EventType.REQUEST_REPLY)


async def page_of(log: AsyncGenerator[Event, None], before: int | None, limit: int) -> dict[str, Any]:
    """The last `limit` messages and steps. `after` is where to follow from, which is before any unfinished reply."""
    parts, count = deque[list[Event]]([[]], maxlen=limit), 0
    unfinished: list[Event] = []
    meanwhile: list[Event] = []  # If the reply is still open, whoever follows the events meets these among its chunks.
    after = 0
    async with aclosing(log):
        async for event in log:
            if before is not None and event.seq >= before:
                break
            if event.type == EventType.ASSISTANT_CHUNK:
                unfinished.append(event)
                continue
            if event.type in _ENDING_A_REPLY:
                parts[-1] += [_joined(unfinished)] if unfinished and event.type == EventType.TURN_END else []
                parts[-1] += filter(_is_shown, meanwhile)
                unfinished, meanwhile = [], []
            if unfinished:
                meanwhile.append(event)
                continue
            if event.type in _OPENING_A_PART and not event.data.get("aside") and (count := count + 1) > 1:
                parts.append([])
            if _is_shown(event):
                parts[-1].append(event)
            after = event.seq
    events = [event for part in parts for event in part]
    return {"events": events, "after": after, "before": events[0].seq if count > limit else None}


def _is_shown(event: Event) -> bool:
    return progress_line(event) is not None if event.type == EventType.SUBAGENT_EVENT else event.type not in _LEFT_OUT


def _joined(chunks: list[Event]) -> Event:
    """The text of a reply that was cut off, as one chunk."""
    text = "".join(map(_text_of, chunks))
    return replace(chunks[-1], data=chunks[-1].data | {"chunk": {"type": "text-delta", "index": 0, "text": text}})


def _text_of(chunk: Event) -> str:
    match chunk.data:
        case {"chunk": {"type": "text-delta", "text": str(text)}}:
            return text
    return ""
