"""Fits the arguments of a call to the tool's schema, where the arguments have only one reading.

The schema may come from an MCP server, so no part of it is trusted to be well formed.
"""

import math
import re
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

from seamline._util import Json
from seamline.text import from_json
from seamline.tools import Tool

SECONDS_IN_A_DAY = 86_400  # The longest timeout of the shipped tools.

_SHIPPED = ("read", "write", "edit", "grep", "glob", "bash", "job")
# The names that agents give to one parameter, as plain names.
_SYNONYMS = (
    ("path", "filepath", "filename", "file", "targetfile", "absolutepath"),
    ("content", "contents", "filetext", "filecontent", "text"),
    ("old", "oldstring", "oldstr", "oldtext"),
    ("new", "newstring", "newstr", "newtext"),
    ("command", "cmd"),
    ("pattern", "regex", "query", "globpattern"),
    ("include", "glob", "includepattern", "filepattern"),
    ("offset", "startline"),
    ("timeout", "timeoutseconds"),
)
_WRAPPERS = ("arguments", "parameters", "args", "input")
_COMMENTS = ("description", "explanation", "justification", "reason", "thought")
_OFF_BY_DEFAULT = ("runinbackground", "isbackground", "background", "dangerouslydisablesandbox")
_IMPLIED_TYPES = {"properties": "object", "items": "array", "prefixItems": "array"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def plain_name(name: str) -> str:
    """Return a name without the case and the separators in which spellings differ."""
    return re.sub(r"[\s_.:/-]", "", name).lower()


class ArgumentRepair:
    def __init__(self, name: str, tool: Tool) -> None:
        self.root = _as_object(tool.parameters)
        self.description = tool.description
        self.name = name
        # Only for these tools do we know what each parameter means, and that a comment is no content.
        self.is_known = name in _SHIPPED or _properties(self.root).keys() == {"command", "timeout"}

    def apply(self, arguments: Json) -> Json:
        properties = _properties(self.root)
        if not arguments.keys() <= properties.keys():
            arguments = self._unwrap(arguments)
        arguments = self._repair_value(arguments, self.root)
        if "timeout" in properties or self.is_known:
            arguments = self._apply_habits(arguments)
        return arguments

    def has_right_names(self, arguments: Json) -> bool:
        return set(_required(self.root)) <= arguments.keys() <= _properties(self.root).keys()

    def _unwrap(self, arguments: Json) -> Json:
        """Return the inside of {"arguments": {...}}, which may also repeat the tool's name."""
        keys = [key for key, value in arguments.items() if (key, value) != ("name", self.name)]
        is_wrapper = len(keys) == 1 and keys[0] in _WRAPPERS and not arguments.keys() & _properties(self.root).keys()
        if is_wrapper and (_is_closed(self.root) or not set(_required(self.root)) <= arguments.keys()):
            inner = arguments[keys[0]]
            inner = _parse(inner) if isinstance(inner, str) else inner
            return inner if isinstance(inner, dict) else arguments
        return arguments

    def _repair_value(self, value: Any, schema: object) -> Any:
        options = self._options(schema)
        if not (fitting := [each for each in options if _has_type(value, each)]):
            readings = [new for new in _readings(value) if any(_has_type(new, each) for each in options)]
            return self._repair_value(readings[0], schema) if len(readings) == 1 else value
        if len(fitting) > 1:
            return value
        [only] = fitting
        if isinstance(value, dict):
            return self._repair_object(value, only)
        if isinstance(value, list):
            first = next((each for each in (only.get("prefixItems"), only.get("items")) if isinstance(each, list)), [])
            parts = chain(first, repeat(only.get("items")))
            return [self._repair_value(item, part) for item, part in zip(value, parts, strict=False)]
        if isinstance(value, str) and isinstance(choices := only.get("enum"), list) and value not in choices:
            found = [each for each in choices if isinstance(each, str) and each.lower() == value.lower()]
            return found[0] if len(found) == 1 else value
        return value

    def _repair_object(self, given: Json, schema: Json) -> Json:
        properties, required, repaired = _properties(schema), _required(schema), {}
        if not given.keys() <= properties.keys():
            given = self._rename(given, schema)
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        for key, value in given.items():
            if value is not None:
                repaired[key] = self._repair_value(value, properties.get(key, others))
            elif key in required or self._allows_null(key, schema):
                repaired[key] = None
        return repaired

    def _allows_null(self, key: str, schema: Json) -> bool:
        if key not in _properties(schema):
            return not _is_closed(schema)
        return any(_has_type(None, each) for each in self._options(schema["properties"][key]))

    def _rename(self, given: Json, schema: Json) -> Json:
        """Give each unknown key its parameter's name, unless two different values would then compete."""
        meanings = {key: self._find_parameter(key, schema, given) or key for key in given}
        values: dict[str, list[Any]] = {}
        for key, value in given.items():
            values.setdefault(meanings[key], []).append(value)
        agreed = {name for name, each in values.items() if all(repr(other) == repr(each[0]) for other in each[1:])}
        return {meanings[key] if meanings[key] in agreed else key: value for key, value in given.items()}

    def _find_parameter(self, key: str, schema: Json, given: Json) -> str | None:
        if key in (properties := _properties(schema)):
            return key
        missing = [name for name in _required(schema) if name not in given]
        plain, is_closed = plain_name(key), _is_closed(schema)  # An open schema may have a use for the key as it is.
        found = [name for name in (properties if is_closed else missing) if plain_name(name) == plain]
        synonyms = next((group for group in _SYNONYMS if plain in group), ())
        candidates = properties if is_closed and self.is_known else missing
        found = found or [name for name in candidates if plain_name(name) in synonyms]
        return found[0] if len(found) == 1 else None

    def _apply_habits(self, arguments: Json) -> Json:
        """Translate what other agents' file and shell tools would have accepted."""
        properties, arguments = _properties(self.root), dict(arguments)
        if "timeout" in arguments and self._is_in_milliseconds(arguments["timeout"]):
            arguments["timeout"] //= 1000
        if not (self.is_known and _is_closed(self.root)):
            return arguments
        for key in [key for key in arguments if key not in properties]:
            plain, value = plain_name(key), arguments[key]
            if (plain in _COMMENTS and isinstance(value, str)) or (plain in _OFF_BY_DEFAULT and value is False):
                del arguments[key]
            elif plain == "timeoutms" and "timeout" not in arguments and self._has_seconds():
                is_valid = type(value) is int and 0 < value <= SECONDS_IN_A_DAY * 1000
                arguments |= {"timeout": arguments.pop(key) / 1000} if is_valid else {}
        if arguments.get("offset") == 0 and _as_object(properties.get("offset")).get("minimum") == 1:
            arguments["offset"] = 1  # Both mean the start.
        match arguments.get("command"):
            case ["bash", "-c" | "-lc", str(command)] if self.name == "bash":
                arguments["command"] = command
        return arguments

    def _has_seconds(self) -> bool:
        schema = self._timeout_schema()
        text = f"{self.description} {schema.get('description')}"
        says_so = re.search(r"(?i)\bseconds\b", text) and not re.search(r"(?i)millisecond|\bms\b", text)
        return bool(schema and says_so) or (self.is_known and schema.get("maximum") == SECONDS_IN_A_DAY)

    def _timeout_schema(self) -> Json:
        schema = _as_object(_properties(self.root).get("timeout"))
        return next((schema | each for each in self._options(schema) if "maximum" in each), schema)

    def _is_in_milliseconds(self, timeout: object) -> bool:
        if type(timeout) is not int or timeout < 5000 or timeout % 1000 or not self._has_seconds():
            return False
        most = self._timeout_schema().get("maximum")
        if not isinstance(most, int | float) or timeout // 1000 > most:
            return False
        # Nobody who means hours writes 30,000 seconds, but 36,000 is ten hours.
        is_round = timeout > SECONDS_IN_A_DAY or timeout % 5000 == 0
        return is_round and (timeout > most or self.is_known)

    def _options(self, schema: object) -> list[Json]:
        """Return the schemas of which a value must fit one. An empty schema stands for anything not understood."""
        if isinstance(schema, dict) and "type" in schema:
            return [schema]
        options, pending, seen = [], [schema], set()
        for part in map(_as_object, pending):
            if part and id(part) in seen:
                continue
            seen.add(id(part))
            if "type" in part:
                options.append(part)
            elif isinstance(reference := part.get("$ref"), str):
                pending.append(self._look_up(reference))
            elif isinstance(parts := part.get("anyOf") or part.get("oneOf"), list):
                pending += parts
            elif isinstance(parts := part.get("allOf"), list) and len(parts) == 1:
                pending.append(parts[0])  # Older drafts need this wrapper to give a `$ref` a description.
            elif kind := next((kind for keyword, kind in _IMPLIED_TYPES.items() if keyword in part), None):
                options.append(part | {"type": kind})
            else:
                options.append(part)
        return options

    def _look_up(self, reference: str) -> object:
        start, *keys = reference.split("/")
        target: object = self.root if start == "#" else None
        for key in keys:
            target = _as_object(target).get(key)
        return target


def _readings(value: object) -> list[Any]:
    """Return the values of other types that `value` may stand for."""
    if type(value) is int:  # Not a float, since 1.10 has already become 1.1.
        return [str(value)]
    if not isinstance(value, str):
        return []
    parsed = _parse(value.lower() if value in ("True", "False") else value)
    readings = [] if parsed is None or isinstance(parsed, str) else [parsed]
    is_one_item = re.fullmatch(r"""[^\s,;|\[\]{}"']+""", value) and value not in ("null", "None")
    return [*readings, [value]] if is_one_item else readings


def _parse(text: str) -> object:
    with suppress(ValueError):
        value = from_json(text, allow_nan=False)
        return None if isinstance(value, float) and not math.isfinite(value) else value
    return None


def _has_type(value: object, schema: Json) -> bool:
    if not isinstance(allowed := schema.get("type"), str | list) or (value is None and schema.get("nullable")):
        return True
    name, allowed = _TYPES.get(type(value), "null"), [allowed] if isinstance(allowed, str) else allowed
    if name == "integer" or (isinstance(value, float) and value.is_integer()):
        return "integer" in allowed or "number" in allowed
    return name in allowed


def _as_object(schema: object) -> Json:
    return schema if isinstance(schema, dict) else {}


def _properties(schema: Json) -> Json:
    return _as_object(schema.get("properties"))


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _is_closed(schema: Json) -> bool:
    return schema.get("additionalProperties") is False and "patternProperties" not in schema
