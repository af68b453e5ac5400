"""A JSON Schema of profiles, for editors."""

import inspect
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic.json_schema import GenerateJsonSchema

from seamline._context import SEAMS
from seamline._kernel import packages
from seamline._kernel.plugins import Loader, Plugin
from seamline._kernel.profile.rows import Profile
from seamline._kernel.profile.sources import known_profiles
from seamline._kernel.tree import route_settings
from seamline._util import Json, logger
from seamline._util.errors import explain

_PATH = {"type": "string", "pattern": r"/|\$\{|\.(py|ya?ml|json)$"}
NULL = {"type": "null"}
SCALAR = ["string", "number", "boolean"]  # `1.10` and `no` reach a text setting as typed.
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def profile_schema(profile: Profile) -> Json:
    """Rows that are changed by id alone are those of `profile`, and those whose id is a plugin's name."""
    plugins = dict(_loadable(profile))
    configs = {name: _config(name, plugin, plugins) for name, plugin in plugins.items()}
    ids = {name: name for name in plugins} | {id: row.name for id, row in profile.rows.items() if row.name in plugins}
    by_name = [_case({"properties": {"name": {"const": name}}, "required": ["name"]}, name) for name in plugins]
    by_id = [
        _case({"properties": {"id": {"const": id}}, "required": ["id"], "not": {"required": ["name"]}}, name)
        for id, name in ids.items()
        if name
    ]
    about = {name: inspect.cleandoc(plugin.module.__doc__ or "") for name, plugin in plugins.items()}
    names = [{"const": name, "description": about.get(name, "")} for name in packages.installed(packages.PLUGINS)]
    names.append({"type": "string", "pattern": r"\*$", "description": "A row for each plugin that starts so."})
    parent = {"anyOf": [{"enum": known_profiles()}, _PATH]}
    definitions = {"row": _row(names, list(ids)) | {"allOf": by_name + by_id}}
    for name, config in configs.items():
        definitions |= {f"{_key(name)}.{inner}": schema for inner, schema in config.pop("$defs", {}).items()}
        definitions[_key(name)] = config
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Seamline profile",
        "type": ["object", "null"],
        "additionalProperties": False,
        "properties": {
            "extends": _one_or_many(parent, "The profiles that this one builds on, by name or by path."),
            "plugins": _rows("The rows. A later layer changes one by its id."),
        },
        "definitions": definitions,
    }


def _loadable(profile: Profile) -> Iterator[tuple[str, Plugin]]:
    loader = Loader()
    files = [row.name for row in profile.rows.values() if row.name and row.name.startswith("/") and row.enabled]
    for name in [*sorted(loader.installed), *files]:
        try:
            plugin = loader.load(name)
            plugin.config.model_json_schema(schema_generator=Lenient)
        except Exception as error:
            logger.warning("The settings of %s are left out. %s", name, explain(error))
        else:
            yield name, plugin


def _row(names: list[Json], ids: list[str]) -> Json:
    return {
        "type": "object",
        "additionalProperties": False,
        "anyOf": [{"required": ["id"]}, {"required": ["name"]}],
        "properties": {
            "id": {"description": "Unique in the tree. Defaults to name.", "type": SCALAR, "examples": ids},
            "name": {"description": "An installed plugin, or a .py file beside this one.", "anyOf": [*names, _PATH]},
            "config": {"description": "The plugin's settings.", "type": ["object", "null"]},
            "disabled": {"description": "Switches off the row and all in it."} | loosened({"type": "boolean"}),
            "keep_config": {"description": "With a new name: keeps the settings."} | loosened({"type": "boolean"}),
            "plugins": _rows("Rows inside this one, which makes it a branch."),
            "isolate": _one_or_many(
                {"type": "string", "examples": list(SEAMS)}, "Keys for which the branch has registries of its own."
            ),
            "prefix": {"description": "Put before the names of the branch's tools.", "type": ["string", "null"]},
        },
    }


def _rows(description: str) -> Json:
    """With no `anyOf`, under which an editor could not say which row is wrong."""
    row = {"$ref": "#/definitions/row"}
    alone = {"if": {"type": "object"}, "then": row}
    return {"description": description, "type": ["array", "object", "null"], "items": row, **alone}


def _one_or_many(item: Json, description: str) -> Json:
    return {"description": description, "anyOf": [item, {"type": "array", "items": item}, NULL]}


def _case(condition: Json, name: str) -> Json:
    return {"if": condition, "then": {"properties": {"config": {"$ref": f"#/definitions/{_key(name)}"}}}}


def _key(name: str) -> str:
    return "plugin." + quote(name, safe="").replace("%", "_").replace("~", "_")


def _config(name: str, plugin: Plugin, plugins: dict[str, Plugin]) -> Json:
    template = f"#/definitions/{_key(name)}.{{model}}"
    schema = plugin.config.model_json_schema(ref_template=template, schema_generator=Lenient)
    seams = {key: service for each in plugins.values() for key, service in each.provides.items()} | dict(SEAMS)
    for key in route_settings(plugin, {key: seam for key, seam in seams.items() if hasattr(seam, "routed")}):
        about = f"The {key} route to use, if there are several."
        schema.setdefault("properties", {})[key] = {"type": "string", "description": about}
    return dict(loosened(schema))


def loosened(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in ("required", "title", "format", "writeOnly")}
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: loosened(inner) for name, inner in node[key].items()}
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = loosened(node[key])
    if choices := node.pop("anyOf", None) or node.pop("oneOf", None):
        node.pop("discriminator", None)
        choices = [loosened(choice) for choice in choices if choice != NULL]
        return _beside(node, choices[0]) if len(choices) == 1 else node | {"anyOf": choices}
    if node.get("type") in ("object", "array"):
        return node | {"type": [node["type"], "null"]}
    if "type" not in node:
        reference = node.pop("$ref", None)
        return _beside(node, {"$ref": reference}) if reference else node
    if node["type"] == "string" and not node.keys() & {"enum", "const", "pattern"}:
        return node | {"type": [*SCALAR, "null"]}
    notes = {key: node.pop(key) for key in ("description", "default") if key in node}
    return notes | {"anyOf": [node, _VARIABLE, NULL]}


def _beside(notes: Json, schema: Json) -> Json:
    """In this draft, whatever stands beside a `$ref` is passed over."""
    return notes | ({"allOf": [schema]} if "$ref" in schema and notes else schema)


class Lenient(GenerateJsonSchema):
    """A type that has no schema takes anything, and a key that was renamed says so."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}

    def model_schema(self, schema: Any) -> Json:
        made = super().model_schema(schema)
        if schema["cls"].model_config.get("extra") != "allow" and "properties" in made:
            renamed = getattr(schema["cls"], "renamed_keys", {})
            made["properties"] |= {old: {"deprecationMessage": f'Now "{new}".'} for old, new in renamed.items()}
            made["additionalProperties"] = False
        return made
