"""Keeps the fields in which LiteLLM gives a vendor's thinking signatures, and puts them back in later requests.

They travel as one more of `reasoning_details`, which the translation to Chat Completions already sends back.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from seamline import wire
from seamline._util import Json
from seamline.llm import Chunk, Finish, Request
from seamline.text import to_json

_TYPE = "litellm.v1"
_IN_CALL_ID = "__thought__"  # The library also appends Gemini's signature to the id of a call, after this.


def with_signatures(post: wire.Post, request: Request) -> wire.Post:
    """Return `post` with the signatures of earlier replies, and with a reader that keeps the new ones."""
    opening = request.system, post.body.get("tools")
    rounds, binding = wire.bound(request, wire.CallIds(), _summarise, __name__, opening)
    valid = {each["binding"] for each in rounds}
    messages = [_unpack(message, valid) for message in post.body["messages"]]
    return replace(post, body=post.body | {"messages": messages}, reader=SignatureReader(post.reader, binding))


def _summarise(round: wire.Round) -> Iterator[Json]:
    """Yield a digest of the round, and the binding of its replay state, which `wire.bound` removes if it is stale."""
    blocks = [block.as_json() for block in (*round.message.content, *round.results)]
    yield {
        "digest": hashlib.sha256(to_json(blocks)).hexdigest(),
        "binding": (round.message.replay or {}).get("binding"),
    }


def _unpack(message: Json, valid: set[str | None]) -> Json:
    *others, kept = message.get("reasoning_details") or [{}]
    if kept.get("type") != _TYPE:
        return message
    fields = message | kept["message"] | {"reasoning_details": others}
    if kept["binding"] not in valid:  # Claude refuses a signature once the history before it has changed.
        fields.pop("thinking_blocks", None)
    if kept["calls"]:
        extras = (kept["calls"].get(str(position), {}) for position in range(len(message.get("tool_calls", ()))))
        fields["tool_calls"] = [call | extra for call, extra in zip(message.get("tool_calls", ()), extras, strict=True)]
    return {name: value for name, value in fields.items() if value != []}


class SignatureReader(wire.Reader):
    """Wraps the reader of Chat Completions."""

    def __init__(self, reader: wire.Reader, binding: str) -> None:
        self._reader = reader
        self._binding = binding
        self._message: Json = {}
        self._calls: dict[str, Json] = {}  # By the call's position.
        self._thought = ""

    def read(self, event: Json) -> list[Chunk]:
        for choice in event.get("choices") or ():
            self._keep(choice.get("delta") or {})
        return list(self._reader.read(event))

    def end(self) -> list[Chunk]:
        *chunks, finish = self._reader.end()
        assert isinstance(finish, Finish)
        if not (self._message or self._calls):
            return [*chunks, finish]
        replay = finish.replay or {}
        kept = {"type": _TYPE, "binding": self._binding, "message": self._message, "calls": self._calls}
        details = [*replay.get("reasoning_details", ()), kept]
        return [*chunks, Finish(finish.reason, replay | {"binding": self._binding, "reasoning_details": details})]

    def _keep(self, delta: Json) -> None:
        for block in delta.get("thinking_blocks") or ():
            self._keep_thinking(block)
        if items := delta.get("reasoning_items"):  # OpenAI's encrypted reasoning.
            self._message.setdefault("reasoning_items", []).extend(items)
        if signatures := (delta.get("provider_specific_fields") or {}).get("thought_signatures"):
            self._message["provider_specific_fields"] = {"thought_signatures": signatures}
        for call in delta.get("tool_calls") or ():
            if call.get("id"):
                call["id"] = call["id"].partition(_IN_CALL_ID)[0]
            if fields := call.get("provider_specific_fields"):
                self._calls[str(call.get("index", 0))] = {"provider_specific_fields": fields}

    def _keep_thinking(self, block: Json) -> None:
        """Join the pieces of a block, which ends with its signature. The last piece may repeat all of the text."""
        text = block.get("thinking") or ""
        if block.get("signature"):
            block = block | {"thinking": text if text == self._thought else self._thought + text}
        elif block.get("type") == "thinking":
            self._thought += text
            return
        self._thought = ""
        self._message.setdefault("thinking_blocks", []).append(block)
