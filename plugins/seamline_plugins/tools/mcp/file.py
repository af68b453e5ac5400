"""Reads the `mcpServers` file of other MCP clients, and lays the profile's own servers over it."""

import json
import re
from collections import Counter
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
Json = dict[str, Any]


def merged(config: Config, ctx: Context) -> dict[str, Server]:
    """The servers that are enabled."""
    entries, servers = _entries(config.file) if config.file else {}, {}
    for name in entries | config.servers:
        own = config.servers[name].model_dump(exclude_unset=True) if name in config.servers else {}
        try:
            written = _in_our_words(entries.get(name, {}))
            if own.get("disabled", written.get("disabled")) is not True:
                ctx.hide_variables(re.findall(r"\$\{(?:env:)?(\w+)", _credentials_in(written)))
                servers[name] = _server(_expanded({k: v for k, v in written.items() if _is_kept(k, own)}), own)
        except ValueError as error:
            where = f"{config.file}: " if name in entries else ""
            raise SeamlineError("BAD_PLUGIN", f'{where}the server "{name}": {_cause(error)}') from None
    return servers


def _entries(file: Path) -> Json:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        match json.loads(content, object_pairs_hook=_without_duplicates, parse_int=str, parse_float=str):
            case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
                return entries
        raise ValueError('it has no "mcpServers". Its form is {"mcpServers": {"NAME": {"command": "..."}}}')
    except OSError as error:
        cause = f"cannot read {file}: {error.strerror}. The path is relative to the profile that names it."
    except json.JSONDecodeError as error:
        cause = f"{file}:{error.lineno}: this is not JSON ({error.msg}). It can have no comment and no trailing comma."
    except UnicodeError:
        cause = f"{file} is not UTF-8 text. Save it as UTF-8."
    except (ValueError, RecursionError) as error:
        cause = f"{file}: {error}."
    raise SeamlineError("BAD_PLUGIN", cause)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    if len(entries := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f'the key "{key}" appears twice in one object. Keep one of the two')
    return entries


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


def _is_kept(key: str, own: Json) -> bool:
    return key not in own or key in ("env", "headers")


def _credentials_in(entry: Json) -> str:
    return json.dumps(entry.get("headers", {}))


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_expanded, value))
    return expand_variables(value.replace("${env:", "${")) if isinstance(value, str) else value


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
