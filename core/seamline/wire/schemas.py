"""JSON Schemas in the forms that vendors take."""

import json
from collections.abc import Callable
from typing import Any

from seamline._util import Json

_HOLDS_NAMED = ("properties", "$defs", "definitions")
_HOLDS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_COMMON = {*_HOLDS_NAMED, "type", "description", "title", "enum", "const", "required", "$ref", "items", "anyOf"}
_PLAIN = {*_COMMON, "additionalProperties", "allOf"}
_STRICT = {*_COMMON, "additionalProperties", "pattern", "minimum", "maximum", "minItems", "maxItems", "multipleOf"}


def object_schema(schema: Json) -> Json:
    """For a tool's parameters, whose root must be an object with `properties`, and no choice between forms."""
    choices = ("anyOf", "oneOf", "allOf")
    if schema.get("type") == "object" and "properties" in schema and schema.keys().isdisjoint(choices):
        return dict(schema)
    forms = [_followed(form, schema) for key in choices for form in schema.get(key, ()) if isinstance(form, dict)]
    forms = list({id(form): form for form in forms}.values())  # Many references may lead to one large form.
    properties = {name: each for form in (*forms, schema) for name, each in form.get("properties", {}).items()}
    root = {key: value for key, value in schema.items() if key not in choices}
    return root | {"type": "object", "properties": properties}


def closed_schema(schema: Json) -> Json:
    """An object that lists its properties gets no others, as constrained decoding demands."""
    return dict(_rewritten(schema, _closer(schema)))


def is_strict(schema: Json) -> bool:
    """Whether OpenAI can promise an answer that fits it. If not, the schema still guides the model."""
    return schema.get("type") == "object" and all(map(_is_strict, _nodes(schema)))


def plain_schema(schema: Json) -> Json:
    """Closed, and with bounds and the like moved into descriptions, since Claude refuses them."""
    close = _closer(schema)
    return dict(_rewritten(schema, lambda node: close(_plain(node))))


def _followed(form: Json, root: Json) -> Json:
    """What a `$ref` to one of the root's definitions stands for."""
    match str(form.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as kind, name] if isinstance(found := root.get(kind, {}).get(name), dict):
            return found
    return form


def _rewritten(schema: Any, rewrite: Callable[[Json], Json]) -> Any:
    if isinstance(schema, list):
        return [_rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = rewrite(schema)
    named = {
        key: {n: _rewritten(each, rewrite) for n, each in node[key].items()} for key in _HOLDS_NAMED if key in node
    }
    return node | named | {key: _rewritten(node[key], rewrite) for key in _HOLDS if key in node}


def _nodes(schema: Json) -> list[Json]:
    found: list[Json] = []

    def note(node: Json) -> Json:
        found.append(node)
        return node

    _rewritten(schema, note)
    return found


def _closer(schema: Json) -> Callable[[Json], Json]:
    """Nothing could fit the parts of an `allOf`, if each forbade the others' properties."""
    return dict if any("allOf" in node for node in _nodes(schema)) else _closed


def _closed(node: Json) -> Json:
    node = {key: value for key, value in node.items() if key != "$schema"}
    return node | {"additionalProperties": node.get("additionalProperties", False)} if "properties" in node else node


def _is_strict(node: Json) -> bool:
    if not node.keys() <= _STRICT or not node.keys() & {"type", "$ref", "anyOf"} or ("$ref" in node and len(node) > 1):
        return False
    if "object" not in node.get("type", ""):
        return "array" not in node.get("type", "") or "items" in node
    is_closed = node.get("additionalProperties") is False
    return is_closed and set(node.get("required", ())) == set(node.get("properties", ()))


def _plain(node: Json) -> Json:
    node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items() if key != "$schema"}
    kept = {key: value for key, value in node.items() if key in _PLAIN}
    if moved := {key: value for key, value in node.items() if key not in _PLAIN}:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(moved)}".strip()
    return kept
