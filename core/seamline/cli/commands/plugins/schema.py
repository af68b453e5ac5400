"""`seamline plugins schema`: a JSON Schema of profiles, for editors."""

import inspect
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic.json_schema import GenerateJsonSchema

from seamline._context import SEAMS
from seamline._harness.flags import Flags
from seamline._kernel import packages
from seamline._kernel.plugins import Plugin
from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Profile
from seamline._kernel.profile.sources import known_profiles
from seamline._kernel.tree import route_settings
from seamline._util import Json, logger
from seamline._util.errors import explain

_PATH = {"type": "string", "pattern": r"/|\$\{|\.(py|ya?ml|json)$"}
_NULL = {"type": "null"}
_SCALAR = ["string", "number", "boolean"]  # A text setting gets `1.10` and `no` as they were typed.
_PATTERN = {"type": "string", "pattern": r"\*$", "description": "A row for each plugin whose name has this prefix."}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def profile_schema(profile: Profile) -> Json:
    """Return the schema. A row with only an id is checked if the id is in `profile` or is a plugin's name."""
    plugins = dict(_load_plugins(profile))
    configs = {name: _config_schema(name, plugin, plugins) for name, plugin in plugins.items()}
    ids = {name: name for name in plugins} | {id: row.name for id, row in profile.rows.items() if row.name in plugins}
    by_name = [({"properties": {"name": {"const": name}}, "required": ["name"]}, name) for name in plugins]
    by_id = [
        ({"properties": {"id": {"const": id}}, "required": ["id"], "not": {"required": ["name"]}}, name)
        for id, name in ids.items()
        if name
    ]
    cases = [
        {"if": condition, "then": {"properties": {"config": {"$ref": f"#/definitions/{_definition(name)}"}}}}
        for condition, name in by_name + by_id
    ]
    about = {name: inspect.cleandoc(plugin.module.__doc__ or "") for name, plugin in plugins.items()}
    names = [{"const": name, "description": about.get(name, "")} for name in packages.installed(packages.PLUGINS)]
    parent = {"anyOf": [{"enum": known_profiles()}, _PATH]}
    definitions = {"row": _row_schema([*names, _PATTERN, _PATH], list(ids)) | {"allOf": cases}}
    for name, config in configs.items():
        definitions |= {f"{_definition(name)}.{inner}": schema for inner, schema in config.pop("$defs", {}).items()}
        definitions[_definition(name)] = config
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Seamline profile",
        "type": ["object", "null"],
        "additionalProperties": False,
        "properties": {
            "extends": _one_or_many(parent, "The profiles to build on, by name or by path."),
            "requires": _one_or_many({"type": "string"}, "The packages that must be installed, in pip's syntax."),
            "plugins": _rows_schema("The rows. A later layer changes a row by its id."),
        },
        "definitions": definitions,
    }


def _load_plugins(profile: Profile) -> Iterator[tuple[str, Plugin]]:
    loader = Flags().loader()
    files = [row.name for row in profile.rows.values() if row.name and row.name.startswith("/") and row.enabled]
    for name in [*sorted(loader.installed), *files]:
        try:
            plugin = loader.load(name)
            plugin.config.model_json_schema(schema_generator=_LenientGenerator)
        except Exception as error:
            logger.warning("The settings of %s are left out. %s", name, explain(error))
        else:
            yield name, plugin


def _row_schema(names: list[Json], ids: list[str]) -> Json:
    boolean, seam = _make_optional({"type": "boolean"}), {"type": "string", "examples": list(SEAMS)}
    return {
        "type": "object",
        "additionalProperties": False,
        "anyOf": [{"required": ["id"]}, {"required": ["name"]}],
        "properties": {
            "id": {"description": "Unique in the tree. Defaults to name.", "type": _SCALAR, "examples": ids},
            "name": {"description": "An installed plugin, or a .py file relative to this profile.", "anyOf": names},
            "config": {"description": "The plugin's settings.", "type": ["object", "null"]},
            "disabled": {"description": "Switches off the row, and all rows inside it."} | boolean,
            "keep_config": {"description": "Keeps the settings when the row gets a new name."} | boolean,
            "plugins": _rows_schema("Rows inside this row, which is then a branch."),
            "isolate": _one_or_many(seam, "The seams for which the branch has its own providers."),
            "isolate+": {"description": "More seams to isolate.", "anyOf": [seam, {"type": "array", "items": seam}]},
            "prefix": {"description": "Put before the names of the branch's tools.", "type": ["string", "null"]},
        },
    }


