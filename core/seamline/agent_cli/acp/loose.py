"""Agents stray from the schema, so a field of the wrong shape counts as empty."""

from typing import Any

from seamline._util import Json


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[Json]:
    """One alone counts as a list of one."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
