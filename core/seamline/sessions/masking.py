"""Keeps secrets out of a session's events and requests. The history is made of events, so it has none either."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from seamline.kernel.secrets import SESSION_MASK, Secrets
from seamline.kernel.secrets.matching import PIECE
from seamline.llm import Message, Request, ToolSpec

Json = dict[str, Any]

# These hold paths and hashes that Seamline acts on, or a request that is masked already.
_EXACT_TYPES = (
    "session/",
    "checkpoint/",
    "file/shown",
    "worker/world",
    "worker/probe",
    "request/header",
    "request/sent",
)
_EXACT_KEYS = ("id", "route", "protocol", "model", "replay")


def masked_event(secrets: Secrets, type: str, data: Json) -> Json:
    """The very same object if it holds no secret."""
    if type == "assistant/chunk":  # There is one for each token, and most are too short to hold anything.
        chunk = data.get("chunk", {})
        if len(chunk.get("text") or chunk.get("arguments") or "") < PIECE and "block" not in chunk:
            return data
    elif type.startswith(_EXACT_TYPES):
        return data
    elif type == "user/ask" and data.get("is_approval"):
        secrets = secrets._of_the_run()  # Or a model could hide a command from the user, by dressing it as a secret.
    return _masked_json(secrets, data)


class RequestMasker:
    """For one session. It looks only at what is new since the last request, and is not in the history."""

    def __init__(self) -> None:
        self._seen: object = None
        self._changes: Json = {}

    def masked(self, secrets: Secrets, request: Request, history: Sequence[Message]) -> Request:
        if self._seen != (seen := (secrets._matcher(), request.system, list(request.tools))):
            header: Json = {"system": request.system, "tools": list(map(vars, request.tools))}
            self._seen, self._changes = seen, {}
            if (masked := secrets.masked(header, SESSION_MASK)) is not header:
                self._changes = masked | {"tools": [ToolSpec(**tool) for tool in masked["tools"]]}
        changes = self._changes
        if (given := list(request.messages)) != history:
            logged = set(map(id, history))
            messages = [each if id(each) in logged else _masked_message(secrets, each) for each in given]
            changes = changes if messages == given else changes | {"messages": messages}
        return replace(request, **changes) if changes else request


def _masked_message(secrets: Secrets, message: Message) -> Message:
    masked = _masked_json(secrets, data := message.as_json())
    return message if masked is data else Message.from_json(masked)


def _masked_json(secrets: Secrets, data: Json) -> Json:
    if (masked := secrets.masked(data, SESSION_MASK)) is data:
        return data
    masked |= {key: data[key] for key in _EXACT_KEYS if key in data}
    if data.get("replay") and "content" in data:  # A vendor refuses reasoning that differs from what it signed.
        pairs = zip(data["content"], masked["content"], strict=True)
        masked["content"] = [old if old["type"] == "reasoning" else new for old, new in pairs]
    return data if masked == data else masked
