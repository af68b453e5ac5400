"""The read tool, which returns a page of a text file, or an image."""

import codecs
from typing import Annotated

from pydantic import Field

from seamline.fs import Fs, Place
from seamline.llm import Image
from seamline.sessions import Session
from seamline.tools import MAX_IMAGE_BYTES, ToolError, image_from
from seamline_plugins.tools.files.checks import line_ending, require_file
from seamline_plugins.tools.files.tracker import ReadTracker

PAGE_BYTES = 50_000
_BLOCK_BYTES = 1 << 20
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_NOT_UTF8 = "[This file is not UTF-8. Each \ufffd stands for bytes that cannot be shown.]"

Position = Annotated[int, Field(ge=1)]


class ReadTool:
    def __init__(self, fs: Fs, tracker: ReadTracker) -> None:
        self.fs = fs
        self.tracker = tracker

    async def read(
        self, session: Session, path: str, offset: Position = 1, limit: Position = 2000, column: Position = 1
    ) -> str | Image:
        """Read a text file or an image. A long file comes in pages: `limit` lines, from line `offset`."""
        place = await self.fs.authorize(session, "read", path)
        info = await require_file(self.fs, session, place)
        if place.path.lower().endswith(IMAGE_SUFFIXES):
            return _image(place, await self.fs.read(session, place.path, 0, MAX_IMAGE_BYTES + 1))
        start, ending = await self._start_of_line(session, place, offset)
        start += column - 1
        data = await self.fs.read(session, place.path, min(start, 1 << 62), PAGE_BYTES + 1)
        if b"\0" in data:
            raise ToolError(f"{place.shown} is binary or UTF-16 ({info.size:,} bytes), and read takes UTF-8 text.")
        if not data and start:
            raise ToolError(f"{place.shown} ends before that. It has {offset - (column == 1)} lines.")
        lines = data.replace(ending or line_ending(data), b"\n")
        size, note = _page(lines, offset, limit, column)
        text = lines[:size].decode("utf-8", "replace")
        # If a secret in the page is masked, the page does not count as seen.
        shown = data[:size] if session.masked(text) == text else b""
        text = text.replace("\r\n", "\n").removeprefix("\ufeff")
        self.tracker.record_read(session, place, start, shown, info.size, text)
        if text.count("\ufffd") > data[:size].count("\ufffd".encode()):
            note = "\n" * (not text.endswith("\n")) + _NOT_UTF8 + "\n" * bool(note) + note.lstrip("\n")
        return text + note or "[The file is empty.]"

    async def _start_of_line(self, session: Session, place: Place, line: int) -> tuple[int, bytes]:
        """Return the byte offset of `line`, and the file's line ending. For line 1, the ending is unknown and empty."""
        start, to_skip, ending = 0, line - 1, b""
        while to_skip:
            block = await self.fs.read(session, place.path, start, _BLOCK_BYTES)
            ending = ending or line_ending(block)
            if (found := block.count(ending)) >= to_skip:
                return start + len(block) - len(block.split(ending, to_skip)[-1]), ending
            start, to_skip = start + len(block), to_skip - found
            if len(block) < _BLOCK_BYTES:
                lines = line - 1 - to_skip + (block[-1:] not in ending)
                raise ToolError(f"{place.shown} ends before that. It has {lines} lines.")
        return start, ending


def _page(data: bytes, offset: int, limit: int, column: int) -> tuple[int, str]:
    """Return how many bytes to show, and a note on how to continue. If the file has more, `data` exceeds a page."""
    *lines, rest = data[:PAGE_BYTES].split(b"\n", min(limit, PAGE_BYTES))
    if len(data) <= PAGE_BYTES and (len(lines) < limit or not rest):
        return len(data), ""
    if lines:
        return sum(map(len, lines)) + len(lines), f"[There is more. Go on with offset={offset + len(lines)}.]"
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(rest)  # Holds back a character that the end of the page cuts in two.
    size = len(rest) - len(decoder.getstate()[0])
    return size, f"\n[This line is longer than a page. Go on with offset={offset}, column={column + size}.]"


def _image(place: Place, data: bytes) -> Image:
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{place.shown} is over {MAX_IMAGE_BYTES // 1_000_000} MB. Make a smaller copy and read that.")
    if image := image_from(data):
        return image
    raise ToolError(f"{place.shown} is not a whole PNG, JPEG, GIF or WebP image. It starts with {data[:40]!r}.")
