"""The checks that the file tools share: whether a file may be read, what kind of file it is, and how it is encoded."""

import codecs
import re
from dataclasses import replace

from seamline.fs import FileInfo, Place
from seamline.machine import encoding_of
from seamline.sessions import Session
from seamline.tools import ToolError

MAX_WHOLE_BYTES = 64 << 20  # For a file that a tool must hold in memory.
_WIDE_SPACES = "\u00a0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
LOOK_ALIKES = str.maketrans(
    _WIDE_SPACES + "\u2018\u2019\u201a\u201b\u02bc\u201c\u201d\u201e\u201f", " " * len(_WIDE_SPACES) + "'" * 5 + '"' * 4
)
_DECLARED = rb"""(?xi)
        (?: \A(?:[^\n]*\n)?[ \t]*(?:\#|%|//|;|/\*)[^\n]*?\b(?:file)?(?:en)?coding[:=][ \t]*
           | \A<\?xml[^>]*?encoding=["'] | \A@charset\ " | <meta\s[^>]*?charset=["']? ) ([\w.-]+)"""


async def is_read_denied(session: Session, place: Place) -> bool:
    """Return whether a rule forbids reading `place`. A file that only needs approval is not denied."""
    return not await session.allows(replace(place.permit("read"), concern=None))


def require_regular_file(place: Place, info: FileInfo) -> FileInfo:
    if info.kind != "file":
        what = "a folder. Use glob to list it" if info.kind == "folder" else "a pipe, a socket or a device"
        raise ToolError(f"{place.shown} is not a regular file but {what}.")
    return info


def line_ending(content: bytes) -> bytes:
    """Return the byte that ends the file's lines. In a file that has any LF, a CR is an ordinary character."""
    return b"\r" if b"\n" not in content and b"\r" in content[:-1] else b"\n"


def as_utf8(content: bytes) -> bytes:
    """Return a UTF-16 or UTF-32 file as UTF-8, which the tools work in. Any other file is returned as it is."""
    codec = encoding_of(content)
    return content if codec == "utf-8" else content.decode(codec, "replace").encode()


def encode_as(original: bytes, content: bytes, name: str) -> bytes:
    """Undo `as_utf8` for a changed file. Raises if that would damage the parts that did not change."""
    if (codec := encoding_of(original)) == "utf-8":
        return content
    try:
        original.decode(codec)
    except UnicodeDecodeError as error:
        problem = f"it starts as {codec.upper()}, but byte {error.start:,} is not valid in that encoding"
        raise ToolError(f"{name} was not changed, since {problem}. Change it with a command.") from None
    return content.decode().encode(codec)


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return b"\x1b$B" not in content  # ISO-2022-JP switches to Japanese with this, and uses only the bytes of ASCII.


def _declared_encoding(content: bytes) -> str | None:
    """Return the encoding that the start of the file declares, unless it is a Unicode encoding."""
    found = re.search(_DECLARED, content[:1024])
    try:
        return found[1].decode() if found and not codecs.lookup(found[1].decode()).name.startswith("utf") else None
    except LookupError:
        return None


def check_declaration(before: bytes, after: bytes, name: str) -> None:
    """Refuse to add the first non-ASCII character to a file that declares another encoding. The tools write UTF-8."""
    is_first_non_ascii = before.isascii() and not after.isascii()
    if is_first_non_ascii and _declared_encoding(before) and (declared := _declared_encoding(after)):
        advice = "Use only ASCII, with escapes for the rest, or first change the declaration to UTF-8."
        raise ToolError(f"{name} was not changed, since it declares {declared}, and your text is UTF-8. {advice}")
