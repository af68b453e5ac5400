"""Validates values against untrusted JSON Schemas. A remote `$ref` is never fetched, and no check runs for long."""

import re
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from seamline._util.errors import SeamlineError
from seamline.text import one_line

__all__ = ["flaw", "mismatch"]

MAX_VALUES = 1_000_000
MAX_RULES = 10_000  # The most rules that may apply to one value, once references are followed.
CHECK_SECONDS = 2  # Plus the same again for each megabyte of the value.

_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
# An escape, JavaScript's `[]` or `[^]`, or any other class. In Python, `[^]]` is one class.
_ESCAPE = r"\\(?:u\{[0-9A-Fa-f]{1,6}\}|k<\w+>|c[A-Za-z]|.)"
_PATTERN_PART = re.compile(rf"{_ESCAPE}|\[\^?\](?![^\[]*\])|\[\^?\]?(?:\\.|[^\]\\])*+\]?", re.DOTALL)


def flaw(schema: object) -> str | None:
    """Return why `schema` cannot be used, or None if it is valid."""
    from jsonschema import FormatChecker, SchemaError
    from referencing.exceptions import Unresolvable

    if not isinstance(schema, dict):
        return "it is not a JSON object"
    if not schema.keys() & {"type", "properties", "items", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}:
        return 'it has no "type", so anything would fit. Give the schema itself, not an example or a wrapper'
    if _is_too_large(schema):
        return f"it contains itself, or has more than {MAX_VALUES:,} values"
    formats = FormatChecker(())
    formats.checks("regex")(_is_pattern)
    try:
        _dialect(schema).check_schema(schema, format_checker=formats)
        counts: dict[int, int] = {}
        for part, resolver in _subschemas(schema):
            _count_rules(part, resolver, counts)
    except SchemaError as error:
        return one_line(f"at {error.json_path}, {error.message}")
    except Unresolvable as error:
        return one_line(f'its "$ref" to {error.ref} leads nowhere in the schema itself')
    except ValueError as error:
        return one_line(str(error))
    except (RecursionError, TypeError, AttributeError):
        return "it is nested too deeply, or is of a draft that is too old"
    return None


