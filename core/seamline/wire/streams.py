"""Reads a reply that arrives as server-sent events, as JSON lines, or as one JSON value.

The reply's first characters decide which, since servers and proxies often give the wrong content type.
"""

import asyncio
import codecs
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from itertools import groupby
from typing import Any, Literal, cast

import httpx

from seamline.llm import Chunk, LlmError, ReasoningDelta, TextDelta
from seamline.text import from_json, one_line
from seamline.wire.errors import error_from
from seamline.wire.http import body_of
from seamline.wire.reader import Reader

PendingResponse = AbstractAsyncContextManager[httpx.Response]
Form = Literal["events", "lines", "value"]
_EVENT_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")


async def read_reply(
    request: PendingResponse, reader: Reader, *, may_be_whole: bool
) -> AsyncGenerator[Sequence[Chunk], None]:
    """Yield the reader's chunks, and an empty list for a ping. With `may_be_whole`, one JSON value is a full reply."""
    async with request as response, aclosing(cast(AsyncGenerator[bytes, None], response.aiter_bytes())) as pieces:
        splitter, parser = _LineSplitter(), _Parser(response, reader, may_be_whole)
        async for data in pieces:
            for batch in parser.read(splitter.split(data)):
                yield batch
            if reader.done:
                await _drain(pieces)
                return
        for batch in parser.end(bytes(splitter.rest)):
            yield batch


class _LineSplitter:
    """Splits bytes at CR, LF and CRLF. Text would also be split at U+2028, which a JSON string may hold."""

    def __init__(self) -> None:
        self.rest = bytearray()
        self._follows_cr = False

    def split(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        data, self._follows_cr = data.removeprefix(b"\n") if self._follows_cr else data, data.endswith(b"\r")
        if not (end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1):
            self.rest += data
            return []
        lines = (bytes(self.rest) + data[:end]).splitlines()
        self.rest = bytearray(data[end:])
        return lines


class _Parser:
    """Passes the objects in a reply's lines to the reader."""

    def __init__(self, response: httpx.Response, reader: Reader, may_be_whole: bool) -> None:
        self.body = body_of(response)
        self.is_labelled_as_events = "text/event-stream" in response.headers["content-type"]
        self.reader = reader
        self.may_be_whole = may_be_whole
        self.form: Form | None = None  # Known from the first line that is not blank.
        self.event_name = b""
        self.held = bytearray()  # The data of the event in progress, or the lines of the value.
        self.stray = bytearray()  # Lines that are no part of an event. Gemini ends a failed stream with bare JSON.
        self.objects = 0

    def read(self, lines: Iterable[bytes]) -> Iterator[Sequence[Chunk]]:
        chunks: list[Chunk] = []
        is_ping = False
        for line in lines:
            if not self.form and (line := line.removeprefix(codecs.BOM_UTF8).lstrip()):
                self.form = self._form_of(line)
            if (data := self._complete_data(line)) is None:
                is_ping = is_ping or line.startswith(b":") or not (self.form or line)
                continue
            new = self._read_data(data)
            chunks += new
            is_ping = not new
            if self.reader.done:
                break
            if not self.body.mark_consumed(data) and chunks:
                yield _join_deltas(chunks) if chunks[1:] else chunks
                chunks = []
        if chunks or is_ping:
            yield _join_deltas(chunks)

    def end(self, last_line: bytes) -> Iterator[Sequence[Chunk]]:
        """Read what is left. An event with no blank line after it was cut off, and does not count."""
        if last_line:
            yield from self.read([last_line])
        if b'"error"' in self.stray and not self.reader.done:
            raise error_from(200, _parse_value(bytes(self.stray)))
        if self.form == "value" or not (self.form or self.is_labelled_as_events):
            value = _parse_value(bytes(self.held))
            for each in value if isinstance(value, list) else [value]:
                yield list(self.reader.read(each))
        if self.may_be_whole and (self.form == "value" or (self.form == "lines" and self.objects == 1)):
            self.reader.done = True

    def _form_of(self, line: bytes) -> Form:
        if line.startswith(b"{"):
            with suppress(ValueError):
                from_json(line)
                return "lines"
        is_events = line.startswith(_EVENT_STARTS) or (self.is_labelled_as_events and line[:1] not in b"{[<")
        return "events" if is_events else "value"

    def _complete_data(self, line: bytes) -> str | None:
        """Return the text of the event or object that `line` completes, if any."""
        if self.form == "lines":
            return line.decode(errors="replace").strip()
        if self.form == "value":
            self.held += line + b"\n"
        elif line.startswith(b"data:"):
            self.held += line[5:].removeprefix(b" ") + b"\n"
        elif line.startswith(b"event:"):
            self.event_name = line[6:].strip()
        elif not line and (self.held or self.event_name):
            data, self.held = self.held[:-1], bytearray()
            self.stray.clear()
            return data.decode(errors="replace")
        elif not line.startswith(_EVENT_STARTS):
            self.stray += line
        return None

    def _read_data(self, data: str) -> list[Chunk]:
        name, self.event_name = self.event_name, b""
        if data.startswith("[DONE]"):
            self.reader.done = True
        elif name == b"error":
            raise error_from(200, from_json(data) if data.startswith("{") else data)
        elif data and name != b"ping":
            self.objects += 1
            return list(self.reader.read(from_json(data)))
        return []


def _parse_value(content: bytes) -> Any:
    with suppress(ValueError):
        if isinstance(value := from_json(content), dict | list):
            return value
    start = one_line(content[:4000].decode(errors="replace"))
    raise LlmError("PROTOCOL", f"the reply is no JSON object. Check the base URL. {start}")


def _join_deltas(chunks: list[Chunk]) -> list[Chunk]:
    """Join each run of text into one delta, so that a reader that has fallen behind catches up."""
    joined: list[Chunk] = []
    for (kind, index), run in groupby(chunks, lambda chunk: (type(chunk), getattr(chunk, "index", None))):
        if kind is TextDelta or kind is ReasoningDelta:
            joined.append(kind("".join([delta.text for delta in run]), index))  # type: ignore[union-attr]
        else:
            joined += run
    return joined


async def _drain(pieces: AsyncIterator[object]) -> None:
    """Read to the end, so that the connection can be reused. The reply is complete, so failures are ignored."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(0.5):
            async for _ in pieces:
                pass
