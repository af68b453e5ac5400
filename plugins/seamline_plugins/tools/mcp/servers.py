"""Builds a row's servers: the entries of another client's file, with their variables, overridden by the profile."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from seamline import Context, SeamlineError, expand_variables
from seamline._util import Json, variables
from seamline_plugins._shared.agent_files import create_at_start, plugin_variables
from seamline_plugins.tools.mcp.client_files import ClientFile, normalise_entry, read_client_file
from seamline_plugins.tools.mcp.config import Config, Server, format_error
from seamline_plugins.tools.mcp.env_file import read_env_file

_MAPPINGS = ("env", "headers", "oauth")  # A profile adds to these, and replaces other keys.
_WORKSPACES = ("workspaceFolder", "workspaceRoot", "workspacePath", "CLAUDE_PROJECT_DIR")
_GEMINI_FILES = (".gemini/*.json", "gemini-extension.json")
_VARIABLE = r"\$\$\{|\$\{(?:env:)?(?P<name>[^${}]{1,200}?)(?::-[^{}]{0,4096})?\}"


class Written(NamedTuple):
    """A server's settings, in which the file's variables are not expanded."""

    settings: Json
    variables: list[str]  # The names of those variables.


class Servers(dict[str, Server]):
    """The servers that can start, by name."""

    written: dict[str, Written]  # These, and each skipped server that may start where it has its variables.


def load_servers(config: Config, ctx: Context) -> Servers:
    """Return the enabled servers. An entry of the file that Seamline cannot use is skipped with a warning."""
    file = read_client_file(ctx, config.file) if config.file else ClientFile(Path(), {}, {})
    entries, servers, written = file.entries, Servers(), {}
    for name in entries | config.servers:
        overrides = config.servers[name].model_dump(exclude_unset=True) if name in config.servers else {}
        try:
            entry = normalise_entry(entries.get(name, {}))
            if overrides.get("disabled", entry.get("disabled")) is not True:
                entry = _with_usual_variables(entry, file.path)
                ctx.hide_variables(_credential_variables(entry))
                entry = _with_client_values(_without_overridden(overrides, entry), file, ctx)
                written[name] = _as_written(entry, overrides)
                servers[name] = Server.from_settings(_merged(_expand(ctx, entry, overrides), overrides))
        except ValueError as error:
            where = f" in {config.file}" if name in entries else ""
            cause = f'the server "{name}"{where} cannot be used: {format_error(error)}'
            if name not in entries and entries:
                cause += f" The file has: {', '.join(entries)}."
            if config.required or overrides.get("required") or not config.file:
                raise SeamlineError("BAD_PLUGIN", cause) from None
            fix = f"To fix or disable it, set {ctx.id}.servers.{name}."
            ctx.warn_if(partial(str, f"{cause} It is skipped. {fix}"))
    if config.required:
        servers.update({name: server.model_copy(update={"required": True}) for name, server in servers.items()})
    servers.written = {
        name: each for name, each in written.items() if name in servers or each.variables or "envFile" in each.settings
    }
    return servers


def _as_written(entry: Json, overrides: Json) -> Written:
    texts: list[str] = []
    _map_strings(entry, texts.append)
    names = dict.fromkeys(name for text in texts for name in variables.names(text))
    return Written(_merged(entry, overrides), list(names))


def _merged(entry: Json, overrides: Json) -> Json:
    mappings = (key for key in _MAPPINGS if isinstance(entry.get(key), dict) and isinstance(overrides.get(key), dict))
    return entry | overrides | {key: entry[key] | overrides[key] for key in mappings}


def _credential_variables(entry: Json) -> list[str]:
    """Return the variables of credential headers and of a client secret, so that commands do not get them."""
    pairs = (pair for key in ("headers", "oauth") if isinstance(entry.get(key), dict) for pair in entry[key].items())
    values = " ".join(str(value) for name, value in pairs if re.search("(?i)auth|key|token|secret|cookie", name))
    return re.findall(r"\$\{(?:env:)?(\w+)", values)


def _without_overridden(overrides: Json, entry: Json) -> Json:
    """Drop the values that the profile overrides. An override is how a user fixes a value that cannot be expanded."""
    return {
        key: _without_overridden(overrides[key], value) if key in overrides else value
        for key, value in entry.items()
        if key not in overrides or (isinstance(value, dict) and isinstance(overrides[key], dict))
    }


def _map_strings(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    if not isinstance(value, str):
        return json.dumps(value) if isinstance(value, bool) else value
    return change(value)


def _with_usual_variables(entry: Json, file: Path) -> Json:
    """Rewrite Gemini CLI's `$NAME` and OpenCode's `{env:NAME}` as `${NAME}`."""

    def rewrite(key: str, text: str) -> str:
        if any(map(file.match, _GEMINI_FILES)):  # An argument may be a script, with variables of its own.
            return re.sub(r"\$([A-Z_][A-Z0-9_]*)\b", r"${\1:-$\1}" if key == "args" else r"${\1}", text)
        return re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1}", text)

    return {key: _map_strings(value, partial(rewrite, key)) for key, value in entry.items()}


def _with_client_values(entry: Json, file: ClientFile, ctx: Context) -> Json:
    """Fill in the variables that clients define, and write the others as a profile does."""
    workspace, of_plugin = ctx.cwd, plugin_variables(file.path)
    known = file.defaults | dict.fromkeys(_WORKSPACES, workspace) | dict.fromkeys(("pathSeparator", "/"), "/")
    known |= {"workspaceFolderBasename": os.path.basename(workspace), "userHome": os.path.expanduser("~")}
    known |= of_plugin

    def fill(text: str) -> str:
        text = _substitute(text, known)
        if asked := re.search(r"(?<!\$)\$\{(input:|user_config\.)[^}]{0,100}\}", text):
            raise ValueError(f"{asked[0]} is a value that another client asks for")
        if read := re.search(r"\{file:[^}]{1,1000}\}", text):
            raise ValueError(f"{read[0]} is a value that OpenCode reads from a file")
        return text.replace("${env:", "${")

    is_of_plugin = of_plugin and re.search(r"\$\{(CLAUDE_)?PLUGIN_", str(entry)) and "command" in entry
    if is_of_plugin and isinstance(env := entry.get("env", {}), dict):  # A plugin's scripts read the variables too.
        entry = entry | {"env": {name: f"${{{name}}}" for name in ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA")} | env}
        create_at_start(ctx, of_plugin["CLAUDE_PLUGIN_DATA"])
    filled: Json = _map_strings(entry, fill)
    return filled


def _expand(ctx: Context, entry: Json, overrides: Json) -> Json:
    """Read the entry's `envFile`, and expand its variables. The file has the values that the environment lacks."""
    entry = dict(entry)
    values = read_env_file(ctx, _map_strings(entry.pop("envFile"), expand_variables)) if "envFile" in entry else {}
    unset = {name: value for name, value in values.items() if name not in os.environ}
    entry = _map_strings(entry, lambda text: _substitute(text, unset))
    env = entry.get("env", {})
    if "args" in entry and isinstance(env, dict):  # A program such as mcp-remote expands the variables of its `env`.
        entry["args"] = _map_strings(entry["args"], partial(_keep_unset, {*env, *overrides.get("env", ())}))
    expanded: Json = _map_strings(entry, expand_variables)
    values |= {name: value for name, value in expanded.pop("env_vars", {}).items() if value}
    if values and "command" in entry | overrides and isinstance(env, dict):
        expanded["env"] = values | expanded.get("env", {})
    return expanded


def _keep_unset(names: Collection[str], text: str) -> str:
    return re.sub(
        r"\$\$\{|\$\{(\w+)\}",
        lambda found: f"${found[0]}" if found[1] in names and found[1] not in os.environ else found[0],
        text,
    )


def _substitute(text: str, values: Mapping[str, str]) -> str:
    """Replace the variables that `values` has. Each value is escaped, since the text is expanded once more."""
    return re.sub(
        _VARIABLE, lambda found: variables.escape(values[found["name"]]) if found["name"] in values else found[0], text
    )
