"""Reads the servers in another MCP client's file, in any client's layout, and translates their keys to Seamline's."""

import difflib
import json
import re
import shlex
import tomllib
from pathlib import Path
from typing import NamedTuple

from seamline import Context
from seamline._util import Json
from seamline_plugins._shared.agent_files import is_manifest, is_settings, manifest_parts, original_path
from seamline_plugins._shared.json_file import read_json_file, reject_duplicate_keys

MAX_BYTES = 64 << 20  # Claude Code keeps its history in the same file.
_WRAPPERS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp.servers")
_EDITOR_SETTINGS = (".vscode/settings.json", "User/settings.json", "*zed/settings.json")
_TYPES = (None, "stdio", "local", "remote", "sse", "http", "streamable-http", "streamableHttp", "streamable_http")
_KEYS = ("command", "args", "env", "envFile", "cwd", "url", "headers", "transport", "disabled", "include", "exclude")
_KEY_ALIASES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "environment": "env",
    "http_headers": "headers",
    "includeTools": "include",
    "enabled_tools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
    "disabled_tools": "exclude",
}
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_TRAILING_COMMA = r",(?=\s*+[}\]])"


class ClientFile(NamedTuple):
    path: Path
    entries: Json  # By the server's name, as written.
    defaults: dict[str, str]  # Of the values that the client asks its user for, by variable, such as `input:port`.


def read_client_file(ctx: Context, file: Path) -> ClientFile:
    """Read a file of servers. For a plugin's manifest, also read the files that the manifest names."""
    path = original_path(ctx, file)

    def read_entries(file: Path, path: Path) -> tuple[Json, Json]:
        def parse(content: bytes) -> tuple[Json, Json]:
            document = _parse(content, path)
            return document, {} if is_manifest(path) else _find_entries(document, path, ctx.cwd)

        return read_json_file(file, parse, max_bytes=MAX_BYTES)

    document, entries = read_entries(file, path)
    for part in manifest_parts(ctx, path, document, "mcpServers", ".mcp.json") if is_manifest(path) else ():
        entries |= read_entries(part, Path(part.name))[1] if isinstance(part, Path) else part
    return ClientFile(path, entries, _defaults(document))


def _parse(content: bytes, path: Path) -> Json:
    text = content.decode(json.detect_encoding(content))
    if path.suffix.lower() == ".toml":
        return tomllib.loads(text)
    text = strip_comments(text).rstrip() or "{}"  # Editors create the file empty.
    document = json.loads(text, object_pairs_hook=reject_duplicate_keys, parse_int=str, parse_float=str)
    if not isinstance(document, dict):
        raise _no_servers()
    return document


def strip_comments(text: str) -> str:
    """Remove comments and trailing commas, which editors allow. Every line keeps its number."""
    for removed in (_COMMENT, _TRAILING_COMMA):
        pattern = re.compile(f"{_STRING}|{removed}", re.DOTALL)
        text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return text


def _find_entries(document: Json, path: Path, workspace: str) -> Json:
    """Find the servers in any client's layout. Claude Code also keeps servers for each project."""
    if entries := _unwrapped_entries(document):
        return entries
    found = [document[key] for key in _WRAPPERS if document.get(key) not in (None, [])]
    if isinstance(section := document.get("mcp"), dict):
        is_of_opencode = any(isinstance(each, dict) and _is_server(each) for each in section.values())
        found += filter(None, [section if is_of_opencode else section.get("servers")])
    if isinstance(projects := document.get("projects"), dict):
        own = projects.get(workspace)
        found.append((isinstance(own, dict) and own.get("mcpServers")) or {})
    if not all(isinstance(each, dict) for each in found):
        raise _no_servers()
    if not (found or document.keys() & _WRAPPERS):
        keys = [key[:100].lower() for key in document]
        may_have_none = is_settings(path, document) or any(map(path.match, _EDITOR_SETTINGS))
        if difflib.get_close_matches("mcpservers", keys, cutoff=0.8) or not may_have_none:
            raise _no_servers()
    return {name: entry for each in found for name, entry in each.items()}


def _unwrapped_entries(document: Json) -> Json:
    """Return the servers of a file that lists them at its top. Other files, such as package.json, have a `url` too."""
    entries = {name: entry for name, entry in document.items() if isinstance(entry, dict) or name[:1] not in "$_/"}
    keys = {"type", "enabled", *_KEYS, *_KEY_ALIASES}
    is_list = all(isinstance(each, dict) and each.keys() & keys for each in entries.values())
    return entries if is_list and any(map(_is_server, entries.values())) else {}


