"""What a whole-file write must keep of the old file, because `read` does not show it."""

import codecs

from seamline.text import well_formed
from seamline_plugins.tools.files.encodings import line_ending


def rewritten(old: bytes, text: str) -> tuple[bytes, list[str]]:
    """`text` as the file's new content, and what it keeps that `text` does not have."""
    new, kept = well_formed(text).encode(), []
    if b"\n" in new and b"\r" not in new and old.count(b"\r\n") == old.count(b"\n") > 0:
        new = new.replace(b"\n", b"\r\n")
        kept.append("CRLF line endings")
    elif b"\n" in new and b"\r" not in new and line_ending(old) == b"\r":
        new = new.replace(b"\n", b"\r")
        kept.append("CR line endings")
    if new and old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        new = codecs.BOM_UTF8 + new
        kept.append("byte-order mark")
    return new, kept
