"""What a write changes, as a few lines that a person can read, and that a terminal will not obey."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from seamline.fs import Fs, Place, Write
from seamline.text import counted, inert, same_start

__all__ = ["Before", "before_write", "diff"]

MOST_BYTES = 1 << 20
MOST_LINES = 30
WIDEST_LINE = 160
MOST_COMPARED = 2000  # difflib takes time that grows with the square of this.
_CONTEXT = 2


class Before(NamedTuple):
    place: Place
    content: bytes | None  # None if there was no file.


async def before_write(fs: Fs, write: Write) -> Before | None:
    """For `fs/write` middleware. None if the file is large, or not to be read without asking."""
    session = write.session
    with suppress(OSError):
        place, info = await fs.resolve(session, write.path), await fs.stat(session, write.path)
        is_small = max(info.size if info else 0, len(write.content)) <= MOST_BYTES
        if is_small and await session.allows(place.permit("read")):
            return Before(place, await fs.read(session, write.path, 0, info.size) if info else None)
    return None


def diff(before: bytes | None, after: bytes | None, most: int = MOST_LINES) -> list[str]:
    """Each line starts with "@@ line N", a space, "-" or "+", or is a remark in square brackets."""
    before, after = before or b"", after or b""
    if b"\0" in before or b"\0" in after:
        return [f"[not UTF-8 text: from {counted(len(before), 'byte')} to {len(after):,}]"]
    old, new = _lines(before), _lines(after)
    if old == new:
        return [] if before == after else ["[only the ends of lines differ]"]
    lines = list(islice(_hunks(old, new), most + 1))
    return [*lines[:most], "[and more]"] if lines[most:] else lines


def excerpt(line: str, column: int, width: int) -> str:
    """Inert. Of a long line, only the part around `column`."""
    start = max(0, min(column - width // 2, len(line) - width))
    opening = "…" if start else ""
    ending = "…" if len(line) > start + width else ""
    return opening + inert(line[start : start + width]) + ending


def _lines(content: bytes) -> list[str]:
    lines = re.split("\r?\n", content.decode(errors="backslashreplace"))
    return lines if lines[-1] else lines[:-1]


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    from difflib import SequenceMatcher

    start = max(0, same_start(old, new) - _CONTEXT)
    same_end = max(0, same_start(old[start:][::-1], new[start:][::-1]) - 2 * _CONTEXT)
    old, new = old[start : len(old) - same_end], new[start : len(new) - same_end]
    hunks = list(SequenceMatcher(None, old[:MOST_COMPARED], new[:MOST_COMPARED]).get_grouped_opcodes(_CONTEXT))
    is_cut = max(len(old), len(new)) > MOST_COMPARED
    if is_cut and len(hunks) > 1:
        hunks.pop()  # It may be only the work of the cut.
    for hunk in hunks:
        yield f"@@ line {start + hunk[0][1] + 1}"
        for kind, old_from, old_to, new_from, new_to in hunk:
            gone, come = old[old_from:old_to], new[new_from:new_to]
            if kind == "equal":
                yield from (" " + excerpt(line, 0, WIDEST_LINE) for line in gone)
                continue
            column = same_start(gone[0], come[0]) if gone and come else 0
            yield from ("-" + excerpt(line, column, WIDEST_LINE) for line in gone)
            yield from ("+" + excerpt(line, column, WIDEST_LINE) for line in come)
    if is_cut:
        yield "[and more]"