def _is_server(entry: Json) -> bool:
    url = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")
    has_url = isinstance(url, str) and url.startswith(("http", "$", "{env:"))
    return entry.get("type") in _TYPES and (has_url or isinstance(entry.get("command"), str | list))


def _no_servers() -> ValueError:
    return ValueError('it has no "mcpServers". Its form is {"mcpServers": {"NAME": {"command": "..."}}}')


def _defaults(document: Json) -> dict[str, str]:
    inputs, options = document.get("inputs"), document.get("userConfig")
    asked: Json = {}
    if isinstance(inputs, list):
        asked |= {f"input:{each.get('id')}": each for each in inputs if isinstance(each, dict)}
    if isinstance(options, dict):
        asked |= {f"user_config.{name}": each for name, each in options.items() if isinstance(each, dict)}
    defaults = {name: each.get("default") for name, each in asked.items()}
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in defaults.items()
        if isinstance(value, str | bool)
    }


def normalise_entry(entry: object) -> Json:
    """Translate an entry to Seamline's keys. Keys for other clients, such as tool approvals, are ignored."""
    if not isinstance(entry, dict):
        raise ValueError('it must be an object, such as {"command": "..."}')
    match entry.get("command"):
        case {"path": program, **rest}:  # Zed's older form, with `args` and `env` inside.
            entry = entry | rest | {"command": program}
    given: Json = {str(key): value for key, value in entry.items() if value not in (None, "", [], {})}
    renamed = {_KEY_ALIASES.get(key, key): value for key, value in given.items()}
    kind = renamed.pop("transport", None) or renamed.get("type")
    if "url" in renamed and kind and kind != "remote":
        renamed["transport"] = "sse" if kind == "sse" else "http"
    if renamed.get("enabled") is False:
        renamed["disabled"] = True
    match renamed.get("command"):
        case [program, *words] if isinstance(args := renamed.get("args", []), list):
            renamed |= {"command": program, "args": [*words, *args]}
        case str(line) if "args" not in renamed and re.match(r"[\w.-]+ ", line):  # A path may have spaces.
            program, *words = shlex.split(line)
            renamed |= {"command": program, "args": words}
    if headers := _headers_from_variables(renamed):
        renamed["headers"] = headers | own if isinstance(own := renamed.get("headers", {}), dict) else own
    if isinstance(env := renamed.get("env"), dict):
        renamed["env"] = {name: value for name, value in env.items() if value is not None}
    ours = {"oauth": _login_settings(renamed)} if "url" in renamed else {"env_vars": _passed_variables(renamed)}
    return {key: renamed[key] for key in renamed if key in _KEYS} | {key: ours[key] for key in ours if ours[key]}


def _login_settings(entry: Json) -> Json:
    """Translate the OAuth client of an entry. The endpoints that some files also have are found by discovery."""
    theirs = found if isinstance(found := entry.get("oauth") or entry.get("auth"), dict) else {}
    scopes = theirs.get("scopes") or theirs.get("scope") or entry.get("scopes")
    redirect = str(theirs.get("redirectUri"))
    redirect = redirect if re.match(r"http://(localhost|127\.0\.0\.1):[1-9]\d{0,4}/", redirect) else ""
    if port := theirs.get("callbackPort"):  # Claude Code's clients are registered with this form.
        redirect = f"http://localhost:{port}/callback"
    ours = {
        "client_id": theirs.get("clientId") or theirs.get("client_id") or theirs.get("CLIENT_ID"),
        "client_secret": theirs.get("clientSecret") or theirs.get("CLIENT_SECRET"),
        "scopes": scopes.split() if isinstance(scopes, str) else scopes,
        "resource": entry.get("oauth_resource"),
        "redirect_uri": redirect,
    }
    return {key: value for key, value in ours.items() if value}


def _passed_variables(entry: Json) -> Json:
    """Codex lists the variables that a program gets if they are set."""
    names = entry.get("env_vars")
    return {name: f"${{{name}:-}}" for name in names if isinstance(name, str)} if isinstance(names, list) else {}


def _headers_from_variables(entry: Json) -> Json:
    """Codex names the variable that holds a header's value."""
    named = entry.get("env_http_headers")
    headers = {header: f"${{{name}}}" for header, name in named.items()} if isinstance(named, dict) else {}
    if name := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{name}}}"
    return headers
