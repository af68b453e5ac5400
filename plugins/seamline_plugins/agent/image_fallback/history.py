"""Finds the images of a session's history, and replaces them there, so that the log has what the model sees."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from seamline._util import event_types, logger
from seamline.agent import Step
from seamline.llm import Block, Image, Message, Text, ToolResult
from seamline.sessions import Session


class Placed(NamedTuple):
    """An image of the history."""

    number: int  # Counts the history's images, from 0.
    image: Image
    is_asked: bool  # The user gave it in this turn.
    is_seen: bool  # A reply follows it.
    is_accepted: bool  # A reply from the step's model follows it.

    @property
    def size(self) -> int:
        """The bytes of its file."""
        return len(self.image.data) * 3 // 4


class Change(NamedTuple):
    """What stands in for an image: a copy, a note for the model, or both."""

    number: int
    note: str
    copy: Image | None = None


def find_images(step: Step) -> list[Placed]:
    history, model = step.session.history, (step.template.route, step.template.model)
    if not any(map(attrgetter("images"), history.messages)):
        return []
    replies = [(at, message.source) for at, message in enumerate(history.messages) if message.role == "assistant"]
    last = replies[-1][0] if replies else 0
    last_own = next((at for at, source in reversed(replies) if source and (source.route, source.model) == model), 0)
    numbers = count()
    return [
        Placed(next(numbers), image, message in history.asked, at < last, at < last_own)
        for at, message in enumerate(history.messages)
        for image in message.images
    ]


def apply_changes(session: Session, changes: Iterable[Change]) -> dict[int, list[Message]]:
    """Replace the images in the history. Return the former messages of each event that changed, for `restore`."""
    by_number, numbers = {change.number: change for change in changes}, count()

    def changed(blocks: Sequence[Block]) -> Iterator[Any]:
        for block in blocks:
            if isinstance(block, ToolResult):
                yield replace(block, content=tuple(changed(block.content)))
            elif isinstance(block, Image) and (change := by_number.get(next(numbers))):
                yield from filter(None, (change.copy, change.note and Text(change.note)))
            else:
                yield block

    originals: dict[int, list[Message]] = {}
    for seq, pairs in groupby(list(zip(session.history.seqs, session.history.messages, strict=True)), itemgetter(0)):
        old = [message for _, message in pairs]
        new = [replace(each, content=tuple(changed(each.content))) if each.images else each for each in old]
        if new != old:
            originals[seq] = old
            _replace(session, seq, new)
    return originals


def restore(session: Session, originals: Mapping[int, list[Message]]) -> None:
    for seq, messages in originals.items():
        _replace(session, seq, messages)


def warn_of(changes: Iterable[Change]) -> None:
    """Tell the user what the model is told."""
    for note, times in Counter(change.note.strip("[]") for change in changes if change.note).items():
        logger.warning("%s%s", note, f" ({times} images)" if times > 1 else "")


def _replace(session: Session, seq: int, messages: Iterable[Message]) -> None:
    data = {"start": seq, "end": seq, "reason": "image", "messages": [message.as_json() for message in messages]}
    session.append(event_types.HISTORY_REPLACE, data)
