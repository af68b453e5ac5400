"""The checks that the file tools share: whether a file may be read, what kind of file it is, and how it is encoded."""

import codecs
import re
from dataclasses import replace

from seamline.fs import FileInfo, Fs, Place
from seamline.sessions import Session
from seamline.tools import ToolError

_DECLARED = rb"""(?xi)
        (?: \A(?:[^\n]*\n)?[ \t]*(?:\#|%|//|;|/\*)[^\n]*?\b(?:file)?(?:en)?coding[:=][ \t]*
           | \A<\?xml[^>]*?encoding=["'] | \A@charset\ " | <meta\s[^>]*?charset=["']? ) ([\w.-]+)"""


async def is_read_denied(session: Session, place: Place) -> bool:
    """Return whether a rule forbids reading `place`. A file that only needs approval is not denied."""
    return not await session.allows(replace(place.permit("read"), concern=None))


async def require_file(fs: Fs, session: Session, place: Place) -> FileInfo:
    info = await fs.stat(session, place.path)
    if info is None:
        raise ToolError(f"{place.shown} does not exist. Use glob to see which files do.")
    return require_regular_file(place, info)


def require_regular_file(place: Place, info: FileInfo) -> FileInfo:
    if info.kind != "file":
        what = "a folder. Use glob to list it" if info.kind == "folder" else "a pipe, a socket or a device"
        raise ToolError(f"{place.shown} is not a regular file but {what}.")
    return info


def line_ending(content: bytes) -> bytes:
    """Return the byte that ends the file's lines. In a file that has any LF, a CR is an ordinary character."""
    return b"\r" if b"\n" not in content and b"\r" in content[:-1] else b"\n"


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
