"""Builds a session's state from its events. Running, resuming and `show --requests` all use this code."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import get_args

from seamline._util import Json, event_types
from seamline._util.errors import SeamlineError
from seamline.llm import Citation, Message, Request, Source, Thinking, ToolResult, ToolSpec, Usage
from seamline.llm.request import AdapterMessageCache
from seamline.sessions.store import Event
from seamline.text import from_json, to_json

FORMAT = 1
_LEVELS = get_args(Thinking)


class History:
    """A session's messages, usage and turn state. Plugins may read it, and change it only through `Session.append`."""

    def __init__(self) -> None:
        self.seq = 0
        self.cwd = ""
        self.parent: str | None = None
        self.messages: list[Message] = []
        self.seqs: list[int] = []  # The seq of each message's event, for `history/replace`.
        self.open_calls: list[str] = []  # Ids of calls in the last reply that have no result yet.
        self.model: str | None = None  # The `route/id` of the last turn that got a reply.
        self.thinking: Thinking | None = None  # The level that the user chose for that turn.
        self.usage = Usage(cost=0.0)
        self.turn = 0
        self.turn_start: Event | None = None  # None between turns.
        self.turn_usage = Usage(cost=0.0)
        self.turn_time = 0  # When work on the latest turn began, which is after any wait for a worker.
        self.has_asked_model = False  # Whether the latest turn has sent a request.
        self.has_completed = False  # Whether the latest turn has ended with an answer.
        self.steps = 0  # The number of replies in the latest turn.
        self.asked: list[Message] = []  # The user's messages in the latest turn.
        self.citations: list[Citation] = []  # Those of the latest turn's replies.
        self.measured = (0, 0)  # At the last counted reply: the number of messages, and the server's token count.
        self._turn_model: str | None = None
        self._turn_thinking: Thinking | None = None
        self._header: Json = {}
        self._last_sent: Message | None = None  # The last message of the latest step's request.
        self._adapter_messages: dict[Source, AdapterMessageCache] = {}
        self._by_type: dict[str, list[Json]] = {}

    def recall(self, type: str) -> Sequence[Json]:
        """Return the data of each event of a type that a plugin logs. Use this for state that must survive a resume."""
        return self._by_type.get(type, ())

    def apply(self, event: Event) -> None:
        """Update the state. A malformed event of a known type raises `ValueError`, and changes nothing."""
        if event.type != event_types.ASSISTANT_CHUNK:
            try:
                _HANDLERS.get(event.type, History._remember)(self, event)
            except (KeyError, TypeError, OverflowError) as error:
                raise ValueError(f"this {event.type} event is malformed ({error!r})") from None
        self.seq = event.seq

    def request_events(self, request: Request, source: Source) -> list[tuple[str, Json]]:
        """Return the type and data of the events that `rebuild` needs for `request`. Omit an unchanged header."""
        tools = [vars(tool) for tool in request.tools]
        header = source._asdict() | {"system": request.system, "tools": tools, "options": request.options}
        sent: Json = {} if request.is_step else {"aside": True}
        if list(request.messages) != self.messages:
            positions = {id(message): position for position, message in enumerate(self.messages)}
            sent["messages"] = [positions[id(m)] if id(m) in positions else m.as_json() for m in request.messages]
        if header == self._header:
            return [(event_types.REQUEST_SENT, sent)]
        copied = from_json(to_json(tools))  # Copied, since a tool may change its schema later.
        return [(event_types.REQUEST_HEADER, header | {"tools": copied}), (event_types.REQUEST_SENT, sent)]

    def rebuild(self, sent: Event) -> Request:
        """Return the request of a `request/sent` event. Call this right after applying the event."""
        header, messages = self._header, self.messages
        if (listed := sent.data.get("messages")) is not None:
            messages = [messages[each] if isinstance(each, int) else Message.from_json(each) for each in listed]
        source = Source(header["route"], header["protocol"], header["model"])
        return Request(
            route=source.route,
            model=source.model,
            system=header["system"],
            tools=[ToolSpec(**tool) for tool in header["tools"]],
            messages=self._adapter_messages.setdefault(source, AdapterMessageCache(source)).of(messages),
            is_step=not sent.data.get("aside"),
            **header["options"],
        )

    def _remember(self, event: Event) -> None:
        self._by_type.setdefault(event.type, []).append(event.data)

    def _ignore(self, event: Event) -> None:
        pass

    def _session_start(self, event: Event) -> None:
        if event.data["format"] > FORMAT:
            formats = f"format {event.data['format']}, and this Seamline reads up to {FORMAT}"
            raise SeamlineError("SESSION_FORMAT", f"this session has {formats}. Upgrade Seamline to open it.")
        self.cwd, self.parent = _require_text(event.data["cwd"]), event.data.get("parent")

    def _session_move(self, event: Event) -> None:
        self.cwd = _require_text(event.data["cwd"])

    def _turn_start(self, event: Event) -> None:
        self._turn_model, self.asked, self.steps = _require_text(event.data.get("model") or "") or None, [], 0
        self.turn, self.turn_start, self.turn_usage = self.turn + 1, event, Usage(cost=0.0)
        self.turn_time, self.has_asked_model, self.has_completed = event.time, False, False
        self._turn_thinking, self.citations = _thinking_level(event.data), []

    def _worker_start(self, event: Event) -> None:
        self._remember(event)
        if not self.has_asked_model:
            self.turn_time = event.time

    def _request_sent(self, event: Event) -> None:
        self.has_asked_model = True
        if event.data.get("aside"):
            return
        self._last_sent = self.messages[-1] if self.messages else None
        # A turn of release 0.1.0 has no "by", and has its thinking level only in the header.
        if self.turn_start and "by" not in self.turn_start.data:
            self._turn_thinking = _thinking_level(self._header.get("options"))

    def _model_resolved(self, event: Event) -> None:
        self._turn_model = _require_text(event.data["model"])

    def _turn_end(self, event: Event) -> None:
        self.turn_start, self.has_completed = None, event.data.get("outcome") == "completed"
        self._mark_unanswered()

    def _mark_unanswered(self) -> None:
        if self.messages and (last := self.messages[-1]).role == "user":
            self.messages[-1] = replace(last, is_unanswered=True)
            # Plugins find a message of `asked` in `messages` by its identity.
            self.asked = [self.messages[-1] if each is last else each for each in self.asked]

    def _request_header(self, event: Event) -> None:
        self._header = {key: event.data[key] for key in ("route", "protocol", "model", "system", "tools", "options")}

    def _user_message(self, event: Event) -> None:
        message = Message.from_json({"role": "user", "content": event.data["content"]})
        if self.messages and self.messages[-1] is self._last_sent:  # The process ended during that request.
            self._mark_unanswered()
        self._add_message(message, event)
        self.asked.append(message)

    def _assistant_message(self, event: Event) -> None:
        message = Message.from_json(event.data | {"role": "assistant"})
        usage = self._add_usage(event)
        self.model = self._turn_model or self.model
        if self.turn_start:
            self.thinking = self._turn_thinking
        self._add_message(message, event)
        self.steps += 1
        self.citations += message.citations
        # Middleware may make a reply that no server has counted. A vendor counts the prompt again after each search.
        if usage.total and not message.searches:
            self.measured = (len(self.messages), usage.total)

    def _add_usage(self, event: Event) -> Usage:
        usage = Usage.from_figures(event.data.get("usage", {}))
        self.usage, self.turn_usage = self.usage + usage, self.turn_usage + usage
        return usage

    def _tool_result(self, event: Event) -> None:
        message = Message.from_json({"role": "tool", "content": [event.data | {"type": "tool-result"}]})
        [result] = message.content
        if "usage" in event.data:
            self._add_usage(event)
        if isinstance(result, ToolResult) and result.id in self.open_calls:
            self.open_calls.remove(result.id)
            self.messages.append(message)
            self.seqs.append(event.seq)

    def _history_replace(self, event: Event) -> None:
        start, end = event.data["start"], event.data["end"]
        messages = list(map(Message.from_json, event.data["messages"]))
        if not 0 < start <= end < event.seq:
            raise ValueError("a history/replace event must name a range of earlier events")
        covered = slice(bisect_left(self.seqs, start), bisect_right(self.seqs, end))
        if event.data.get("reason") == "image":  # Compaction keeps `asked`, and must not restore an old image.
            for old, new in zip(self.messages[covered], messages, strict=False):
                self.asked = [new if each == old else each for each in self.asked]
        self.messages[covered] = messages
        self.seqs[covered] = [start] * len(messages)  # A later range that includes `start` replaces them all.
        if event.data.get("reason") != "notice" or covered.start < self.measured[0]:
            self.measured = (0, 0)
        if event.data.get("reason") == "guard":  # Compaction keeps `asked`, and must not restore the old message.
            self.asked[:1] = messages

    def _add_message(self, message: Message, event: Event) -> None:
        self.messages.append(message)
        self.seqs.append(event.seq)
        self.open_calls = [call.id for call in message.tool_calls]


def _thinking_level(data: object) -> Thinking | None:
    return data["thinking"] if isinstance(data, dict) and data.get("thinking") in _LEVELS else None


def _require_text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} is not text")
    return value


_HANDLERS: dict[str, Callable[[History, Event], object]] = {
    event_types.SESSION_START: History._session_start,
    event_types.SESSION_MOVE: History._session_move,
    event_types.TURN_START: History._turn_start,
    event_types.TURN_MODEL: History._model_resolved,
    event_types.WORKER_START: History._worker_start,
    event_types.TURN_END: History._turn_end,
    event_types.USER_MESSAGE: History._user_message,
    event_types.REQUEST_HEADER: History._request_header,
    event_types.REQUEST_SENT: History._request_sent,
    event_types.REQUEST_REPLY: History._ignore,
    event_types.ASSISTANT_MESSAGE: History._assistant_message,
    event_types.TOOL_CALL: History._ignore,
    event_types.TOOL_RESULT: History._tool_result,
    event_types.SUBAGENT_EVENT: History._ignore,
    event_types.USER_DISPLAY: History._ignore,
    event_types.FS_DIFF: History._ignore,
    event_types.USAGE_EXTRA: History._add_usage,
    event_types.HISTORY_REPLACE: History._history_replace,
}
