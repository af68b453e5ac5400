import codecs
from typing import Annotated

from pydantic import Field

from seamline.fs import Fs, Place
from seamline.llm import Image
from seamline.sessions import Session
from seamline.tools import MAX_IMAGE_BYTES, ToolError, image_from
from seamline_plugins.tools.files.versions import Versions, existing_file

PAGE_BYTES = 50_000
_BLOCK_BYTES = 1 << 20
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

Position = Annotated[int, Field(ge=1)]


class Reading:
    def __init__(self, fs: Fs, versions: Versions) -> None:
        self.fs = fs
        self.versions = versions

    async def read(
        self, session: Session, path: str, offset: Position = 1, limit: Position = 2000, column: Position = 1
    ) -> str | Image:
        """Read a text file or an image. A long file comes in pages: `limit` lines, from line `offset`."""
        place = await self.fs.authorize(session, "read", path)
        info = await existing_file(self.fs, session, place)
        if place.path.lower().endswith(_IMAGE_SUFFIXES):
            return _image(place, await self.fs.read(session, place.path, 0, MAX_IMAGE_BYTES + 1))
        start = await self._start_of_line(session, place, offset) + column - 1
        data = await self.fs.read(session, place.path, min(start, 1 << 62), PAGE_BYTES + 1)
        if b"\0" in data:
            raise ToolError(f"{place.shown} is binary or UTF-16 ({info.size:,} bytes), and read takes UTF-8 text.")
        if not data and start:
            raise ToolError(f"{place.shown} ends before that. It has {offset - (column == 1)} lines.")
        self.versions.note(session, place, info)
        return _page(data, offset, limit, column).removeprefix("\ufeff") or "[The file is empty.]"

    async def _start_of_line(self, session: Session, place: Place, line: int) -> int:
        start, to_skip = 0, line - 1
        while to_skip:
            block = await self.fs.read(session, place.path, start, _BLOCK_BYTES)
            if (found := block.count(b"\n")) >= to_skip:
                return start + len(block) - len(block.split(b"\n", to_skip)[-1])
            start, to_skip = start + len(block), to_skip - found
            if len(block) < _BLOCK_BYTES:
                lines = line - 1 - to_skip + (block[-1:] not in b"\n")
                raise ToolError(f"{place.shown} ends before that. It has {lines} lines.")
        return start


def _page(data: bytes, offset: int, limit: int, column: int) -> str:
    """`data` has one byte more than a page if the file goes on."""
    *lines, rest = data[:PAGE_BYTES].split(b"\n", min(limit, PAGE_BYTES))
    if len(data) <= PAGE_BYTES and (len(lines) < limit or not rest):
        return _decoded(data)
    if lines:
        return _decoded(b"\n".join(lines) + b"\n") + f"[There is more. Go on with offset={offset + len(lines)}.]"
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(rest)  # Holds back a character that the end of the page cuts in two.
    next_column = column + len(rest) - len(decoder.getstate()[0])
    return f"{text}\n[This line is longer than a page. Go on with offset={offset}, column={next_column}.]"


def _decoded(data: bytes) -> str:
    return data.decode("utf-8", "replace").replace("\r\n", "\n")


def _image(place: Place, data: bytes) -> Image:
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{place.shown} is over {MAX_IMAGE_BYTES // 1_000_000} MB. Make a smaller copy and read that.")
    if image := image_from(data):
        return image
    raise ToolError(f"{place.shown} is not a whole PNG, JPEG, GIF or WebP image. It starts with {data[:40]!r}.")
