"""The servers of a row: those of its file, with the profile's own laid over them."""

import json
import os
import re
from functools import partial
from typing import Any

from seamline import Context, SeamlineError, expand_variables
from seamline._util import Json
from seamline_plugins.tools.mcp.config import Config, Server, complaint
from seamline_plugins.tools.mcp.file import entries_in, in_our_words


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
