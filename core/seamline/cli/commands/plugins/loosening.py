"""From the schema of a `Config` to that of a layer: no setting is required, null deletes one, and a variable fits."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from seamline._util import Json

NULL = {"type": "null"}
SCALAR = ["string", "number", "boolean"]  # `1.10` and `no` reach a text setting as typed.
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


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
