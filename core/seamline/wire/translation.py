"""Translates a history into a protocol's format. The session caches it, so each message is encoded only once."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from seamline._util import Json
from seamline.llm import Message, Request
from seamline.text import to_json
from seamline.wire.history import CallIds, HistoryRepairer, Round

Translate = Callable[[Round], Iterable[Json]]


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

    def extend(self, messages: list[Message], translate: Translate) -> None:
        for round in self._repairer.rounds(messages):
            if self._digest and round.message.replay and round.message.replay.get("binding") != self.binding:
                round = round._replace(message=replace(round.message, replay=None))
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
    if not (cached and cached.settings == settings and messages[: len(cached.messages)] == cached.messages):
        cached = _Translation(ids, opening, settings)
    cached.extend(messages[len(cached.messages) :], translate)
    cache[key] = cached
    return cached
