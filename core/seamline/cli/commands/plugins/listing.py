"""What is known of each installed plugin. One that is broken is listed with its cause."""

import inspect
import json
import os
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from importlib import metadata
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, TextIO, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

from seamline._harness.flags import Flags
from seamline._kernel import packages
from seamline._kernel.plugins import Loader, line_in
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import is_file
from seamline._util.errors import SeamlineError
from seamline._util.terminal import Colours, Line, table
from seamline.cli.dump.settings import default_of
from seamline.text import inert

_WORDS = {bool: "boolean", int: "integer", float: "number", str: "text", SecretStr: "secret", PurePath: "path"}
Facts = dict[str, Any]


class Setting(NamedTuple):
    name: str
    type: str
    default: str  # As JSON. Empty if there is none, or "required".
    description: str


def settings_of(model: type[BaseModel], path: str = "", within: tuple[type, ...] = ()) -> Iterator[Setting]:
    for key, field in ExpectedType(model).fields.items():
        inner, name = _nested(ExpectedType(field.annotation), path + key)
        if field.is_required():
            default = "required"
        elif inner or (value := default_of(field)) is None:
            default = ""
        else:
            default = json.dumps(value, ensure_ascii=False)
        yield Setting(path + key, _type(field.annotation), default, field.description or "")
        if inner and inner not in (*within, model):
            yield from settings_of(inner, f"{name}.", (*within, model))


def _nested(shape: ExpectedType, name: str) -> tuple[type[BaseModel] | None, str]:
    """The model at this place, or in its mapping or list, and what to call that."""
    choices = ((shape, name), (shape.at("NAME"), f"{name}.NAME"), (shape.at(0), f"{name}[]"))
    return next(((inner.model, called) for inner, called in choices if inner.model), (None, name))


def _type(annotation: Any) -> str:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _type(arguments[0])
    if kind in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type(each) for each in arguments if each is not type(None)))
    if kind is Literal:
        return "|".join(map(str, arguments))
    if not isinstance(kind, type) or kind is Any:
        return "any"
    if issubclass(kind, Enum):
        return "|".join(str(member.value) for member in kind)
    if word := next((word for base, word in _WORDS.items() if issubclass(kind, base)), None):
        return word
    if issubclass(kind, BaseModel | Mapping):
        return "mapping"
    if issubclass(kind, Collection):
        item = _type(arguments[0]) if arguments else ""
        is_brief = 0 < len(item) < 20 and " " not in item
        return f"list of {item}" if is_brief else "list"
    return kind.__name__


def list_plugins(out: TextIO, as_json: bool) -> None:
    loader = Loader()
    order = sorted(loader.installed, key=lambda name: (not loader.is_shipped(name), name))  # Yours stay on the screen.
    plugins = [_facts(name, loader) for name in order]
    if as_json:
        out.writelines(json.dumps(facts) + "\n" for facts in plugins)
    else:
        heading = ("NAME", "PACKAGE", "VERSION", "INJECTS", "ABOUT")
        print(*table(heading, list(map(_line, plugins)), Colours(out)), sep="\n", file=out, flush=True)
    if remedy := packages.reinstall_hint():
        print(inert(remedy), file=sys.stderr)


def show_plugin(name: str, out: TextIO, as_json: bool) -> int:
    loader = Loader()
    if name not in loader.installed and (row := Flags().read().rows.get(name)) and row.name:
        name = row.name  # Such as "shell", which is how dumps know it.
    name = os.path.abspath(os.path.expanduser(name)) if is_file(name) else name
    facts = _facts(name, loader)
    if facts["error"] and name not in loader.installed and not os.path.exists(name):
        raise SeamlineError("USAGE", f"{facts['error']} {packages.reinstall_hint([name]) or ''}".rstrip())
    settings = [] if facts["error"] else list(settings_of(loader.load(name).config))
    if as_json:
        print(json.dumps(facts | {"settings": [setting._asdict() for setting in settings]}, indent=2), file=out)
    else:
        print(*_description(facts, settings, Colours(out)), sep="\n", file=out)
    return int(bool(facts["error"]))


def _facts(name: str, loader: Loader) -> Facts:
    entries = loader.installed.get(name, [])
    facts = {"name": name} | _package(entries[0].dist if entries else None)
    try:
        plugin = loader.load(name)
    except SeamlineError as error:
        cause = error.message + line_in(name, error)
        return facts | {"about": "", "api_version": None, "inject": [], "provides": [], "error": cause}
    about = inspect.cleandoc(plugin.module.__doc__ or "")
    keys = {"inject": list(plugin.inject), "provides": list(plugin.provides)}
    return facts | {"about": about, "api_version": plugin.api_version, **keys, "error": None}


def _package(package: metadata.Distribution | None) -> Facts:
    if package is None:
        return {"package": None, "version": None, "profiles": []}
    profiles = sorted(package.entry_points.select(group=packages.PROFILES).names)
    return {"package": package.name, "version": package.version, "profiles": profiles}


def _line(facts: Facts) -> Line:
    about = f"BROKEN: {facts['error']}" if facts["error"] else facts["about"].partition("\n")[0].partition(". ")[0]
    cells = facts["name"], facts["package"] or "?", facts["version"] or "?", ",".join(facts["inject"]) or "-"
    return "warning" if facts["error"] else None, (*cells, about.rstrip("."))


def _description(facts: Facts, settings: list[Setting], paint: Colours) -> Iterator[str]:
    yield paint(facts["name"], "name")
    yield from (f"  {line}".rstrip() for line in inert(facts["about"]).splitlines())
    yield ""
    fields = {
        "package": " ".join(filter(None, [facts["package"], facts["version"]])),
        "broken": facts["error"],
        "API": facts["api_version"],
        "injects": ", ".join(facts["inject"]),
        "provides": ", ".join(facts["provides"]),
        "profiles": ", ".join(facts["profiles"]),
    }
    yield from (f"{paint(key.ljust(9), 'key')} {inert(str(value))}" for key, value in fields.items() if value)
    if settings:
        yield ""
    elif not facts["error"]:
        yield "\nIt has no settings."
    for name, kind, default, description in settings:
        if default:
            kind += ", required" if default == "required" else f" = {default}"
        yield f"{paint(name, 'name')}: {paint(kind, 'quiet')}"
        yield from (f"    {line}" for line in inert(description).splitlines())
