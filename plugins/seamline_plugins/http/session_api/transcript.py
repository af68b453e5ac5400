"""Pages of a session's events, without the chunks, so that a client need not load all of a long session."""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from seamline._util import event_types
from seamline.sessions import Event
from seamline.subagents import progress_line

# A page can start at these events, since no tool call is open there, unless a tool is asking a model.
_PART_STARTS = (event_types.USER_MESSAGE, event_types.REQUEST_SENT)
_REPLY_ENDS = (event_types.ASSISTANT_MESSAGE, event_types.REQUEST_RETRY, event_types.TURN_END)
_HIDDEN = (event_types.REQUEST_HEADER, event_types.REQUEST_REPLY)


async def transcript_page(log: AsyncGenerator[Event, None], before: int | None, limit: int) -> dict[str, Any]:
    """Return the last `limit` messages and steps. Following from `after` gets all of an unfinished reply."""
    parts, count = deque[list[Event]]([[]], maxlen=limit), 0
    unfinished: list[Event] = []
    interleaved: list[Event] = []  # Events among the chunks. If the reply has not ended, the stream sends them.
    after = 0
    async with aclosing(log):
        async for event in log:
            if before is not None and event.seq >= before:
                break
            if event.type == event_types.ASSISTANT_CHUNK:
                unfinished.append(event)
                continue
            if event.type in _REPLY_ENDS:
                parts[-1] += [_join_chunks(unfinished)] if unfinished and event.type == event_types.TURN_END else []
                parts[-1] += filter(_is_shown, interleaved)
                unfinished, interleaved = [], []
            if unfinished:
                interleaved.append(event)
                continue
            if event.type in _PART_STARTS and not event.data.get("aside") and (count := count + 1) > 1:
                parts.append([])
            if _is_shown(event):
                parts[-1].append(event)
            after = event.seq
    events = [event for part in parts for event in part]
    return {"events": events, "after": after, "before": events[0].seq if count > limit else None}


def _is_shown(event: Event) -> bool:
    return progress_line(event) is not None if event.type == event_types.SUBAGENT_EVENT else event.type not in _HIDDEN


def _join_chunks(chunks: list[Event]) -> Event:
    """Return the text of an interrupted reply as one chunk."""
    text = ""
    for event in chunks:
        match event.data:
            case {"chunk": {"type": "text-delta", "text": str(delta)}}:
                text += delta
    return replace(chunks[-1], data=chunks[-1].data | {"chunk": {"type": "text-delta", "index": 0, "text": text}})
