"""Repairs a history from any protocol, and translates it into a protocol's format. The log is not changed.

A repair never changes what a request has held. So each request begins with the bytes of the previous request, which
keeps the vendor's cache warm. The session can also cache the translation, so that each message is encoded only once.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from seamline._util import NO_REPLY, Json
from seamline.llm import Audio, Block, Image, Message, Request, Text, ToolCall, ToolResult
from seamline.text import to_json

_NO_REPLY = Message("assistant", (Text(NO_REPLY),))
_CONTINUE = Message("user", (Text("[Go on.]"),))


class CallIds(NamedTuple):
    """The tool call ids that a protocol accepts. Any other id is replaced by `length` hexadecimal digits."""

    pattern: str = r"[A-Za-z0-9_-]{1,64}"
    length: int = 32


class Round(NamedTuple):
    """A user's message, or a reply together with the results of its calls, in call order."""

    message: Message
    results: Sequence[ToolResult] = ()

    @property
    def images(self) -> list[Image]:
        """The images in the results."""
        return [block for result in self.results for block in result.content if isinstance(block, Image)]


Translate = Callable[[Round], Iterable[Json]]


def rounds(request: Request, ids: CallIds) -> Iterator[Round]:
    """Yield the history, repaired. The user speaks first, and the sides alternate. Results count as the user's side.

    No message or result is empty, and no text from the user is blank. Call ids are unique and fit `ids`. The
    arguments of each call are a JSON object.
    """
    return HistoryRepairer(ids).rounds(request.messages)


class HistoryRepairer:
    """Does the work of `rounds`, for a history that arrives in parts."""

    def __init__(self, ids: CallIds) -> None:
        self.ids = ids
        self.used: set[str] = set()
        self.next_role = "user"

    def rounds(self, messages: Sequence[Message]) -> Iterator[Round]:
        said: list[Block] = []
        for index, message in enumerate(messages):
            if message.role == "user":
                said += message.content
                if not _are_joined(messages[index : index + 2]):
                    yield from self._alternate(Round(Message("user", _non_blank(said, "[Empty.]"))))
                    said = []
            elif message.role == "assistant" and (message.tool_calls or message.text.strip()):
                following = messages[index + 1 : index + 1 + len(message.tool_calls)]
                yield from self._alternate(self._repair_reply(message, following))

    def _alternate(self, round: Round) -> Iterator[Round]:
        if round.message.role != self.next_role:
            yield Round(_CONTINUE if self.next_role == "user" else _NO_REPLY)
        self.next_role = "assistant" if round.message.role == "user" or round.results else "user"
        yield round

    def _repair_reply(self, message: Message, following: Sequence[Message]) -> Round:
        waiting = [block for each in following for block in each.content if isinstance(block, ToolResult)]
        content: list[Block] = []
        results = []
        for block in message.content:
            if isinstance(block, ToolCall):
                result = waiting.pop(next(index for index, each in enumerate(waiting) if each.id == block.id))
                # Some servers parse old calls again, and would fail forever on arguments that were cut off.
                arguments = "{}" if block.input is None else block.arguments
                block = ToolCall(self._repair_id(block.id), _repair_name(block.name), arguments)
                results.append(ToolResult(block.id, _non_blank(result.content, "[No output.]"), result.is_error))
            content.append(block)
        return Round(replace(message, content=content), results)

    def _repair_id(self, id: str) -> str:
        if id in self.used or not re.fullmatch(self.ids.pattern, id):
            id = hashlib.sha256(f"{len(self.used)} {id}".encode(errors="replace")).hexdigest()[: self.ids.length]
        self.used.add(id)
        return id


def _are_joined(pair: Sequence[Message]) -> bool:
    """Whether two neighbours are sent as one message, as a task and its summary are.

    A filler between them would be a reply that the model never had a chance to give, and a small model imitates it.
    """
    return [message.role for message in pair] == ["user", "user"] and not pair[0].is_unanswered


def _non_blank(blocks: Sequence[Block], placeholder: str) -> list[Any]:
    kept = [b for b in blocks if isinstance(b, Image | Audio) or (isinstance(b, Text) and b.text.strip())]
    return kept or [Text(placeholder)]


def _repair_name(name: str) -> str:
    """Return a name that every vendor accepts. A model may call a tool that does not exist, by any name."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (safe if safe[:1].isalpha() else f"tool_{safe}")[:64]


class Encoded(dict[str, Any]):
    """An object of a history, with its JSON cached. Never change it: make a copy, as `message | {...}` does."""

    __slots__ = ("json",)

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.json = to_json(fields)


def encode(body: object) -> bytes:
    """Return the same bytes as `to_json`, reusing the JSON of each `Encoded` item."""
    if not (isinstance(body, dict) and body):
        return to_json(body)
    pieces = []
    for name, value in body.items():
        pieces += [b",", to_json(name), b":"]
        if type(value) is list:
            items = [item.json if type(item) is Encoded else to_json(item) for item in value]
            pieces += [b"[", b",".join(items), b"]"]
        else:
            pieces.append(to_json(value))
    return b"".join([b"{", *pieces[1:], b"}"])


def translated(request: Request, ids: CallIds, translate: Translate, key: Hashable) -> list[Json]:
    """Return what `translate` yields for all `rounds`. Do not change the objects, since the session caches them.

    `key` must identify `translate` and everything that it depends on, apart from the round, the route and the model.
    """
    return list(_update_cache(request, ids, translate, key, None).wire)


def bound(
    request: Request, ids: CallIds, translate: Translate, key: Hashable, opening: object
) -> tuple[list[Json], str]:
    """Like `translated`, but drops thinking signatures that a changed history has made invalid.

    Claude's signatures are valid only after the same `opening` (the system prompt and tools) and the same messages.
    After a change, such as a compaction, they would fail every request. Also returns the `binding` for `PartsReader`.
    """
    translation = _update_cache(request, ids, translate, key, to_json(opening))
    return list(translation.wire), translation.binding


class _Translation:
    def __init__(self, ids: CallIds, opening: bytes | None, settings: object) -> None:
        self.settings = settings
        self.messages: list[Message] = []
        self.wire: list[Json] = []
        self._repairer = HistoryRepairer(ids)
        self._digest = None if opening is None else hashlib.sha256(opening)

    @property
    def binding(self) -> str:
        return self._digest.hexdigest()[:32] if self._digest else ""

    def is_start_of(self, messages: list[Message]) -> bool:
        count = len(self.messages)
        return messages[:count] == self.messages and not _are_joined(messages[count - 1 : count + 1])

    def extend(self, messages: list[Message], translate: Translate) -> None:
        for round in self._repairer.rounds(messages):
            if self._digest and round.message.replay and round.message.replay.get("binding") != self.binding:
                round = round._replace(message=round.message._without_replay())
            for each in map(Encoded, translate(round)):
                self.wire.append(each)
                if self._digest:
                    self._digest.update(each.json)
        self.messages += messages


def _update_cache(
    request: Request, ids: CallIds, translate: Translate, key: Hashable, opening: bytes | None
) -> _Translation:
    cache: dict[Hashable, _Translation] = request.session.memo(__name__, dict) if request.session else {}
    messages, settings = list(request.messages), (ids, request.route, request.model, opening)
    cached = cache.pop(key, None)  # Removed for now, so that a translation that fails halfway is not reused.
    if not (cached and cached.settings == settings and cached.is_start_of(messages)):
        cached = _Translation(ids, opening, settings)
    cached.extend(messages[len(cached.messages) :], translate)
    cache[key] = cached
    return cached
