"""How a file stores its text. The tools write UTF-8, which must stay out of a file in another encoding."""

import codecs
import re

from seamline.tools import ToolError

_DECLARED = rb"""(?xi)
        (?: \A(?:[^\n]*\n)?[ \t]*(?:\#|%|//|;|/\*)[^\n]*?\b(?:file)?(?:en)?coding[:=][ \t]*
           | \A<\?xml[^>]*?encoding=["'] | \A@charset\ " | <meta\s[^>]*?charset=["']? ) ([\w.-]+)"""


def line_ending(content: bytes) -> bytes:
    """The byte that ends its lines. A CR among lines that end in LF is only a character."""
    return b"\r" if b"\n" not in content and b"\r" in content[:-1] else b"\n"


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return b"\x1b$B" not in content  # ISO-2022-JP switches to Japanese with this, and uses only the bytes of ASCII.


def _declared_encoding(content: bytes) -> str | None:
    """What the start of a file says that it is in, if that is not UTF-8."""
    found = re.search(_DECLARED, content[:1024])
    try:
        return found[1].decode() if found and not codecs.lookup(found[1].decode()).name.startswith("utf") else None
    except LookupError:
        return None


def check_declaration(before: bytes, after: bytes, name: str) -> None:
    """A file that is all ASCII has only its declaration to say what its first other character must be in."""
    if (
        before.isascii()
        and not after.isascii()
        and _declared_encoding(before)
        and (declared := _declared_encoding(after))
    ):
        advice = "Use only ASCII, with escapes for the rest, or first change the declaration to UTF-8."
        raise ToolError(f"{name} was not changed, since it declares {declared}, and your text is UTF-8. {advice}")
