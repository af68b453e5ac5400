"""Masks secrets in a session's events and requests. The history is built from events, so it is masked too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from seamline._util import Json, event_types
from seamline._util.secrets import SESSION_MASK, Secrets
from seamline._util.secrets.matching import PIECE, STREAM_TAIL
from seamline.llm import Message, Request, ToolSpec

# These events hold paths and hashes that Seamline acts on, or a request that is already masked.
_UNMASKED_TYPES = (
    "session/",
    "checkpoint/",
    event_types.FILE_SHOWN,
    "worker/world",
    "worker/probe",
    event_types.REQUEST_HEADER,
    event_types.REQUEST_SENT,
)
_UNMASKED_KEYS = ("id", "route", "protocol", "model", "replay")
_WHOLE_TEXT_KEYS = {"block", "query", "url"}  # A chunk with one of these holds text that is not a delta.


def mask_event(secrets: Secrets, type: str, data: Json) -> Json:
    """Return the event's data with secrets masked. If there is no secret, return the same object."""
    if type.startswith(_UNMASKED_TYPES):
        return data
    if type == event_types.USER_ASK and data.get("is_approval"):
        secrets = secrets._copy_run_secrets()  # Otherwise a model could hide a command by making it look secret.
    elif type == event_types.REQUEST_REPLY and "chunks" in data:
        stream, events = StreamMasker(), [*({"chunk": chunk} for chunk in data["chunks"]), {}]
        data = data | {"chunks": [each["chunk"] for event in events for each in stream.feed(secrets, event) if each]}
    return _mask_json(secrets, data)


class StreamMasker:
    """Masks a secret that is split over many deltas, by holding deltas back while they end in part of a secret."""

    def __init__(self) -> None:
        self._held: list[Json] = []
        self._tails: set[str] = set()
        self._index: object = None  # The index of the latest delta's block.
        self._tail = self._tail_before_held = ""

    def can_skip(self, data: Json) -> bool:
        """Return whether a delta can be logged without `feed`. Most deltas are short enough for this fast path."""
        chunk = data.get("chunk", {})
        text = chunk.get("text") or chunk.get("arguments")
        if not text or self._held or len(text) >= PIECE or chunk.get("index") != self._index:
            return False
        if (tail := (self._tail + text)[-STREAM_TAIL:]) in self._tails:
            return False
        self._tail = tail
        return True

    def feed(self, secrets: Secrets, data: Json) -> list[Json]:
        """Take the data of an `assistant/chunk` event. Return the data of the chunks that can be logged now."""
        chunk = data.get("chunk", {})
        text, ready = chunk.get("text") or chunk.get("arguments"), []
        if not text or chunk.get("index") != self._index:
            ready = self.release(secrets)
            self._index, self._tail, self._tails = chunk.get("index"), "", secrets._matcher().stream_tails
        if not text:
            return [*ready, _mask_json(secrets, data) if chunk.keys() & _WHOLE_TEXT_KEYS else data]
        if not self._held:
            self._tail_before_held = self._tail
        self._held.append(data)
        self._tail = (self._tail + text)[-STREAM_TAIL:]
        return ready if self._tail in self._tails else [*ready, *self.release(secrets)]

    def release(self, secrets: Secrets) -> list[Json]:
        """Return the held deltas. If they contain a secret, return one masked delta in their place."""
        if not (held := self._held):
            return []
        self._held, first, before = [], held[0]["chunk"], self._tail_before_held
        key = "text" if first.get("text") else "arguments"
        text = before + "".join([each["chunk"].get(key, "") for each in held])
        if (masked := secrets.masked(text, SESSION_MASK)) == text:
            return held
        rest = masked[min(len(before), masked.index(SESSION_MASK)) :]  # The earlier text is already logged.
        return [held[0] | {"chunk": first | {key: rest}}]


class RequestMasker:
    """Masks one session's requests. New events are already masked, so it seldom rescans the history."""

    _latest: ClassVar[tuple[object, Json]] = None, {}  # Shared, as most sessions have the same prompt and tools.

    def __init__(self) -> None:
        self._header: tuple[object, Json] = RequestMasker._latest
        self._matcher: object = None
        self._remasked: dict[int, tuple[Message, Message]] = {}  # By id(): a history message and its masked form.

    def mask(self, secrets: Secrets, request: Request, history: Sequence[Message]) -> Request:
        # If a message with a secret has left the history, a copy of that message may have taken its place.
        has_left = self._remasked and not self._remasked.keys() <= set(map(id, history))
        if self._matcher is not (matcher := secrets._matcher()) or has_left:
            pairs = ((each, _mask_message(secrets, each)) for each in history)
            self._matcher, self._remasked = matcher, {id(old): (old, new) for old, new in pairs if new is not old}
        changes = self._header_changes(secrets, request)
        if (given := list(request.messages)) != history or self._remasked:
            logged = {id(each): each for each in history} | {key: new for key, (_, new) in self._remasked.items()}
            messages = [logged.get(id(each)) or _mask_message(secrets, each) for each in given]
            changes = changes if messages == given else changes | {"messages": messages}
        return replace(request, **changes) if changes else request

    def _header_changes(self, secrets: Secrets, request: Request) -> Json:
        key = secrets._matcher(), request.system, list(request.tools)
        if key != self._header[0]:
            self._header = RequestMasker._latest
        if key != self._header[0]:
            header: Json = {"system": request.system, "tools": list(map(vars, request.tools))}
            masked = secrets.masked(header, SESSION_MASK)
            changes = {} if masked is header else masked | {"tools": [ToolSpec(**tool) for tool in masked["tools"]]}
            self._header = RequestMasker._latest = key, changes
        return self._header[1]


def _mask_message(secrets: Secrets, message: Message) -> Message:
    masked = _mask_json(secrets, data := message.as_json())
    return message if masked is data else Message.from_json(masked)


def _mask_json(secrets: Secrets, data: Json) -> Json:
    if (masked := secrets.masked(data, SESSION_MASK)) is data:
        return data
    masked |= {key: data[key] for key in _UNMASKED_KEYS if key in data}
    if data.get("replay") and "content" in data:  # A vendor refuses reasoning that differs from what it signed.
        pairs = zip(data["content"], masked["content"], strict=True)
        masked["content"] = [old if old["type"] == "reasoning" else new for old, new in pairs]
    return data if masked == data else masked
