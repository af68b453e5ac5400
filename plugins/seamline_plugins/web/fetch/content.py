"""A body as the model can take it: Markdown, text or an image."""

import asyncio
import codecs
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from bs4.dammit import EncodingDetector

from seamline import SeamlineError
from seamline.llm import Image
from seamline.text import one_line, to_json
from seamline.tools import MAX_IMAGE_BYTES, image_from
from seamline_plugins.web.fetch.download import Body

_CONVERTER = Path(__file__).with_name("to_markdown.py")
_BINARY = re.compile(r"(audio|video|font)/|image/(?!svg)|application/pdf")
# Pages with these labels mean a larger character set, as browsers know.
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_NO_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "undefined")  # The first can take hours.


async def readable(body: Body, environment: dict[str, str]) -> str | Image:
    if len(body.data) <= MAX_IMAGE_BYTES and (image := image_from(body.data)):
        return image
    is_html = body.media_type in ("text/html", "application/xhtml+xml") or (
        not body.media_type and bool(re.match(rb"(?i)\W{0,100}<(!doctype )?html", body.data))
    )
    if _BINARY.match(body.media_type) or "\0" in (text := _decoded(body, is_html))[:8000]:
        what = f"{one_line(body.media_type, 80) or 'no type'}, {len(body.data):,} bytes"
        takes = f"Only text, and PNG, JPEG, GIF or WebP images of up to {MAX_IMAGE_BYTES // 1_000_000} MB, can be read."
        raise SeamlineError("UNSUPPORTED", f"{one_line(body.url)} is binary ({what}). {takes}")
    return await _markdown(text, body.url, environment) if is_html else text


def _decoded(body: Body, is_html: bool) -> str:
    data, marked = EncodingDetector.strip_byte_order_mark(body.data)
    label = marked or body.charset or EncodingDetector.find_declared_encoding(data[:2048], is_html)
    with suppress(LookupError, ValueError):
        if (charset := codecs.lookup(label or "utf-8").name) not in _NO_CHARSETS:
            return data.decode(_SUPERSETS.get(charset, charset), "replace")
    return data.decode("utf-8", "replace")


async def _markdown(html: str, url: str, environment: dict[str, str]) -> str:
    """A page can be built to keep a parser busy for hours. A process can be stopped, which a thread cannot."""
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
