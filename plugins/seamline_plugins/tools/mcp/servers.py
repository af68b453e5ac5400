"""The servers of a row: those of its file, with the profile's own laid over them."""

import json
import os
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from seamline import Context, SeamlineError, expand_variables
from seamline._util import Json
from seamline_plugins._shared.json_file import read_json_file
from seamline_plugins.tools.mcp.config import Config, Server, complaint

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


def merged(config: Config, ctx: Context) -> dict[str, Server]:
    """The servers that are enabled. An entry of the file that only its own client can use is like a dead server."""
    entries = entries_in(config.file, ctx.cwd) if config.file else {}
    servers = {}
    for name in entries | config.servers:
        own = config.servers[name].model_dump(exclude_unset=True) if name in config.servers else {}
        try:
            written = in_our_words(entries.get(name, {}))
            if own.get("disabled", written.get("disabled")) is not True:
                ctx.hide_variables(_credential_variables(written.get("headers")))
                servers[name] = _server(_expanded(_not_in(own, written), ctx.cwd), own)
        except ValueError as error:
            where = f" in {config.file}" if name in entries else ""
            cause = f'the server "{name}"{where} cannot be used: {complaint(error)}'
            if name not in entries and entries:
                cause += f" The file has: {', '.join(entries)}."
            if own.get("required") or not config.file:
                raise SeamlineError("BAD_PLUGIN", cause) from None
            ctx.warn_if(partial(str, f"{cause} It is left out. To mend or disable it, set {ctx.id}.servers.{name}."))
    return servers


def _credential_variables(headers: object) -> list[str]:
    """As for the headers in a profile."""
    pairs = headers.items() if isinstance(headers, dict) else ()
    values = " ".join(str(value) for name, value in pairs if re.search("(?i)auth|key|token|secret|cookie", name))
    return re.findall(r"\$\{(?:env:)?(\w+)", values)


def _not_in(own: Json, written: Json) -> Json:
    """What the profile replaces may be just what cannot be expanded."""
    return {
        key: _not_in(own[key], value) if key in own else value
        for key, value in written.items()
        if key not in own or (isinstance(value, dict) and isinstance(own[key], dict))
    }


def _expanded(value: Any, workspace: str) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item, workspace) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, workspace) for item in value]
    if not isinstance(value, str):
        return json.dumps(value) if isinstance(value, bool) else value
    if asked := re.search(r"\$\{input:[^}]{0,100}\}", value):
        raise ValueError(f"{asked[0]} is a value that another client asks for")
    return expand_variables(_with_editor_variables(value, workspace).replace("${env:", "${"))


def _with_editor_variables(text: str, workspace: str) -> str:
    known = {"workspaceFolder": workspace, "workspaceFolderBasename": os.path.basename(workspace)}
    known |= {"userHome": os.path.expanduser("~"), "pathSeparator": "/", "/": "/"}
    escaped = {name: value.replace("${", "$${") for name, value in known.items()}  # The text is expanded once more.
    return re.sub(r"\$\{(\w+|/)\}", lambda found: escaped.get(found[1], found[0]), text)


def _server(written: Json, own: Json) -> Server:
    base = Server.model_validate(written)
    mappings = {key: getattr(base, key) | own.get(key, {}) for key in ("env", "headers")}
    return Server.complete(written | own | mappings)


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