def _rows_schema(description: str) -> Json:
    """Accept one row or a list. This avoids `anyOf`, under which an editor cannot say which row is wrong."""
    row = {"$ref": "#/definitions/row"}
    alone = {"if": {"type": "object"}, "then": row}
    return {"description": description, "type": ["array", "object", "null"], "items": row, **alone}


def _one_or_many(item: Json, description: str) -> Json:
    return {"description": description, "anyOf": [item, {"type": "array", "items": item}, _NULL]}


def _definition(name: str) -> str:
    return "plugin." + quote(name, safe="").replace("%", "_").replace("~", "_")


def _config_schema(name: str, plugin: Plugin, plugins: dict[str, Plugin]) -> Json:
    template = f"#/definitions/{_definition(name)}.{{model}}"
    schema = plugin.config.model_json_schema(ref_template=template, schema_generator=_LenientGenerator)
    seams = {key: service for each in plugins.values() for key, service in each.provides.items()} | dict(SEAMS)
    for key in route_settings(plugin, {key: seam for key, seam in seams.items() if hasattr(seam, "routed")}):
        about = f"The {key} route to use, if there are several."
        schema.setdefault("properties", {})[key] = {"type": "string", "description": about}
    layer = dict(_make_optional(schema))
    settings, deny = layer.get("properties", {}), deny_lists.KEY
    settings.pop(f"{deny}+", None)  # Deny lists always add up, and take no "+".
    if keys := ExpectedType(plugin.config).at(deny).fields:
        settings[deny] = _with_notes({"properties": {f"{key}+": False for key in keys}}, settings[deny])
    return layer


def _make_optional(schema: Any) -> Any:
    """Adapt a `Config`'s schema to a layer, where nothing is required, null deletes, and a value may be a variable."""
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in ("required", "title", "format", "writeOnly")}
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: _make_optional(inner) for name, inner in node[key].items()}
    if "properties" in node:
        node["properties"] |= dict(_plus_keys(node["properties"]))
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _make_optional(node[key])
    if choices := node.pop("anyOf", None) or node.pop("oneOf", None):
        node.pop("discriminator", None)
        choices = [_make_optional(choice) for choice in choices if choice != _NULL]
        return _with_notes(node, choices[0]) if len(choices) == 1 else node | {"anyOf": choices}
    if node.get("type") in ("object", "array"):
        return node | {"type": [node["type"], "null"]}
    if "type" not in node:
        reference = node.pop("$ref", None)
        return _with_notes(node, {"$ref": reference}) if reference else node
    if node["type"] == "string" and not node.keys() & {"enum", "const", "pattern"}:
        return node | {"type": [*_SCALAR, "null"]}
    notes = {key: node.pop(key) for key in ("description", "default") if key in node}
    return notes | {"anyOf": [node, _VARIABLE, _NULL]}


def _plus_keys(settings: Json) -> Iterator[tuple[str, Json]]:
    """Yield `key+` and its schema for each setting that may be a list."""
    for key, schema in settings.items():
        choices = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
        lists = [choice for choice in choices if choice.get("type") == ["array", "null"]]
        if lists and f"{key}+" not in settings:
            about = f"Adds to the inherited {key}. {schema.get('description', '')}".rstrip()
            yield f"{key}+", {"description": about, "type": "array", "items": lists[0].get("items", {})}


def _with_notes(notes: Json, schema: Json) -> Json:
    """Add keywords to a schema. Draft 7 ignores any keyword beside a `$ref`, so the `$ref` is wrapped."""
    return notes | ({"allOf": [schema]} if "$ref" in schema and notes else schema)


class _LenientGenerator(GenerateJsonSchema):
    """Accepts anything for a type that has no schema, and marks renamed keys as deprecated."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}

    def model_schema(self, schema: Any) -> Json:
        result = super().model_schema(schema)
        if schema["cls"].model_config.get("extra") != "allow" and "properties" in result:
            renamed = getattr(schema["cls"], "renamed_keys", {})
            result["properties"] |= {old: {"deprecationMessage": f'Now "{new}".'} for old, new in renamed.items()}
            result["additionalProperties"] = False
        return result
