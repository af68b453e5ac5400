"""Replaces text in a file's bytes. Any line ending matches any other, and bytes outside the change are kept."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from seamline.text import same_start, well_formed
from seamline.tools import ToolError
from seamline_plugins.tools.files.checks import check_declaration, is_utf8

_ENDING = re.compile(rb"\r\n|\r|\n")


def replace_text(content: bytes, old_text: str, new_text: str, everywhere: bool, name: str) -> tuple[bytes, int]:
    """Return the new content, and the number of replacements."""
    text, old, new = (_with_lf(each) for each in (content, *(well_formed(t).encode() for t in (old_text, new_text))))
    if b"\0" in content:
        raise ToolError(f"{name} is binary or UTF-16, and edit takes UTF-8 text.")
    if not old or old == new:
        raise ToolError("old must not be empty, and new must differ from it. To create a file, use write.")
    starts = list(_find(text, old, len(old))) if everywhere else list(islice(_find(text, old, 1), 21))
    is_legacy = not is_utf8(content)
    if is_legacy and (not new.isascii() if old.isascii() else not starts):
        advice = "Use only ASCII in old and new, or convert the file with a command such as iconv."
        raise ToolError(f"{name} was not changed, since it is not UTF-8, and your text is. {advice}")
    if not starts:
        raise ToolError(f"The text to replace is not in {name}. {_describe_closest(text, old)}")
    if len(starts) > 1 and not everywhere:
        times = max(len(starts), text.count(old))
        numbers = [str(text.count(b"\n", 0, start) + 1) for start in starts[:20]]
        lines = ", ".join([*numbers, "..."] if times > 20 else numbers)
        advice = "Include a neighbouring line so that it matches once, or set replace_all."
        raise ToolError(f"The text to replace appears {times} times in {name} (lines {lines}). {advice}")

    # The common start and end of old and new stay as they are in the file, with their line endings.
    head = same_start(old, new)
    tail = same_start(old[head:][::-1], new[head:][::-1])
    middle = new[head : len(new) - tail]
    # In Shift-JIS, GBK and Big5, the second byte of a character can look like a letter.
    if is_legacy and b"@" <= old[:1] <= b"~" and not head and any(_is_after_high_byte(text, start) for start in starts):
        advice = "Start it at another character, or use a command."
        raise ToolError(f"{name} is not UTF-8, so old may start in the middle of a character. {advice}")
    bounds = (offset for start in starts for offset in (start + head, start + len(old) - tail))
    offsets = _original_offsets(content, bounds)
    endings = _ENDING.finditer(content)
    pieces, done, ending = [], 0, next(endings, None)
    for start, end in zip(offsets, offsets, strict=True):
        while ending and ending.start() < start and (later := next(endings, None)):
            ending = later  # New lines get the ending of the line that they go into, or of the last line.
        pieces += [content[done:start], middle.replace(b"\n", ending[0] if ending else b"\n")]
        done = end
    edited = b"".join([*pieces, content[done:]])
    check_declaration(content, edited, name)
    return edited, len(starts)


def _is_after_high_byte(text: bytes, start: int) -> bool:
    return text[start - 1 : start] > b"\x7f" and not (start == 3 and text.startswith(codecs.BOM_UTF8))


def _with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _find(text: bytes, old: bytes, stride: int) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + stride)


def _original_offsets(content: bytes, offsets: Iterator[int]) -> Iterator[int]:
    """Map ascending offsets in `_with_lf(content)` to offsets in `content`."""
    shift, pair = 0, content.find(b"\r\n")
    for offset in offsets:
        while 0 <= pair < offset + shift:
            shift, pair = shift + 1, content.find(b"\r\n", pair + 2)
        yield offset + shift


def _describe_closest(text: bytes, old: bytes) -> str:
    import difflib

    wanted = old.decode().split("\n")
    lines = text[: 1 << 20].decode(errors="replace").split("\n")[:20_000]
    stripped = [line.strip()[:200] for line in lines]
    longest = max(wanted, key=lambda line: len(line.strip()))
    if not (similar := difflib.get_close_matches(longest.strip()[:200], set(stripped), n=1, cutoff=0.5)):
        return "Read the file again, and copy the text exactly."
    first = max(0, stripped.index(similar[0]) - wanted.index(longest))
    passage = "\n".join(lines[first : first + len(wanted)])[:2000]
    return f"The closest passage starts at line {first + 1}:\n{passage}"
