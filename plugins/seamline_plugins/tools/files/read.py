"""The read tool, which returns an image, or a page of a text file, a notebook, a PDF or a folder's listing."""

import asyncio
import base64
import codecs
import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field

from seamline.fs import Fs, Place
from seamline.llm import Image
from seamline.machine import encoding_of
from seamline.sessions import Session
from seamline.tools import MAX_IMAGE_BYTES, ToolError, image_from
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins.tools.files.checks import MAX_WHOLE_BYTES, as_utf8, line_ending, require_regular_file
from seamline_plugins.tools.files.notebook import is_notebook_name, parse_notebook
from seamline_plugins.tools.files.paths import Paths
from seamline_plugins.tools.files.pdf import is_pdf, pdf_text
from seamline_plugins.tools.files.tracker import ReadTracker

PAGE_BYTES = 50_000
PAGE_LINES = 2000
_MIN_PAGE_BYTES = 200
_NOTE_BYTES = 160  # The most that the notes under a page take.
_BLOCK_BYTES = 1 << 20
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif")
# How files start that no vendor takes, and that the row `image-fallback` converts.
_OTHER_IMAGES = {"image/bmp": rb"BM", "image/tiff": rb"II\*\0|MM\0\*", "image/avif": rb"(?s).{4}ftypavi[fs]"}
_NOT_UTF8 = "[This file is not UTF-8. Each \ufffd stands for bytes that cannot be shown.]"

# Models that count from 0 mean the start, and a limit of 0 means no limit.
Position = Annotated[int, Field(ge=1), BeforeValidator(lambda value: 1 if value in (0, "0") else value)]
Limit = Annotated[int, Field(ge=1), BeforeValidator(lambda value: PAGE_LINES if value in (0, "0", -1) else value)]


@dataclass
class Source:
    """The bytes that pages are cut from: a file, or UTF-8 text that was made from the file."""

    size: int
    read: Callable[[int, int], Awaitable[bytes]]  # Takes a start and a size.
    is_whole: bool = True  # Whether a model that reads all of it knows all that the file holds.

    @classmethod
    def of(cls, content: bytes, *, is_whole: bool) -> "Source":
        async def read(start: int, size: int) -> bytes:
            return content[start : start + size]

        return cls(len(content), read, is_whole)


class ReadTool:
    def __init__(self, fs: Fs, tracker: ReadTracker) -> None:
        self.fs = fs
        self.tracker = tracker

    async def read(
        self, session: Session, path: str, offset: Position = 1, limit: Limit = PAGE_LINES, column: Position = 1
    ) -> str | Image:
        """Read a text file or an image. A long file comes in pages: `limit` lines, from line `offset`."""
        paths = Paths(self.fs, self.tracker.tools, session)
        place = await paths.authorize("read", path)
        info = await paths.require(place)
        page_bytes = max(_MIN_PAGE_BYTES, max_result_characters(session, PAGE_BYTES + _NOTE_BYTES) - _NOTE_BYTES)
        if info.kind == "folder":
            source = Source.of((await paths.listing(place)).encode(errors="replace"), is_whole=False)
        elif require_regular_file(place, info) and place.path.lower().endswith(IMAGE_SUFFIXES):
            return _image(place, await self.fs.read(session, place.path, 0, MAX_IMAGE_BYTES + 1))
        else:
            source = await self._open(session, place, info.size)

        start, ending = await _start_of_line(source, place, offset)
        start += column - 1
        data = await source.read(min(start, 1 << 62), page_bytes + 1)
        if b"\0" in data:
            kinds = "binary, or UTF-16 without a byte-order mark"
            raise ToolError(f"{place.shown} is {kinds} ({info.size:,} bytes). Look at it with a command.")
        if not data and start:
            raise ToolError(f"{place.shown} ends before that. It has {offset - (column == 1)} lines.")
        lines = data.replace(ending or line_ending(data), b"\n")
        size, note = _page(lines, page_bytes, offset, limit, column)
        text = lines[:size].decode("utf-8", "replace")
        # If a secret in the page is masked, the page does not count as seen.
        shown = data[:size] if session.masked(text) == text else b""
        text = text.replace("\r\n", "\n").removeprefix("\ufeff")
        if source.is_whole:
            self.tracker.record_read(session, place, start, shown, source.size, text)
        if text.count("\ufffd") > data[:size].count("\ufffd".encode()):
            note = "\n" * (not text.endswith("\n")) + _NOT_UTF8 + "\n" * bool(note) + note.lstrip("\n")
        return text + note or "[The file is empty.]"

    async def _open(self, session: Session, place: Place, size: int) -> Source:
        read_file = partial(self.fs.read, session, place.path)
        head = await read_file(0, PAGE_BYTES + 1)

        async def read(start: int, count: int) -> bytes:
            """Most files fit in `head`. On another machine, each read is a round trip."""
            is_in_head = start + count <= len(head) or len(head) <= PAGE_BYTES
            return head[start : start + count] if is_in_head else await read_file(start, count)

        if not (is_pdf(place.path, head) or is_notebook_name(place.path) or encoding_of(head) != "utf-8"):
            return Source(size, read)
        if size > MAX_WHOLE_BYTES:
            limit = f"{MAX_WHOLE_BYTES >> 20} MiB, the limit for a PDF, a notebook or UTF-16"
            raise ToolError(f"{place.shown} is over {limit}. Convert it to UTF-8 text with a command.")
        content = await read(0, size)
        if is_pdf(place.path, head):
            return Source.of(await self._pdf_text(session, place, content), is_whole=False)
        if notebook := await asyncio.to_thread(parse_notebook, place.path, content):
            return Source.of(notebook.view.encode(errors="replace"), is_whole=False)
        return Source.of(as_utf8(content), is_whole=True)

    async def _pdf_text(self, session: Session, place: Place, content: bytes) -> bytes:
        """Return a PDF's text. The session keeps the text of its last PDF, for the pages that follow."""
        last, key = session.memo((self, "pdf"), dict[bytes, bytes]), hashlib.sha256(content).digest()
        if key not in last:
            text = (await pdf_text(place.shown, content)).encode()
            last.clear()
            last[key] = text
        return last[key]


async def _start_of_line(source: Source, place: Place, line: int) -> tuple[int, bytes]:
    """Return the byte offset of `line`, and the file's line ending. For line 1, the ending is unknown and empty."""
    start, to_skip, ending = 0, line - 1, b""
    while to_skip:
        block = await source.read(start, _BLOCK_BYTES)
        ending = ending or line_ending(block)
        if (found := block.count(ending)) >= to_skip:
            return start + len(block) - len(block.split(ending, to_skip)[-1]), ending
        start, to_skip = start + len(block), to_skip - found
        if len(block) < _BLOCK_BYTES:
            lines = line - 1 - to_skip + (block[-1:] not in ending)
            raise ToolError(f"{place.shown} ends before that. It has {lines} lines.")
    return start, ending


def _page(data: bytes, page_bytes: int, offset: int, limit: int, column: int) -> tuple[int, str]:
    """Return how many bytes to show, and a note on how to continue. If the file has more, `data` exceeds a page."""
    *lines, rest = data[:page_bytes].split(b"\n", min(limit, page_bytes))
    if len(data) <= page_bytes and (len(lines) < limit or not rest):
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
    for media_type, start in _OTHER_IMAGES.items():
        if re.match(start, data):
            return Image(media_type, base64.b64encode(data).decode())
    raise ToolError(f"{place.shown} is not a whole PNG, JPEG, GIF or WebP image. It starts with {data[:40]!r}.")
