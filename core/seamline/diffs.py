"""Shows what a write changes as a short diff, with terminal escape codes made harmless."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from seamline.fs import Fs, Place, Write
from seamline.machine import encoding_of
from seamline.text import counted, inert, same_start

__all__ = ["Before", "before_write", "diff"]

MAX_BYTES = 1 << 20
MAX_LINES = 30
MAX_LINE_WIDTH = 160
MAX_COMPARED = 2000  # Lines. difflib's time grows with the square of this.
_CONTEXT_LINES = 2


class Before(NamedTuple):
    """A file as it was before a write."""

    place: Place
    content: bytes | None  # None if there was no file.


async def before_write(fs: Fs, write: Write) -> Before | None:
    """In `fs/write` middleware, read the old file. Return None if it is large, or reading it needs approval."""
    session = write.session
    with suppress(OSError):
        place, info = await fs.resolve(session, write.path), await fs.stat(session, write.path)
        is_small = max(info.size if info else 0, len(write.content)) <= MAX_BYTES
        if is_small and await session.allows(place.permit("read")):
            return Before(place, await fs.read(session, write.path, 0, info.size) if info else None)
    return None


def diff(before: bytes | None, after: bytes | None, most: int = MAX_LINES) -> list[str]:
    """Return up to `most` diff lines. Each starts with "@@ line N", a space, "-" or "+", or is a [remark]."""
    before, after = before or b"", after or b""
    old, new = _lines(before), _lines(after)
    if any("\0" in line for line in (*old, *new)):
        return [f"[not UTF-8 text: from {counted(len(before), 'byte')} to {len(after):,}]"]
    if old == new:
        return [] if before == after else ["[only the ends of lines differ]"]
    lines = list(islice(_hunks(old, new), most + 1))
    return [*lines[:most], "[and more]"] if lines[most:] else lines


def excerpt(line: str, column: int, width: int) -> str:
    """Return up to `width` characters around `column`, with control characters made harmless."""
    start = max(0, min(column - width // 2, len(line) - width))
    opening = "…" if start else ""
    ending = "…" if len(line) > start + width else ""
    return opening + inert(line[start : start + width]) + ending


def _lines(content: bytes) -> list[str]:
    codec = encoding_of(content)
    text = content.decode(codec, "backslashreplace")
    lines = re.split("\r?\n", text if codec == "utf-8" else text.removeprefix("\ufeff"))
    return lines if lines[-1] else lines[:-1]


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    from difflib import SequenceMatcher

    start = max(0, same_start(old, new) - _CONTEXT_LINES)
    same_end = max(0, same_start(old[start:][::-1], new[start:][::-1]) - 2 * _CONTEXT_LINES)
    old, new = old[start : len(old) - same_end], new[start : len(new) - same_end]
    hunks = list(SequenceMatcher(None, old[:MAX_COMPARED], new[:MAX_COMPARED]).get_grouped_opcodes(_CONTEXT_LINES))
    is_truncated = max(len(old), len(new)) > MAX_COMPARED
    if is_truncated and len(hunks) > 1:
        hunks.pop()  # The last hunk may be an artefact of the truncation.
    for hunk in hunks:
        yield f"@@ line {start + hunk[0][1] + 1}"
        for kind, old_from, old_to, new_from, new_to in hunk:
            removed, added = old[old_from:old_to], new[new_from:new_to]
            if kind == "equal":
                yield from (" " + excerpt(line, 0, MAX_LINE_WIDTH) for line in removed)
                continue
            column = same_start(removed[0], added[0]) if removed and added else 0
            yield from ("-" + excerpt(line, column, MAX_LINE_WIDTH) for line in removed)
            yield from ("+" + excerpt(line, column, MAX_LINE_WIDTH) for line in added)
    if is_truncated:
        yield "[and more]"
