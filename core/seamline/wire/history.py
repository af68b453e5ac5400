"""Repairs a history, wherever it was made, into one that every protocol takes. The log is left as it is.

A repair depends only on what went before, so each request begins with the bytes of the last, and caches stay warm.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from seamline.llm import Audio, Block, Image, Message, Request, Text, ToolCall, ToolResult

_NO_REPLY = Message("assistant", (Text("[No reply.]"),))
_GO_ON = Message("user", (Text("[Go on.]"),))


class CallIds(NamedTuple):
    """The ids that a protocol takes. Any other becomes `length` hexadecimal digits."""

    pattern: str = r"[A-Za-z0-9_-]{1,64}"
    length: int = 32


class Round(NamedTuple):
    """A user's message; or a reply, with the results of its calls in their order."""

    message: Message
    results: Sequence[ToolResult] = ()

    @property
    def images(self) -> list[Image]:
        """Those in the results."""
        return [block for result in self.results for block in result.content if isinstance(block, Image)]


def rounds(request: Request, ids: CallIds) -> Iterator[Round]:
    """It starts with the user, and the sides alternate, with results on the user's.

    No message is empty, no user's text or result is blank, ids are unique and fit, and arguments are a JSON object.
    """
    return Repair(ids).rounds(request.messages)


class Repair:
    """What `rounds` does, for a history that is given a part at a time."""

    def __init__(self, ids: CallIds) -> None:
        self.ids = ids
        self.used: set[str] = set()
        self.due = "user"

    def rounds(self, messages: Sequence[Message]) -> Iterator[Round]:
        for at, message in enumerate(messages):
            if message.role == "user":
                yield from self._in_turn(Round(_said(message)))
            elif message.role == "assistant" and (message.tool_calls or message.text.strip()):
                yield from self._in_turn(self._reply(message, messages[at + 1 : at + 1 + len(message.tool_calls)]))

    def _in_turn(self, round: Round) -> Iterator[Round]:
        if round.message.role != self.due:
            yield Round(_GO_ON if self.due == "user" else _NO_REPLY)
        self.due = "assistant" if round.message.role == "user" or round.results else "user"
        yield round

    def _reply(self, message: Message, following: Sequence[Message]) -> Round:
        waiting = [block for each in following for block in each.content if isinstance(block, ToolResult)]
        content: list[Block] = []
        results = []
        for block in message.content:
            if isinstance(block, ToolCall):
                result = waiting.pop(next(at for at, each in enumerate(waiting) if each.id == block.id))
                # Some servers parse the calls in a history again, and would fail for good on arguments that were cut.
                block = ToolCall(
                    self._id(block.id), _name(block.name), "{}" if block.input is None else block.arguments
                )
                results.append(ToolResult(block.id, _filled(result.content, "[No output.]"), result.is_error))
            content.append(block)
        return Round(replace(message, content=content), results)

    def _id(self, id: str) -> str:
        if id in self.used or not re.fullmatch(self.ids.pattern, id):
            id = hashlib.sha256(f"{len(self.used)} {id}".encode(errors="replace")).hexdigest()[: self.ids.length]
        self.used.add(id)
        return id


def _said(message: Message) -> Message:
    return Message("user", _filled(message.content, "[Empty.]"))


def _filled(blocks: Sequence[Block], stand_in: str) -> list[Any]:
    kept = [b for b in blocks if isinstance(b, Image | Audio) or (isinstance(b, Text) and b.text.strip())]
    return kept or [Text(stand_in)]


def _name(name: str) -> str:
    """A model may call a tool that does not exist, by a name that no other vendor would take."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (safe if safe[:1].isalpha() else f"tool_{safe}")[:64]
