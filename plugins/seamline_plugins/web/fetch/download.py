"""Reads a page within its limits, and converts the body to Markdown, text or an image."""

import asyncio
import codecs
import gzip
import io
import os
import re
import ssl
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple
from urllib.parse import urljoin

import h11
import httpx
from bs4.dammit import EncodingDetector

from seamline import SeamlineError
from seamline.llm import Image, LlmError
from seamline.network import explain_failure
from seamline.text import one_line, to_json
from seamline.tools import MAX_IMAGE_BYTES, image_from
from seamline_plugins.web.fetch.config import Config
from seamline_plugins.web.fetch.connection import guarded_get

_CONVERTER = Path(__file__).with_name("to_markdown.py")
_BINARY = re.compile(r"(audio|video|font)/|image/(?!svg)|application/pdf")
# Pages with these labels use a larger character set, as browsers assume.
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "undefined")  # punycode can take hours.


class Body(NamedTuple):
    url: str
    media_type: str
    charset: str | None
    data: bytes


async def download(url: str, config: Config, row: str, connect_seconds: float) -> Body | str:
    """Return the body, or the URL that the server redirects to. Errors name the settings of `row`."""
    target, shown = httpx.URL(url), one_line(url)
    try:
        async with guarded_get(target, config, row, connect_seconds) as response:
            if response.has_redirect_location:
                return urljoin(url, response.headers["location"])
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            if not response.is_success:
                raise await _status_error(response, shown, media_type)
            if (data := await _read(response, config.max_bytes)) is None:
                limit = f"{config.max_bytes:,} bytes ({row}.max_bytes)"
                raise SeamlineError("UNSUPPORTED", f"{shown} is larger than {limit}. Look for a smaller page.")
            return Body(url, media_type, response.charset_encoding, data)
    except (LlmError, httpx.TransportError, ssl.SSLError) as error:
        raise SeamlineError("TRANSPORT", f"Fetching {shown} failed: {explain_failure(error, url).message}") from None
    except (httpx.HTTPError, h11.ProtocolError, OSError, EOFError, ValueError, zlib.error) as error:
        cause = one_line(str(error)) or type(error).__name__
        raise SeamlineError("TRANSPORT", f"Fetching {shown} failed: {cause.rstrip('.')}.") from None


async def _read(response: httpx.Response, limit: int) -> bytes | None:
    """Return the body, or None if it exceeds `limit`. httpx's own decompression has no limit."""
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise ValueError(f'it came in the encoding "{encoding}", where gzip was asked for')
    if int(response.headers.get("content-length", 0)) > limit:
        return None
    received = io.BytesIO()
    async for piece in response.aiter_raw():
        received.write(piece)
        if received.tell() > limit:
            return None
    received.seek(0)
    if "gzip" not in encoding:
        return received.read()
    data = await asyncio.to_thread(gzip.GzipFile(fileobj=received).read, limit + 1)
    return data if len(data) <= limit else None


async def _status_error(response: httpx.Response, shown: str, media_type: str) -> SeamlineError:
    """Return the error for a failed status. It quotes a JSON or text body, but not an HTML error page."""
    body = await _read(response, 10_000) if media_type.endswith(("json", "/plain")) else None
    status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
    message = f"{shown} answered {status}. {one_line((body or b'').decode(errors='replace'), 500)}"
    return SeamlineError("SERVER" if response.is_server_error else "BAD_REQUEST", message.strip())


async def convert_body(body: Body, environment: dict[str, str]) -> str | Image:
    if len(body.data) <= MAX_IMAGE_BYTES and (image := image_from(body.data)):
        return image
    is_html = body.media_type in ("text/html", "application/xhtml+xml") or (
        not body.media_type and bool(re.match(rb"(?i)\W{0,100}<(!doctype )?html", body.data))
    )
    if _BINARY.match(body.media_type) or "\0" in (text := _decode(body, is_html))[:8000]:
        what = f"{one_line(body.media_type, 80) or 'no type'}, {len(body.data):,} bytes"
        hint = f"Only text, and PNG, JPEG, GIF or WebP images of up to {MAX_IMAGE_BYTES // 1_000_000} MB, can be read."
        raise SeamlineError("UNSUPPORTED", f"{one_line(body.url)} is binary ({what}). {hint}")
    return await _html_to_markdown(text, body.url, environment) if is_html else text


def _decode(body: Body, is_html: bool) -> str:
    data, bom_charset = EncodingDetector.strip_byte_order_mark(body.data)
    label = bom_charset or body.charset or EncodingDetector.find_declared_encoding(data[:2048], is_html)
    with suppress(LookupError, ValueError):
        if (charset := codecs.lookup(label or "utf-8").name) not in _NOT_CHARSETS:
            return data.decode(_SUPERSETS.get(charset, charset), "replace")
    return data.decode("utf-8", "replace")


async def _html_to_markdown(html: str, url: str, environment: dict[str, str]) -> str:
    """Convert in a subprocess, which can be killed. A hostile page can keep a parser busy for hours."""
    command = sys.executable, "-P", str(_CONVERTER), str(os.getpid())
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment, start_new_session=True
    )
    try:
        markdown, errors = await process.communicate(to_json([html, url]))
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    if process.returncode:
        cause = one_line(errors.decode(errors="replace").strip().rpartition("\n")[2]) or "the converter was killed"
        raise SeamlineError("UNSUPPORTED", f"{one_line(url)} could not be turned into Markdown: {cause}.")
    return markdown.decode()
