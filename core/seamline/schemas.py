"""Checks against JSON Schemas that come from outside. A remote `$ref` is never fetched."""

from typing import Any

from seamline.text import one_line

__all__ = ["flaw", "mismatch"]


def flaw(schema: object) -> str | None:
    """Why `schema` cannot be used, if it cannot."""
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict):
        return "it is not a JSON object"
    if not schema.keys() & {"type", "properties", "items", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}:
        return 'it has no "type", so anything would fit. Give the schema itself, and no example or wrapper'
    try:
        _dialect(schema).check_schema(schema)
        root = DRAFT202012.create_resource(schema)
        pending = [(Registry().resolver_with_root(root), root)]
        for resolver, resource in pending:
            if isinstance(resource.contents, dict) and "$ref" in resource.contents:
                resolver.lookup(resource.contents["$ref"])
            pending += [(resolver.in_subresource(each), each) for each in resource.subresources()]
    except SchemaError as error:
        return one_line(f"at {error.json_path}, {error.message}")
    except Unresolvable as error:
        return one_line(f'its "$ref" to {error.ref} leads nowhere in the schema itself')
    except (RecursionError, TypeError, AttributeError):
        return "it is nested too deeply, or is of a draft that is too old"
    return None


def mismatch(value: object, schema: dict[str, Any]) -> str | None:
    """Where and how `value` breaks a schema that has no flaw, if it does."""
    from jsonschema.exceptions import best_match
    from referencing import Registry

    error = best_match(_dialect(schema)(schema, registry=Registry()).iter_errors(value))
    return one_line(f"at {error.json_path}, {error.message}", 500) if error else None


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, Draft202012Validator)
