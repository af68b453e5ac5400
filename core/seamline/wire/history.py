"""Repairs a history from any protocol into one that every protocol accepts. The log is not changed.

A repair depends only on earlier messages. So each request begins with the bytes of the last, and caches stay warm.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from seamline.llm import Audio, Block, Image, Message, Request, Text, ToolCall, ToolResult

_NO_REPLY = Message("assistant", (Text("[No reply.]"),))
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


def rounds(request: Request, ids: CallIds) -> Iterator[Round]:
    """Yield the history, repaired. The user speaks first, and the sides alternate. Results count as the user's side.

    No message, user's text or result is empty. Call ids are unique and fit `ids`. Arguments are a JSON object.
    """
    return HistoryRepairer(ids).rounds(request.messages)


class HistoryRepairer:
    """Does the work of `rounds`, for a history that arrives in parts."""

    def __init__(self, ids: CallIds) -> None:
        self.ids = ids
        self.used: set[str] = set()
        self.next_role = "user"

    def rounds(self, messages: Sequence[Message]) -> Iterator[Round]:
        for index, message in enumerate(messages):
            if message.role == "user":
                yield from self._alternate(Round(Message("user", _non_blank(message.content, "[Empty.]"))))
            elif message.role == "assistant" and (message.tool_calls or message.text.strip()):
                yield from self._alternate(
                    self._repair_reply(message, messages[index + 1 : index + 1 + len(message.tool_calls)])
                )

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


def _non_blank(blocks: Sequence[Block], placeholder: str) -> list[Any]:
    kept = [b for b in blocks if isinstance(b, Image | Audio) or (isinstance(b, Text) and b.text.strip())]
    return kept or [Text(placeholder)]


def _repair_name(name: str) -> str:
    """Return a name that every vendor accepts. A model may call a tool that does not exist, by any name."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (safe if safe[:1].isalpha() else f"tool_{safe}")[:64]
