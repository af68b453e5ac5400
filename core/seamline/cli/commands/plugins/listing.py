"""`seamline plugins list` and `show`. A broken plugin is listed with the cause."""

import inspect
import json
import os
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, TextIO, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

from seamline._harness.flags import Flags
from seamline._kernel import packages
from seamline._kernel.plugins import Loader, line_note
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import is_file
from seamline._util import Json
from seamline._util.errors import SeamlineError
from seamline._util.terminal import Colours, Line, table
from seamline.cli.dump.settings import default_of
from seamline.text import inert

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "text", SecretStr: "secret", PurePath: "path"}


class SettingInfo(NamedTuple):
    name: str
    type: str
    default: str  # JSON, or "required", or empty if there is no default to show.
    description: str


def list_plugins(out: TextIO, as_json: bool) -> None:
    loader = Flags().loader()
    # The user's plugins come last, so that they stay on the screen.
    order = sorted(loader.installed, key=lambda name: (not loader.is_shipped(name), name))
    plugins = [_inspect(name, loader) for name in order]
    if as_json:
        out.writelines(json.dumps(info) + "\n" for info in plugins)
    else:
        heading = ("NAME", "PACKAGE", "VERSION", "INJECTS", "ABOUT")
        print(*table(heading, list(map(_table_line, plugins)), Colours(out)), sep="\n", file=out, flush=True)
    if hint := packages.reinstall_hint():
        print(inert(hint), file=sys.stderr)


def show_plugin(name: str, out: TextIO, as_json: bool) -> int:
    loader = Flags().loader()
    if name not in loader.installed and (row := Flags().read().rows.get(name)) and row.name:
        name = row.name  # Accept the id of a row too, such as "shell".
    name = os.path.abspath(os.path.expanduser(name)) if is_file(name) else name
    info = _inspect(name, loader)
    if info["error"] and name not in loader.installed and not os.path.exists(name):
        raise SeamlineError("USAGE", f"{info['error']} {packages.reinstall_hint([name]) or ''}".rstrip())
    settings = [] if info["error"] else list(list_settings(loader.load(name).config))
    if as_json:
        print(json.dumps(info | {"settings": [setting._asdict() for setting in settings]}, indent=2), file=out)
    else:
        print(*_describe(info, settings, Colours(out)), sep="\n", file=out)
    return int(bool(info["error"]))


def _inspect(name: str, loader: Loader) -> Json:
    info: Json = {"name": name, "package": None, "version": None, "profiles": []}
    if name in loader.installed and (package := loader.installed[name][0].dist):
        profiles = sorted(package.entry_points.select(group=packages.PROFILES).names)
        info |= {"package": package.name, "version": package.version, "profiles": profiles}
    try:
        plugin = loader.load(name)
    except SeamlineError as error:
        cause = error.message + line_note(name, error)
        return info | {"about": "", "api_version": None, "inject": [], "provides": [], "error": cause}
    about = inspect.cleandoc(plugin.module.__doc__ or "")
    keys = {"inject": list(plugin.inject), "provides": list(plugin.provides)}
    return info | {"about": about, "api_version": plugin.api_version, **keys, "error": None}


def _table_line(info: Json) -> Line:
    about = f"BROKEN: {info['error']}" if info["error"] else info["about"].partition("\n")[0].partition(". ")[0]
    cells = info["name"], info["package"] or "?", info["version"] or "?", ",".join(info["inject"]) or "-"
    return "warning" if info["error"] else None, (*cells, about.rstrip("."))


def _describe(info: Json, settings: list[SettingInfo], colours: Colours) -> Iterator[str]:
    yield colours(info["name"], "name")
    yield from (f"  {line}".rstrip() for line in inert(info["about"]).splitlines())
    yield ""
    fields = {
        "package": " ".join(filter(None, [info["package"], info["version"]])),
        "broken": info["error"],
        "API": info["api_version"],
        "injects": ", ".join(info["inject"]),
        "provides": ", ".join(info["provides"]),
        "profiles": ", ".join(info["profiles"]),
    }
    yield from (f"{colours(key.ljust(9), 'key')} {inert(str(value))}" for key, value in fields.items() if value)
    if settings:
        yield ""
    elif not info["error"]:
        yield "\nIt has no settings."
    for name, kind, default, description in settings:
        if default:
            kind += ", required" if default == "required" else f" = {default}"
        yield f"{colours(name, 'name')}: {colours(kind, 'quiet')}"
        yield from (f"    {line}" for line in inert(description).splitlines())


def list_settings(model: type[BaseModel], path: str = "", ancestors: tuple[type, ...] = ()) -> Iterator[SettingInfo]:
    """Yield a plugin's `Config` as a flat list of settings, with names such as `routes.NAME.base_url`."""
    for key, field in ExpectedType(model).fields.items():
        inner, name = _nested_model(ExpectedType(field.annotation), path + key)
        if field.is_required():
            default = "required"
        elif inner or (value := default_of(field)) is None:
            default = ""
        else:
            default = json.dumps(value, ensure_ascii=False)
        yield SettingInfo(path + key, _type_name(field.annotation), default, field.description or "")
        if inner and inner not in (*ancestors, model):
            yield from list_settings(inner, f"{name}.", (*ancestors, model))


def _nested_model(expected: ExpectedType, name: str) -> tuple[type[BaseModel] | None, str]:
    """Return the model that a setting holds, directly or in a mapping or list, and the path to that model."""
    choices = ((expected, name), (expected.at("NAME"), f"{name}.NAME"), (expected.at(0), f"{name}[]"))
    return next(((inner.model, path) for inner, path in choices if inner.model), (None, name))


def _type_name(annotation: Any) -> str:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _type_name(arguments[0])
    if kind in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type_name(each) for each in arguments if each is not type(None)))
    if kind is Literal:
        return "|".join(map(str, arguments))
    if not isinstance(kind, type) or kind is Any:
        return "any"
    if issubclass(kind, Enum):
        return "|".join(str(member.value) for member in kind)
    if word := next((word for base, word in _TYPE_NAMES.items() if issubclass(kind, base)), None):
        return word
    if issubclass(kind, BaseModel | Mapping):
        return "mapping"
    if issubclass(kind, Collection):
        item = _type_name(arguments[0]) if arguments else ""
        is_brief = 0 < len(item) < 20 and " " not in item
        return f"list of {item}" if is_brief else "list"
    return kind.__name__
