"""Rewrites a tool's JSON Schema, however old or odd, into a form of draft 2020-12 that vendors accept.

The schema only guides the model, since the tool checks its own arguments. So a rule that a vendor may refuse moves into
a description, where the model still reads it. The new schema accepts what the tool accepts.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

from seamline._util import Json
from seamline.wire.aliases import alias_for, rename_keys
from seamline.wire.schema_keywords import repair_keywords
from seamline.wire.schemas import LISTS, NAMED, NESTED, nodes, object_schema, with_note

MAX_DEPTH = 30  # Of schemas inside schemas. Gemini takes 32.
MAX_SCHEMAS = 50_000

_TAKE_BOOLEANS = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_DEPENDENT = (
    *("oneOf", "not", "if", "then", "else", "maxContains"),
    *("unevaluatedProperties", "unevaluatedItems", "propertyNames"),
)
_VALUES = ("default", "const", "enum", "examples")
# How a schema's value relates to the value of the definition that holds the schema.
_SAME_VALUE, _REQUIRED_PART, _OPTIONAL_PART = range(3)
_LOOPS_TO_CUT = {"any": _SAME_VALUE, "optional": _REQUIRED_PART, "none": _OPTIONAL_PART}


@dataclass(frozen=True, kw_only=True)
class SchemaRules:
    """What a protocol demands of JSON Schemas, beyond the repairs that every protocol gets."""

    plain_names: bool = False  # A property's name has at most 64 letters, digits, "_", "." and "-".
    loops: Literal["any", "optional", "none"] = "any"  # "optional": a `$ref` may lead back only from an optional part.
    plain_answers: bool = False  # The server enforces an answer's schema only as `plain_schema` writes it.
    json_with_tools: bool = True  # If false, the server enforces no form of answer in a request that has tools.


def fit_tool_schema(schema: object, rules: SchemaRules) -> tuple[Json, dict[str, str]]:
    """Return the schema to send, and the new name of each renamed property. Raises `ValueError` if none can be made."""
    if not isinstance(schema, dict):
        raise ValueError("it is not a JSON object")
    rewriter = _Rewriter(schema, rules)
    try:
        root = rewriter.rewrite_all()
    except (TypeError, RecursionError):
        raise ValueError("it has a value that is not JSON, or is nested too deeply") from None
    if "object" not in root.get("type", "object"):
        raise ValueError("it does not describe an object")
    choices = [form["required"] for key in ("anyOf", "oneOf") for form in root.get(key, ()) if "required" in form]
    conditions = [form for form in root.get("allOf", ()) if "properties" not in form and "$ref" not in form]
    root = object_schema(root)
    moved: Json = {key: root.pop(key) for key in ("enum", "const", "not") if key in root}  # OpenAI refuses them here.
    moved |= {"requires one of": choices} if len(choices) > 1 else {}
    moved |= {"allOf": conditions} if conditions else {}
    return _without_unused_definitions(with_note(root, moved)), rewriter.aliases


class _Rewriter:
    """Rewrites one schema. Whatever a `$ref` leads to goes into the root's `$defs`, so no other change can break it."""

    def __init__(self, root: Json, rules: SchemaRules) -> None:
        self.root = root
        self.rules = rules
        self.aliases: dict[str, str] = {}
        self.names: dict[int, str] = {}  # The name in `$defs` of each target of a `$ref`, by the target's id.
        self.targets: dict[str, Any] = {}
        self.pending: list[str] = []
        self.references: list[tuple[Json, int]] = []  # The nodes with a `$ref`, in the definition that is in progress.
        self.anchors: dict[str, Json] | None = None
        self.count = 0
        self.is_looser = False  # Whether a rule was dropped, or became a note.

    def rewrite_all(self) -> Json:
        root, definitions, references = self._rewrite(self.root, 0, _SAME_VALUE), {}, {}
        for name in self.pending:  # The list grows in the loop.
            self.references = []
            definitions[name] = self._rewrite(self.targets[name], 1, _SAME_VALUE)
            references[name] = [node for node, part in self.references if part <= _LOOPS_TO_CUT[self.rules.loops]]
        self.is_looser |= _cut_loops(references)
        given = self.root.get("$defs")
        order = [name for name in given if name in definitions] if isinstance(given, dict) else []
        root["$defs"] = dict.fromkeys(order) | definitions
        for node in reversed(nodes(root)) if self.aliases or self.is_looser else ():
            node |= {key: rename_keys(node[key], self.aliases) for key in _VALUES if key in node}
            _drop_dependent_rules(node)
        return {key: root[key] for key in (*self.root, *root) if key in root}

    def _rewrite(self, schema: Any, depth: int, part: int) -> Json:
        self.count += 1
        if self.count > MAX_SCHEMAS:
            raise ValueError(f"it has more than {MAX_SCHEMAS:,} parts")
        if not isinstance(schema, dict):
            schema = {"not": {}} if schema is False else {"type": schema} if isinstance(schema, str) else {}
        if depth >= MAX_DEPTH:
            schema = {key: schema[key] for key in ("description", "enum") if key in schema}
        node, moved = repair_keywords(schema)
        if "$ref" in node:
            if name := self._name_target(node["$ref"]):
                node["$ref"] = f"#/$defs/{name}"
                self.references.append((node, part))
            else:
                moved["schema at"] = node.pop("$ref")
        for key in [key for key in node if key in NESTED or key in NAMED]:
            node[key] = self._rewrite_children(node, key, depth + 1, part)
        if self.rules.plain_names:
            self._rename(node)
        self.is_looser |= bool(moved) or depth >= MAX_DEPTH
        node |= with_note(node, moved)
        return node

    def _rewrite_children(self, node: Json, key: str, depth: int, part: int) -> Any:
        def rewrite(child: Any, is_optional: bool = False) -> Json:
            is_same = key in ("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "dependentSchemas")
            own = _SAME_VALUE if is_same else _OPTIONAL_PART if is_optional else _REQUIRED_PART
            return self._rewrite(child, depth, max(part, own))

        value = node[key]
        if key in NAMED:
            required = set(node.get("required", ()))
            return {name: rewrite(each, key == "properties" and name not in required) for name, each in value.items()}
        if key in LISTS:
            return [rewrite(each) for each in value]
        if key in _TAKE_BOOLEANS and isinstance(value, bool):
            return value
        return rewrite(value, key == "items" and not node.get("minItems"))

    def _rename(self, node: Json) -> None:
        for name, child in node.get("properties", {}).items():
            if (alias := alias_for(name)) != name:
                child |= with_note(child, {"stands for": name})
                self.aliases[name] = alias
        for key in ("properties", "dependentSchemas"):
            node |= {key: {alias_for(name): each for name, each in node[key].items()}} if key in node else {}
        if "required" in node:
            node["required"] = list(map(alias_for, node["required"]))
        if needs := node.get("dependentRequired"):
            node["dependentRequired"] = {alias_for(name): list(map(alias_for, needs[name])) for name in needs}

    def _name_target(self, reference: str) -> str | None:
        """Return the name in `$defs` for what `reference` leads to, or None if that is not in the schema."""
        if not isinstance(target := self._find(reference), dict):
            return None
        if id(target) not in self.names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", re.split("[/#]", reference)[-1]) or "root"
            while name in self.targets:
                name = f"{name}_{len(self.targets)}"
            self.names[id(target)], self.targets[name] = name, target
            self.pending.append(name)
        return self.names[id(target)]

    def _find(self, reference: str) -> Any:
        address, _, fragment = reference.partition("#")
        found: Any = self._anchored(address) if address else self.root
        if fragment and not fragment.startswith("/"):
            return found and self._anchored(f"#{fragment}")
        for step in unquote(fragment).split("/")[1:]:
            if isinstance(found, list) and step.isdecimal() and int(step) < len(found):
                found = found[int(step)]
            else:
                found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found

    def _anchored(self, name: str) -> Json | None:
        if self.anchors is None:
            self.anchors = {}
            for node in nodes(self.root):
                self.anchors |= {str(node[key]).removesuffix("#"): node for key in ("$id", "id") if key in node}
                self.anchors |= {f"#{node['$anchor']}": node} if "$anchor" in node else {}
        return self.anchors.get(name)


def _drop_dependent_rules(node: Json) -> None:
    """Turn into notes the rules that refuse more once other rules refuse less, as `not` does."""
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    node |= with_note(node, {key: node.pop(key) for key in _DEPENDENT if key in node})


def _cut_loops(references: dict[str, list[Json]]) -> bool:
    """Turn each `$ref` that closes a loop into a note, and say if any did. `references` are by their definition."""
    unvisited = {name: iter(found) for name, found in references.items()}
    for start in references:
        path = {start: None}  # An ordered set.
        while path:
            if (node := next(unvisited[next(reversed(path))], None)) is None:
                path.popitem()
            elif (name := node["$ref"].removeprefix("#/$defs/")) in path:
                del node["$ref"]
                node |= with_note(node, {"same form as": name})
            else:
                path[name] = None
    return any("$ref" not in node for found in references.values() for node in found)


def _without_unused_definitions(root: Json) -> Json:
    used: set[str] = set()
    definitions: Json = root["$defs"]
    reached: list[Json] = [root | {"$defs": {}}]
    for schema in reached:
        names = {node["$ref"].removeprefix("#/$defs/") for node in nodes(schema) if "$ref" in node} - used
        used |= names
        reached += [definitions[name] for name in names]
    root["$defs"] = {name: each for name, each in definitions.items() if name in used}
    return {key: value for key, value in root.items() if key != "$defs" or value}
