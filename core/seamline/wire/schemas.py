"""Converts JSON Schemas to the forms that vendors accept."""

import json
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from seamline._util import Json

MAX_MERGE_DEPTH = 30

# The keywords that hold schemas: by name, in a list, and in a list or alone.
NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
NESTED = (
    *LISTS,
    *("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else", "contentSchema"),
)
_CLOSABLE = (*LISTS, "items", "additionalProperties")  # Closing a condition, such as `if`, would change its meaning.
_COMBINERS = ("anyOf", "oneOf", "allOf", "$ref")
_DEFINITIONS = ("$defs", "definitions")
_COMMON = {*_DEFINITIONS, "properties", "type", "description", "title", "enum", "const", "required", "$ref", "items"}
_PLAIN = {*_COMMON, "anyOf", "additionalProperties", "allOf"}
_STRICT = _PLAIN - {"allOf"} | {"pattern", "minimum", "maximum", "minItems", "maxItems", "multipleOf"}
_BASIC = {"type", "description", "title", "default", "enum", "items", "properties", "required", "additionalProperties"}
_BASIC |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}


def object_schema(schema: Json) -> Json:
    """Return a schema for a tool's parameters: an object with `properties`, and no `anyOf` or the like at the root."""
    if schema.get("type") == "object" and "properties" in schema and schema.keys().isdisjoint(_COMBINERS):
        return dict(schema)
    forms, required = _merge_forms(schema, schema, {})
    choices = {name: list(each.values()) or [{}] for name, each in forms.items()}
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    root = {key: value for key, value in schema.items() if key not in _COMBINERS}
    return root | {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def closed_schema(schema: Json) -> Json:
    """Forbid extra properties in each object that lists its properties, as constrained decoding requires."""
    return dict(_rewrite(schema, _choose_closer(schema)))


def is_strict(schema: Json) -> bool:
    """Whether OpenAI can guarantee an answer that fits the schema. If not, the schema still guides the model."""
    return schema.get("type") == "object" and all(map(_is_strict, nodes(schema)))


def plain_schema(schema: Json) -> Json:
    """Like `closed_schema`, but also moves keywords that Claude refuses, such as bounds, into descriptions."""
    close = _choose_closer(schema)
    return dict(_rewrite(schema, lambda node: close(_simplify(node))))


def has_plain_form(schema: Json) -> bool:
    """Whether Claude accepts `plain_schema(schema)`, and could still give every answer that `schema` describes.

    Claude needs every object closed, which would leave a map empty. It also refuses recursion and untyped values.
    """
    definitions = {f"#/{kind}/{name}": each for kind in _DEFINITIONS for name, each in schema.get(kind, {}).items()}
    uses = {name: [node["$ref"] for node in nodes(each) if "$ref" in node] for name, each in definitions.items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return False
    return all(_is_plain(node) and ("$ref" not in node or node["$ref"] in definitions) for node in nodes(schema))


def split_basic_schema(schema: Json) -> tuple[Json, Json]:
    """Split a fitted schema into the properties that any server can read, and the rest, which may be empty."""
    if all(map(_is_basic, nodes(schema))):
        return schema, {}
    basic = {name: each for name, each in schema["properties"].items() if all(map(_is_basic, nodes(each)))}
    required = [name for name in schema.get("required", ()) if name in basic]
    rest = schema | {"properties": {name: each for name, each in schema["properties"].items() if name not in basic}}
    rest.pop("additionalProperties", None)
    return {"type": "object", "properties": basic, "required": required, "additionalProperties": True}, rest


def nodes(schema: object) -> list[Json]:
    """Return the schema and every schema inside it, each once. Boolean schemas and malformed parts are passed over."""
    found: dict[int, Json] = {}
    pending = [schema]
    for node in pending:
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            for key, value in node.items():
                if key in NAMED and isinstance(value, dict):
                    pending += value.values()
                elif key in NESTED:
                    pending += value if isinstance(value, list) else [value]
    return list(found.values())


def with_note(node: Json, keywords: Json) -> Json:
    """Return `node` with `keywords` at the end of its description, where only the model reads them."""
    if not keywords:
        return node
    return node | {"description": f"{node.get('description', '')} {json.dumps(keywords, ensure_ascii=False)}".strip()}


class _Merged(NamedTuple):
    """What a form and its branches say about an object."""

    properties: dict[str, dict[str, Any]]  # The different schemas of each property, by their text.
    required: dict[str, None]  # An ordered set of the names that every branch requires.


def _merge_forms(form: Json, root: Json, done: dict[int, _Merged], depth: int = 0) -> _Merged:
    def merge_each(forms: Iterable[object]) -> list[_Merged]:
        # Many references may lead to one large form.
        targets = [_resolve_ref(each, root) or each if _is_bare_ref(each) else each for each in forms]
        unique = {id(each): each for each in targets if isinstance(each, dict) and depth < MAX_MERGE_DEPTH}
        return [done.get(id(each)) or _merge_forms(each, root, done, depth + 1) for each in unique.values()]

    merged = done[id(form)] = _Merged({}, dict.fromkeys(form.get("required", ())))
    parts = merge_each([_resolve_ref(form, root), *form.get("allOf", ())])
    merged.required.update({name: None for part in parts for name in part.required})
    for branches in filter(None, [merge_each(form.get("anyOf", ())), merge_each(form.get("oneOf", ()))]):
        merged.required.update({n: None for n in branches[0].required if all(n in each.required for each in branches)})
        parts += branches
    for part in parts:
        for name, schemas in list(part.properties.items()):
            merged.properties.setdefault(name, {}).update(schemas)
    for name, schema in form.get("properties", {}).items():
        merged.properties[name] = {repr(schema): schema} if schema else merged.properties.get(name, {})
    return merged


def _is_bare_ref(form: Any) -> bool:
    return isinstance(form, dict) and "$ref" in form and form.keys() <= {"$ref", "description", "title"}


def _resolve_ref(form: Any, root: Json) -> object:
    """Return the root's definition that `form` refers to, or None."""
    match str(form.get("$ref")).split("/"):
        case ["#", "$defs" | "definitions" as kind, name]:
            return root.get(kind, {}).get(name)
    return None


def _rewrite(schema: Any, rewrite: Callable[[Json], Json]) -> Any:
    if isinstance(schema, list):
        return [_rewrite(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = rewrite(schema)
    holders = node.keys() & {"properties", *_DEFINITIONS}
    named = {key: {name: _rewrite(each, rewrite) for name, each in node[key].items()} for key in holders}
    return node | named | {key: _rewrite(node[key], rewrite) for key in _CLOSABLE if key in node}


def _choose_closer(schema: Json) -> Callable[[Json], Json]:
    """Close nothing in a schema with `allOf`. No value could fit if each part forbade the others' properties."""
    return dict if any("allOf" in node for node in nodes(schema)) else _close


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


def _is_basic(node: Json) -> bool:
    has_one_type = isinstance(node.get("type"), str) and all(isinstance(each, str) for each in node.get("enum", ()))
    return has_one_type and node.keys() <= _BASIC


def _simplify(node: Json) -> Json:
    node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items() if key != "$schema"}
    kept = {key: value for key, value in node.items() if key in _PLAIN}
    return with_note(kept, {key: value for key, value in node.items() if key not in _PLAIN})


def _is_plain(node: Json) -> bool:
    choices, properties = [*node.get("anyOf", ()), *node.get("oneOf", ())], node.get("properties", {})
    if node.keys() & {"allOf", "patternProperties", "prefixItems", "if", "dependentSchemas", "dependencies"}:
        return False
    if not all(isinstance(each, dict) for each in (*choices, *properties.values(), node.get("items", {}))):
        return False
    if choices or "$ref" in node:
        return len(node.keys() & {*_COMBINERS, "type", "properties", "items", "required", "enum", "const"}) == 1
    if "enum" in node or "const" in node:
        return not any(isinstance(each, dict | list) for each in (*node.get("enum", ()), node.get("const")))
    if "object" in node.get("type", ""):
        is_closed = node.get("additionalProperties", False if properties else None) is False
        return is_closed and set(node.get("required", ())) <= properties.keys()
    return "type" in node and ("array" not in node["type"] or "items" in node)
