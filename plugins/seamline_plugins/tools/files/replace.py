"""Replaces text in a file's bytes. Any line ending matches any other, and bytes outside the change are kept."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from seamline.text import same_start, well_formed
from seamline.tools import ToolError
from seamline_plugins.tools.files.checks import as_utf8, check_declaration, encode_as, is_utf8
from seamline_plugins.tools.files.edit_hints import MAX_LISTED, MAX_QUOTED_CHARACTERS, Hints

MAX_LOOSE_CHARACTERS = 8 << 20
_ENDING = re.compile(r"\r\n|\r|\n")
_JAPANESE = re.compile(r"\x1b\$B[^\x1b]*(\x1b\(.)?")  # In ISO-2022-JP, these are pairs of bytes that look like ASCII.
# In Shift-JIS, GBK and Big5, a second byte can look like a letter. In GB18030, two bytes of four are digits.
_LATER_BYTE = re.compile(r"(?<=H)[@-~]|(?<=H)\dH\d|(?<=H\dH)\d".replace("H", r"[^\0-\x7f]"))

Span = tuple[int, int]
Change = tuple[int, int, str]  # A span of the text with LF line endings, and what replaces it.


class Edit(NamedTuple):
    """What the model asked for. `room` is how many characters of the file an error may quote."""

    name: str
    old: str
    new: str
    everywhere: bool = False
    room: int = MAX_QUOTED_CHARACTERS


class Edited(NamedTuple):
    content: bytes
    places: int
    is_loose: bool  # The file's text differed from `old`, in what cannot be seen.


def replace_text(original: bytes, edit: Edit) -> Edited:
    """Make an edit in a text file, in the file's own encoding."""
    content = as_utf8(original)
    if b"\0" in content:
        raise ToolError(f"{edit.name} is binary, or UTF-16 without a byte-order mark. Change it with a command.")
    # In an unknown encoding, each byte above ASCII becomes a character that stands for that byte alone.
    codec = "utf-8" if is_utf8(content) else "ascii"
    is_mark_edited = edit.old.startswith("\ufeff") and original.startswith(codecs.BOM_UTF8)
    mark = codecs.BOM_UTF8 * (content.startswith(codecs.BOM_UTF8) and not is_mark_edited)
    text = content.removeprefix(mark).decode(codec, "surrogateescape")
    old, new = (well_formed(each).encode().decode(codec, "surrogateescape") for each in (edit.old, edit.new))
    plain = with_lf(text)
    # Text that is not ASCII is allowed only if the file already has UTF-8 at that place.
    if codec == "ascii" and (not new.isascii() if old.isascii() else with_lf(old) not in plain):
        advice = "Use only ASCII in old and new, or convert the file with a command such as iconv."
        raise ToolError(f"{edit.name} was not changed, since it is not UTF-8, and your text is. {advice}")
    changes, is_loose = find_changes(plain, edit._replace(old=old, new=new))
    if codec == "ascii":
        _check_character_bounds(plain, changes, edit.name)
    edited = mark + apply_changes(text, changes).encode(codec, "surrogateescape")
    check_declaration(content, edited, edit.name)
    return Edited(encode_as(original, edited, edit.name), len(changes), is_loose)


def find_changes(
    text: str, edit: Edit, is_editable: Callable[[Span], bool] = lambda span: True
) -> tuple[list[Change], bool]:
    """Return an edit's changes to a text with LF line endings, and whether the match was loose. Or raise."""
    old, new, hints = with_lf(edit.old), with_lf(edit.new), Hints(edit.name, text, edit.room)
    if old == new:
        raise ToolError("old and new are the same, so nothing would change. Put the changed text in new.")
    if not old:
        if text:
            raise hints.empty_old()
        return [(0, 0, new)], False

    def take(found: Iterator[Span]) -> list[Span]:
        spans = list(islice(filter(is_editable, found), None if edit.everywhere else MAX_LISTED + 1))
        if len(spans) > 1 and not edit.everywhere:
            raise hints.ambiguous(spans, max(len(spans), text.count(old) * (len(spans) > MAX_LISTED)))
        return spans

    if spans := take(_find(text, old, len(old) if edit.everywhere else 1)):
        return [(start, end, new) for start, end in spans], False

    from seamline_plugins.tools.files.indentation import UnclearIndentation, indent_unit
    from seamline_plugins.tools.files.loose_match import find_loosely, refit

    if len(text) > MAX_LOOSE_CHARACTERS or not (spans := take(find_loosely(text, old, not edit.everywhere))):
        raise hints.missing(old, new)
    changes, unit = list[Change](), indent_unit(text)
    for span in spans:
        try:
            changes.append(refit(text, span, old, new, unit))
        except UnclearIndentation:
            raise hints.unclear_indentation(*span) from None
    if all(text[start:end] == replacement for start, end, replacement in changes):
        raise ToolError(f"{edit.name} already has your new text, so nothing would change.")
    return changes, True


def apply_changes(text: str, changes: list[Change]) -> str:
    """Make ascending changes, whose offsets are those of `with_lf(text)`."""
    narrowed = list(_narrow(with_lf(text), changes))
    offsets = _original_offsets(text, (offset for start, end, _ in narrowed for offset in (start, end)))
    endings = _ENDING.finditer(text)
    pieces, done, ending = [], 0, next(endings, None)
    for start, end, (_, _, middle) in zip(offsets, offsets, narrowed, strict=True):
        while ending and ending.start() < start and (later := next(endings, None)):
            ending = later  # New lines get the ending of the line that they go into, or of the last line.
        pieces += [text[done:start], middle.replace("\n", ending[0] if ending else "\n")]
        done = end
    return "".join([*pieces, text[done:]])


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _narrow(text: str, changes: list[Change]) -> Iterator[Change]:
    """Leave out the start and the end that a change keeps, so that they keep their line endings."""
    for start, end, new in changes:
        old = text[start:end]
        head = same_start(old, new)
        tail = same_start(old[head:][::-1], new[head:][::-1])
        yield start + head, end - tail, new[head : len(new) - tail]


def _check_character_bounds(text: str, changes: list[Change], name: str) -> None:
    """Refuse a change that may split a character."""
    japanese = [offset for found in _JAPANESE.finditer(text) for offset in found.span()]
    for start, end, _ in _narrow(text, changes):
        is_japanese = any(bisect_right(japanese, offset) % 2 for offset in (start, max(start, end - 1)))
        if is_japanese or _LATER_BYTE.match(text, start):
            advice = "Change other text, or use a command."
            raise ToolError(f"{name} is not UTF-8, so the change may start in the middle of a character. {advice}")


def _find(text: str, old: str, stride: int) -> Iterator[Span]:
    start = text.find(old)
    while start >= 0:
        yield start, start + len(old)
        start = text.find(old, start + stride)


def _original_offsets(text: str, offsets: Iterator[int]) -> Iterator[int]:
    """Map ascending offsets in `with_lf(text)` to offsets in `text`."""
    shift, pair = 0, text.find("\r\n")
    for offset in offsets:
        while 0 <= pair < offset + shift:
            shift, pair = shift + 1, text.find("\r\n", pair + 2)
        yield offset + shift
