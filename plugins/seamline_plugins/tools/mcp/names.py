"""Names that vendors take: a letter, then up to 63 letters, digits, _ or -. The same input gives the same names."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from seamline import SeamlineError

LONGEST = 64
LONGEST_SERVER = 32
_DIGITS = 8


def prefixes(servers: Iterable[str]) -> dict[str, str]:
    """None begins with another, so a rule such as `calc__*` means one server."""
    owners: dict[str, str] = {}
    for server in servers:
        plain = re.sub("_+", "_", _plain(server)).strip("_")
        if not plain[:1].isalpha():
            plain = f"mcp_{plain}".rstrip("_")
        if len(plain) > LONGEST_SERVER:
            plain = _alias(plain, server, LONGEST_SERVER)
        prefix = f"{plain}__"
        if prefix in owners:
            message = f'the tools of "{owners[prefix]}" and "{server}" would both be {prefix}*. Rename one server.'
            raise SeamlineError("DUPLICATE_ADAPTER", message)
        owners[prefix] = server
    return {server: prefix for prefix, server in owners.items()}


def tool_names(tools: Iterable[str], room: int) -> dict[str, str]:
    """For each of the server's names, one of at most `room` characters."""
    plain = {tool: _plain(tool) for tool in tools}
    uses = Counter(plain.values())
    return {
        tool: name if len(name) <= room and (name == tool or uses[name] == 1) else _alias(name, tool, room)
        for tool, name in plain.items()
    }


def _plain(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def _alias(plain: str, original: str, room: int) -> str:
    digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_DIGITS]
    return f"{plain[: max(0, room - _DIGITS - 1)].rstrip('_')}_{digest}"
