"""What a whole-file write must keep of the old file, because `read` does not show it."""

import codecs

from seamline.text import well_formed
from seamline.tools import ToolError


def rewritten(old: bytes, text: str, name: str) -> tuple[bytes, list[str]]:
    """`text` as the file's new content, and what it keeps that `text` does not have."""
    new, kept = well_formed(text).encode(), []
    if "\ufffd" in text and "\ufffd".encode() not in old and "\ufffd" in old.decode(errors="replace"):
        raise ToolError(f"{name} is not all UTF-8, and each \ufffd stands for a byte that would be lost. Use edit.")
    if b"\n" in new and b"\r" not in new and old.count(b"\r\n") == old.count(b"\n") > 0:
        new = new.replace(b"\n", b"\r\n")
        kept.append("CRLF line endings")
    if new and old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        new = codecs.BOM_UTF8 + new
        kept.append("byte-order mark")
    return new, kept
