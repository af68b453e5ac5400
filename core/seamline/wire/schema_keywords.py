"""Repairs the keywords of one node of a JSON Schema. Vendors check each node against draft 2020-12, and more."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any

from seamline._util import Json
from seamline.wire.schemas import LISTS, NAMED, NESTED

_TYPES = {name: name for name in ("object", "array", "string", "integer", "number", "boolean", "null")}
_TYPES |= {"dict": "object", "list": "array", "str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_IDENTIFIERS = ("$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary")


def repair_keywords(schema: Json) -> tuple[Json, Json]:
    """Return a copy with the keywords that every vendor accepts, and the other keywords. Children stay as they are."""
    node = _modernize(schema)
    moved = {key: value for key, value in node.items() if key in _IS_VALID and not _IS_VALID[key](value)}
    if "patternProperties" in moved and "additionalProperties" in node:  # Alone, it would forbid those properties.
        moved["additionalProperties"] = node["additionalProperties"]
    node = {key: value for key, value in node.items() if key not in moved}
    if forbidden := [name for name, each in node.get("properties", {}).items() if each is False]:
        node["properties"] = {name: each for name, each in node["properties"].items() if each is not False}
        moved["forbids"] = forbidden
    _complete(node)
    return node, moved


def _modernize(schema: Json) -> Json:
    """Return a copy in which the forms of older drafts, and common slips, have become those of draft 2020-12."""
    dropped = (*_IDENTIFIERS, "$defs", "definitions")
    node = {k: v for k, v in schema.items() if k not in dropped and (v is not None or k in ("default", "const"))}
    if isinstance(kinds := node.get("type"), str | list):
        named = [_TYPES.get(str(kind).lower()) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
        if named and all(named):
            node["type"] = named[0] if isinstance(kinds, str) else list(dict.fromkeys(named))
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    rest = node.pop("additionalItems", {})
    if isinstance(node.get("items"), list):
        node |= {"prefixItems": node["items"], "items": rest}
    if node.get("items") is False and isinstance(prefix := node.get("prefixItems", []), list):
        node |= {"items": {}, "maxItems": len(prefix)}
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node[key] = (node[key] if isinstance(node.get(key), dict) else {}) | {name: needs}
    if isinstance(node.get("required"), bool):
        del node["required"]  # It speaks of this node, and the parent has listed it.
    if node.get("properties") == []:  # PHP and Lua write an empty object in this way.
        node["properties"] = {}
    if isinstance(properties := node.get("properties"), dict):
        node["properties"] = {str(name): each for name, each in properties.items()}
        marked = [str(n) for n, each in properties.items() if isinstance(each, dict) and each.get("required") is True]
        if marked and isinstance(required := node.get("required", []), list):
            node["required"] = required + marked
    if _are_names(node.get("required")):
        node["required"] = list(dict.fromkeys(node["required"]))
    return node


def _complete(node: Json) -> None:
    """Add what vendors insist on: `items` for an array (OpenAI), and a property for each required name (Gemini)."""
    if "array" in node.get("type", ()):
        node.setdefault("items", {})
    if absent := [name for name in node.get("required", ()) if name not in node.get("properties", ())]:
        if node.get("additionalProperties") is False and "patternProperties" not in node:
            node["required"] = [name for name in node["required"] if name in node.get("properties", ())]
        else:
            node["properties"] = node.get("properties", {}) | {name: {} for name in absent}


def _is_portable_pattern(pattern: object) -> bool:
    """Whether every vendor's engine reads the pattern. OpenAI refuses `\\p{L}`, and grammars cannot look around."""
    if not isinstance(pattern, str) or re.search(r"\(\?[^:]|\\[1-9]", pattern.replace("\\\\", "")):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(re.compile(pattern))
    except (re.error, OverflowError, RecursionError):
        return False


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _are_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


_COUNTS = [bound + what for bound in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_TEXTS = ("title", "description", "format", "$ref", "$comment", "contentEncoding", "contentMediaType")
_IS_VALID: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(NESTED, lambda value: isinstance(value, dict | bool | str)),
    **dict.fromkeys(NAMED, lambda value: isinstance(value, dict)),
    **dict.fromkeys((*LISTS, "enum"), lambda value: isinstance(value, list) and value),
    **dict.fromkeys(_TEXTS, lambda value: isinstance(value, str)),
    **dict.fromkeys(_COUNTS, lambda value: _is_number(value) and value >= 0 and value % 1 == 0),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(("$dynamicRef", "$recursiveRef", "dependencies"), lambda _: False),
    "type": lambda value: value and {*map(str, value if isinstance(value, list) else [value])} <= {*_TYPES.values()},
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "examples": lambda value: isinstance(value, list),
    "required": _are_names,
    "dependentRequired": lambda value: (
        isinstance(value, dict) and all(_are_names(each) and len(set(each)) == len(each) for each in value.values())
    ),
    "pattern": _is_portable_pattern,
    "patternProperties": lambda value: isinstance(value, dict) and all(map(_is_portable_pattern, value)),
}
