"""Reads the `mcpServers` file of other MCP clients, and lays the profile's own servers over it."""

import json
import os
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seamline import Context, SeamlineError, expand_variables
from seamline_plugins.tools.mcp.config import Config, Server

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
Json = dict[str, Any]


def merged(config: Config, ctx: Context) -> dict[str, Server]:
    """The servers that are enabled. An entry of the file that only its own client can use is like a dead server."""
    entries, servers = _entries(config.file, ctx.cwd) if config.file else {}, {}
    for name in entries | config.servers:
        own = config.servers[name].model_dump(exclude_unset=True) if name in config.servers else {}
        try:
            written = _in_our_words(entries.get(name, {}))
            if own.get("disabled", written.get("disabled")) is not True:
                ctx.hide_variables(_credential_variables(written.get("headers")))
                servers[name] = _server(_expanded(_not_in(own, written), ctx.cwd), own)
        except ValueError as error:
            cause = f'the server "{name}"{f" in {config.file}" * (name in entries)} cannot be used: {_cause(error)}'
            if name not in entries and entries:
                cause += f" The file has: {', '.join(entries)}."
            if own.get("required") or not config.file:
                raise SeamlineError("BAD_PLUGIN", cause) from None
            ctx.warn_if(partial(str, f"{cause} It is left out. To mend or disable it, set {ctx.id}.servers.{name}."))
    return servers


def _entries(file: Path, workspace: str) -> Json:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = without_comments(content.decode(json.detect_encoding(content)))
        return _servers_in(json.loads(text, object_pairs_hook=_unique, parse_int=str, parse_float=str), workspace)
    except OSError as error:
        cause = f"cannot read {file}: {error.strerror}. The path is relative to the profile that names it."
    except json.JSONDecodeError as error:
        cause = f"{file}:{error.lineno}: this is not JSON ({error.msg}). Mend it."
    except UnicodeError:
        cause = f"{file} is not UTF-8 text. Save it as UTF-8."
    except (ValueError, RecursionError) as error:
        cause = f"{file}: {error}."
    raise SeamlineError("BAD_PLUGIN", cause)


def without_comments(text: str) -> str:
    """And without trailing commas, both of which editors allow. Every line keeps its number."""
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*+[}\]])"):
        text = re.sub(
            f"{_STRING}|{extra}", lambda found: found[1] or "\n" * found[0].count("\n"), text, flags=re.DOTALL
        )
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


def _in_our_words(entry: object) -> Json:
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
    known = {"workspaceFolder": workspace, "workspaceFolderBasename": os.path.basename(workspace)}
    known |= {"userHome": os.path.expanduser("~"), "pathSeparator": "/", "/": "/"}
    value = re.sub(
        r"\$\{(\w+|/)\}", lambda found: known[found[1]].replace("${", "$${") if found[1] in known else found[0], value
    )
    return expand_variables(value.replace("${env:", "${"))


def _server(written: Json, own: Json) -> Server:
    base = Server.model_validate(written)
    mappings = {key: getattr(base, key) | own.get(key, {}) for key in ("env", "headers")}
    server = Server.model_validate(written | own | mappings)
    if not (server.command or server.url):
        raise ValueError("it has neither a command nor a url. Give one")
    return server


def _cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error).rstrip(".") + "."
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")])) + "."