def mismatch(value: object, schema: dict[str, Any]) -> str | None:
    """Return how `value` breaks a schema that has passed `flaw`, or None. Raises `BAD_OUTPUT` if the check is slow."""
    from copy import deepcopy

    from jsonschema.exceptions import best_match
    from referencing import Registry

    seconds = CHECK_SECONDS * (1 + len(str(value)) // 1_000_000)
    validator, schema = _with_deadline(_dialect(schema), monotonic() + seconds), deepcopy(schema)
    for part, _ in _subschemas(schema):
        part.pop("$schema", None)  # Otherwise jsonschema would switch to its own validator, which has no deadline.
    try:
        error = best_match(validator(schema, registry=Registry()).iter_errors(value))
    except (TimeoutError, RecursionError):
        advice = 'Simplify its "pattern"s and "$ref"s.'
        message = f"the answer could not be checked against the schema within {seconds} s. {advice}"
        raise SeamlineError("BAD_OUTPUT", message) from None
    return one_line(f"at {error.json_path}, {error.message}", 500) if error else None


def _is_pattern(pattern: object) -> bool:
    import regex

    try:
        return not isinstance(pattern, str) or bool(regex.compile(_from_javascript(pattern)))
    except (regex.error, OverflowError):
        return False


def _from_javascript(pattern: str) -> str:
    """Rewrite the syntax that JavaScript has and the `regex` package lacks. Schemas are meant to use JavaScript's."""

    def rewrite(found: re.Match[str]) -> str:
        part = found[0]
        if part.startswith("["):
            return {"[^]": r"[\s\S]", "[]": r"[^\s\S]"}.get(part) or re.sub(_ESCAPE, rewrite, part)
        if part.startswith("\\u{"):
            return f"\\U{part[3:-1]:0>8}"
        if part.startswith("\\k<"):
            return f"(?P={part[3:-1]})"
        return f"\\x{ord(part[2]) % 32:02x}" if len(part) == 3 else part

    return _PATTERN_PART.sub(rewrite, pattern)


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for

    return validator_for(schema, Draft202012Validator)


def _is_too_large(schema: dict[str, Any]) -> bool:
    """Whether the schema has too many values. A shared object counts each time, so a cycle is too large."""
    values: list[Any] = [schema]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
            if len(values) > MAX_VALUES:
                return True
    return False


def _subschemas(schema: dict[str, Any]) -> list[tuple[dict[str, Any], Any]]:
    """Return each subschema, with the resolver of its references."""
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    uri = root.id() or ""
    found = [(root, Registry().with_resource(uri, root).crawl().resolver(uri))]
    for resource, resolver in found:
        found += [(each, resolver.in_subresource(each)) for each in resource.subresources()]
    return [(resource.contents, resolver) for resource, resolver in found if isinstance(resource.contents, dict)]


def _count_rules(part: object, resolver: Any, counts: dict[int, int]) -> int:
    """Count the subschemas that `part` applies to one value. Raises `ValueError` for too many, or for a cycle."""
    from referencing.jsonschema import DRAFT202012

    if not isinstance(part, dict):
        return 1
    if id(part) not in counts:
        counts[id(part)] = 0  # 0 marks a count in progress, which reveals a cycle.
        groups = (part[key] if isinstance(part[key], list) else [part[key]] for key in _SAME_VALUE if key in part)
        inner = [each for group in (*groups, part.get("dependentSchemas", {}).values()) for each in group]
        scoped = [
            (each, resolver.in_subresource(DRAFT202012.create_resource(each)) if isinstance(each, dict) else resolver)
            for each in inner
        ]
        if "$ref" in part:
            target = resolver.lookup(part["$ref"])
            scoped.append((target.contents, target.resolver))
        counts[id(part)] = 1 + sum(_count_rules(each, scope, counts) for each, scope in scoped)
    if not counts[id(part)]:
        raise ValueError('its "$ref"s refer to each other in a circle. Only a property or an item may refer back')
    if counts[id(part)] > MAX_RULES:
        raise ValueError(f'with its "$ref"s followed, it applies over {MAX_RULES:,} rules to one value. Simplify it')
    return counts[id(part)]


def _with_deadline(dialect: Any, deadline: float) -> Any:
    """Return a validator class that raises `TimeoutError`. Patterns use `regex`, since `re` cannot be interrupted."""
    import regex
    from jsonschema import ValidationError
    from jsonschema.validators import extend

    def seconds_left() -> float:
        if (left := deadline - monotonic()) <= 0:
            raise TimeoutError
        return left

    def matches(pattern: str, text: str) -> bool:
        return bool(regex.search(_from_javascript(pattern), text, timeout=seconds_left()))

    def pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def pattern_properties(validator: Any, patterns: dict[str, Any], value: Any, schema: Any) -> Iterator[Any]:
        for pattern, part in patterns.items() if isinstance(value, dict) else ():
            for key in (key for key in value if matches(pattern, key)):
                yield from validator.descend(value[key], part, path=key, schema_path=pattern)

    def additional_properties(validator: Any, part: Any, value: Any, schema: Any) -> Any:
        if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
            value = {key: item for key, item in value.items() if not any(matches(each, key) for each in patterns)}
            schema = {"properties": schema.get("properties", {})}
        return dialect.VALIDATORS["additionalProperties"](validator, part, value, schema)

    def evaluated_keys(validator: Any, value: dict[str, Any], schema: dict[str, Any]) -> set[str]:
        """Return the keys that `schema` has a rule for, directly or in a subschema that `value` fits."""
        if "additionalProperties" in schema:
            return set(value)
        named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        keys = {key for key in value if key in named or any(matches(each, key) for each in patterns)}
        for inner in _applied_validators(validator, value, schema):
            if seconds_left() and isinstance(inner.schema, dict) and inner.is_valid(value):
                is_closed = "unevaluatedProperties" in inner.schema
                keys |= set(value) if is_closed else evaluated_keys(inner, value, inner.schema)
        return keys

    def unevaluated_properties(validator: Any, part: Any, value: Any, schema: Any) -> Any:
        if isinstance(value, dict):
            evaluated = evaluated_keys(validator, value, schema)
            value = {key: item for key, item in value.items() if key not in evaluated}
        return dialect.VALIDATORS["additionalProperties"](validator, part, value, {})

    def unique_items(validator: Any, is_wanted: bool, value: Any, schema: Any) -> Iterator[Any]:
        """Check by hashing, since jsonschema's own check compares every pair of objects."""
        if is_wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield ValidationError(f"{value!r} has non-unique elements")

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: seconds_left() and check(*arguments)

    overrides: dict[str, Callable[..., Any]] = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "unevaluatedProperties": unevaluated_properties,
        "uniqueItems": unique_items,
    }
    checks = {keyword: timed(overrides.get(keyword, check)) for keyword, check in dialect.VALIDATORS.items()}
    return extend(dialect, checks)  # type: ignore[no-untyped-call]


def _applied_validators(validator: Any, value: dict[str, Any], schema: dict[str, Any]) -> Iterator[Any]:
    """Yield a validator for each subschema that `schema` applies to the same object."""
    from referencing.jsonschema import DRAFT202012, lookup_recursive_ref

    resolver = validator._resolver  # jsonschema has no public way to follow a relative reference.

    def inside(part: Any) -> Any:
        return validator.evolve(schema=part, _resolver=resolver.in_subresource(DRAFT202012.create_resource(part)))

    for keyword in schema.keys() & validator.VALIDATORS.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
        target = lookup_recursive_ref(resolver) if keyword == "$recursiveRef" else resolver.lookup(schema[keyword])
        yield validator.evolve(schema=target.contents, _resolver=target.resolver)
    parts = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    parts += [part for key, part in schema.get("dependentSchemas", {}).items() if key in value]
    if "if" in schema:
        parts += [schema["if"], schema.get("then" if inside(schema["if"]).is_valid(value) else "else", True)]
    yield from map(inside, parts)


def _hashable(value: object) -> object:
    """Return a key that is equal where JSON Schema's values are equal: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else (isinstance(value, bool), value)
