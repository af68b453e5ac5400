"""Converts JSON Schemas to the forms that vendors accept."""

import json
from collections.abc import Callable
from typing import Any

from seamline._util import Json

_NAMED_NESTED = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_COMMON = {*_NAMED_NESTED, "type", "description", "title", "enum", "const", "required", "$ref", "items", "anyOf"}
_PLAIN = {*_COMMON, "additionalProperties", "allOf"}
_STRICT = {*_COMMON, "additionalProperties", "pattern", "minimum", "maximum", "minItems", "maxItems", "multipleOf"}


def object_schema(schema: Json) -> Json:
    """Return a schema for a tool's parameters: an object with `properties`, and no `anyOf` or the like at the root."""
    choices = ("anyOf", "oneOf", "allOf")
    if schema.get("type") == "object" and "properties" in schema and schema.keys().isdisjoint(choices):
        return dict(schema)
    forms = [_resolve_ref(form, schema) for key in choices for form in schema.get(key, ()) if isinstance(form, dict)]
    forms = list({id(form): form for form in forms}.values())  # Many references may lead to one large form.
    properties = {name: each for form in (*forms, schema) for name, each in form.get("properties", {}).items()}
    root = {key: value for key, value in schema.items() if key not in choices}
    return root | {"type": "object", "properties": properties}


def closed_schema(schema: Json) -> Json:
    """Forbid extra properties in each object that lists its properties, as constrained decoding requires."""
    return dict(_rewrite(schema, _choose_closer(schema)))


def is_strict(schema: Json) -> bool:
    """Whether OpenAI can guarantee an answer that fits the schema. If not, the schema still guides the model."""
    return schema.get("type") == "object" and all(map(_is_strict, _nodes(schema)))


def plain_schema(schema: Json) -> Json:
    """Like `closed_schema`, but also moves keywords that Claude refuses, such as bounds, into descriptions."""
    close = _choose_closer(schema)
    return dict(_rewrite(schema, lambda node: close(_simplify(node))))


def _resolve_ref(form: Json, root: Json) -> Json:
    """Return the root's definition that `form` refers to, or else `form`."""
    match str(form.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as kind, name] if isinstance(found := root.get(kind, {}).get(name), dict):
            return found
    return form


def _rewrite(schema: Any, rewrite: Callable[[Json], Json]) -> Any:
    if isinstance(schema, list):
        return [_rewrite(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = rewrite(schema)
    named = {key: {n: _rewrite(each, rewrite) for n, each in node[key].items()} for key in _NAMED_NESTED if key in node}
    return node | named | {key: _rewrite(node[key], rewrite) for key in _NESTED if key in node}


def _nodes(schema: Json) -> list[Json]:
    found: list[Json] = []

    def collect(node: Json) -> Json:
        found.append(node)
        return node

    _rewrite(schema, collect)
    return found


def _choose_closer(schema: Json) -> Callable[[Json], Json]:
    """Close nothing in a schema with `allOf`. No value could fit if each part forbade the others' properties."""
    return dict if any("allOf" in node for node in _nodes(schema)) else _close


def _close(node: Json) -> Json:
    node = {key: value for key, value in node.items() if key != "$schema"}
    return node | {"additionalProperties": node.get("additionalProperties", False)} if "properties" in node else node


def _is_strict(node: Json) -> bool:
    if not node.keys() <= _STRICT or not node.keys() & {"type", "$ref", "anyOf"} or ("$ref" in node and len(node) > 1):
        return False
    if "object" not in node.get("type", ""):
        return "array" not in node.get("type", "") or "items" in node
    is_closed = node.get("additionalProperties") is False
    return is_closed and set(node.get("required", ())) == set(node.get("properties", ()))


def _simplify(node: Json) -> Json:
    node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items() if key != "$schema"}
    kept = {key: value for key, value in node.items() if key in _PLAIN}
    if moved := {key: value for key, value in node.items() if key not in _PLAIN}:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(moved)}".strip()
    return kept
