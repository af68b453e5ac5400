"""Reads the `mcpServers` file of other MCP clients, in each of their dialects."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from seamline._util import Json
from seamline_plugins._shared.json_file import read_json_file

MAX_BYTES = 64 << 20  # One client keeps its history in the same file.
_KEYS = ("command", "args", "env", "cwd", "url", "headers", "transport", "disabled", "include", "exclude")
_OTHER_NAMES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
}
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_TRAILING_COMMA = r",(?=\s*+[}\]])"


def entries_in(file: Path, workspace: str) -> Json:
    """By name, and as they are written."""

    def parse(content: bytes) -> Json:
        text = without_comments(content.decode(json.detect_encoding(content)))
        return _servers_in(json.loads(text, object_pairs_hook=_unique, parse_int=str, parse_float=str), workspace)

    return read_json_file(file, parse, max_bytes=MAX_BYTES)


def without_comments(text: str) -> str:
    """And without trailing commas, both of which editors allow. Every line keeps its number."""

    def string_or_line_breaks(found: re.Match[str]) -> str:
        return found[1] or "\n" * found[0].count("\n")

    for extra in (_COMMENT, _TRAILING_COMMA):
        text = re.sub(f"{_STRING}|{extra}", string_or_line_breaks, text, flags=re.DOTALL)
    return text


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(entries := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'the key "{key}" appears twice in one object. Keep one of the two')
    return entries


def _servers_in(document: object, workspace: str) -> Json:
    """One client also keeps servers for each project."""
    match document:
        case {"projects": dict(projects), **rest}:
            for_all = _servers_in({"mcpServers": {}} | rest, workspace)
            return for_all | _servers_in({"mcpServers": {}} | (projects.get(workspace) or {}), workspace)
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} | {"mcp": {"servers": dict(entries)}}:
            return entries
    raise ValueError('it has no "mcpServers". Its form is {"mcpServers": {"NAME": {"command": "..."}}}')


def in_our_words(entry: object) -> Json:
    """Keys that are only for other clients, such as those that approve tools, are passed over."""
    if not isinstance(entry, dict):
        raise ValueError('it must be an object, such as {"command": "..."}')
    renamed = {_OTHER_NAMES.get(key, key): value for key, value in entry.items() if value not in (None, "", [], {})}
    kind = renamed.pop("transport", None) or renamed.get("type")
    if "url" in renamed and kind:
        renamed["transport"] = "sse" if kind == "sse" else "http"
    if renamed.get("enabled") is False:
        renamed["disabled"] = True
    return {key: value for key, value in renamed.items() if key in _KEYS}
