"""A history in a protocol's own terms. A session keeps it, so each message is translated and encoded once."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from seamline._util import Json
from seamline.llm import Message, Request
from seamline.text import to_json
from seamline.wire.history import CallIds, Repair, Round

Translate = Callable[[Round], Iterable[Json]]


class Encoded(dict[str, Any]):
    """An object of a history, with its own JSON. To change one, make another, as `message | {...}` does."""

    __slots__ = ("json",)

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.json = to_json(fields)


def encode(body: object) -> bytes:
    """The same bytes as `to_json` gives."""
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
    """`translate` of each of `rounds`. Do not change the objects, since the session keeps them for its next request.

    `key` stands for `translate` and all that it depends on besides the round, the route and the model.
    """
    return list(_brought_up_to_date(request, ids, translate, key, None).wire)


def bound(
    request: Request, ids: CallIds, translate: Translate, key: Hashable, opening: object
) -> tuple[list[Json], str]:
    """Like `translated`, and also gives the binding for the reader of the next reply.

    Claude's signatures hold only after the very system prompt, tools (the `opening`) and messages that they were made
    after. Once any of that has changed, as in a compaction, they would fail every request, and are left out.
    """
    translation = _brought_up_to_date(request, ids, translate, key, to_json(opening))
    return list(translation.wire), translation.binding


class _Translation:
    def __init__(self, ids: CallIds, opening: bytes | None, made_for: object) -> None:
        self.made_for = made_for
        self.messages: list[Message] = []
        self.wire: list[Json] = []
        self._repair = Repair(ids)
        self._digest = None if opening is None else hashlib.sha256(opening)

    @property
    def binding(self) -> str:
        return self._digest.hexdigest()[:32] if self._digest else ""

    def extend(self, messages: list[Message], translate: Translate) -> None:
        for round in self._repair.rounds(messages):
            if self._digest and round.message.replay and round.message.replay.get("binding") != self.binding:
                round = round._replace(message=replace(round.message, replay=None))
            for each in map(Encoded, translate(round)):
                self.wire.append(each)
                if self._digest:
                    self._digest.update(each.json)
        self.messages += messages


def _brought_up_to_date(
    request: Request, ids: CallIds, translate: Translate, key: Hashable, opening: bytes | None
) -> _Translation:
    shelf: dict[Hashable, _Translation] = request.session.memo(__name__, dict) if request.session else {}
    messages, made_for = list(request.messages), (ids, request.route, request.model, opening)
    kept = shelf.pop(key, None)  # Off the shelf meanwhile, so that one which fails half way is not used again.
    if not (kept and kept.made_for == made_for and messages[: len(kept.messages)] == kept.messages):
        kept = _Translation(ids, opening, made_for)
    kept.extend(messages[len(kept.messages) :], translate)
    shelf[key] = kept
    return kept
