"""Applies the keys that end in `+`, each of which adds to an inherited list or to the plugin's default list.

Only the plugin's `Config` has the defaults, and can tell `args+` from a name such as `c++`. So the layers are first
merged as if `+` meant nothing. A row that has such a key is merged again here, once its plugin is loaded.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Set
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, Origin, Problems, entries_of, node_of

DEFAULT = Origin("default")  # The origin of an item that comes from the plugin's default list.


def apply(row: Row, model: type[BaseModel], problems: Problems) -> bool:
    """Replace each `key+` in the row's config with the whole list. Return False if an addition is invalid."""
    if not row.has_plus_keys:
        return True
    found = Problems()
    row.config = config_of(row, ExpectedType(model), found)
    reported = {origin for origin, _ in found}  # A `key+: null` needs no second error.
    row.unused_deletions = {path: origin for path, origin in row.unused_deletions.items() if origin not in reported}
    problems.update(found)
    return not found


def config_of(row: Row, expected: ExpectedType, problems: Problems) -> Node | None:
    """Return the row's config, with its additions made."""
    if not (row.has_plus_keys and (config := merge_edits(row.id, row.edits, expected, problems))):
        return row.config
    if deny := entries_of(row.config).get(deny_lists.KEY):  # Deny lists have their own merge.
        entries_of(config)[deny_lists.KEY] = deny
    return config


def merge_edits(id: str, edits: Iterable[Node], expected: ExpectedType, problems: Problems) -> Node | None:
    """Merge what the layers did to the config of the row `id`. An invalid addition is reported and left out."""
    config, found = None, Problems()
    for edit in edits:
        if edit.value is None:
            config, found = None, Problems()  # The earlier edits may have been for another plugin.
        else:
            config = _merge(config, edit, expected, None, (id,), found)
    problems.update(found)
    return config


def only_adds(node: Node, expected: ExpectedType) -> bool:
    """Tell whether `node` is a mapping that adds to lists and does nothing else."""
    entries = entries_of(node).items()
    return bool(entries) and all(expected.added_key(key) or only_adds(each, expected.at(key)) for key, each in entries)


def _merge(
    old: Node | None, new: Node, expected: ExpectedType, default: Any, path: tuple[str, ...], problems: Problems
) -> Node:
    """Merge a mapping like `yaml_nodes.merge`, and then add. `default` is the plugin's value if `old` is None."""
    if not old and _entries_of_default(default) and only_adds(new, expected):
        old = _node_of_default(default)  # A written mapping replaces its default, but adding must lose nothing.
    entries, added = dict(entries_of(old)), {}
    defaults = {} if old else _entries_of_default(default)
    for key, node in entries_of(new).items():
        target = expected.added_key(key)
        if target and (*path, target)[1] != deny_lists.KEY:  # Validation refuses a `+` in deny rules.
            added[target] = node
        elif node.value is None:
            entries.pop(key, None)
        elif not isinstance(node.value, dict):
            entries[key] = node
        else:
            inner = defaults[key] if key in defaults else expected.default_at(key)
            entries[key] = _merge(entries.get(key), node, expected.at(key), inner, (*path, key), problems)
    for written, node in added.items():  # Last, so that `{<<: *shared, args+: [-v]}` adds to the shared `args`.
        spellings = expected.spellings(written)
        key, current = next((each for each in spellings if each in entries), written), spellings[0]
        inner = defaults[current] if current in defaults else expected.default_at(current)
        inherited = entries.get(key) or _node_of_default(inner)
        if error := _error(inherited, node, written, expected.at(current)):
            problems.add(node.origin, f"{'.'.join((*path, written))}+: {error}")
        elif isinstance(inherited.value, list) and isinstance(node.value, list):
            origin = Origin(f"{inherited.origin}, {node.origin}") if inherited.value else node.origin
            entries[key] = Node([*inherited.value, *node.value], origin)
    return Node(entries, new.origin)


def _error(inherited: Node, node: Node, key: str, expected: ExpectedType) -> str | None:
    if not expected.at(0).options:
        return f'"+" adds to a list, and this setting is not a list. Write "{key}" without the "+".'
    if node.value is None:
        return f'"+" needs a list of items to add. To delete the inherited list, set "{key}" to null.'
    if not isinstance(node.value, list):
        return "this should be a list, such as [one] or [one, two]."
    if isinstance(inherited.value, list):
        return None
    if inherited.origin != DEFAULT:
        cause = f"the value at {inherited.origin} is not a list"
    else:  # An unset list often means "all", which a list of only the new items would narrow.
        cause = "no earlier layer sets it, and its default is not a list"
    return f'there is no list to add to, since {cause}. Give the whole list, as "{key}" without the "+".'


def _entries_of_default(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        given = [(name, each) for name, each in value if name in value.model_fields_set]
        return {(fields[name].alias if name in fields else None) or name: each for name, each in given}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else {}


def _node_of_default(value: Any) -> Node:
    """Convert a default to the node that a profile would need to give the same value."""
    if isinstance(value, BaseModel | Mapping) or dataclasses.is_dataclass(value):
        entries = _entries_of_default(value).items()
        return Node({str(key): _node_of_default(each) for key, each in entries}, DEFAULT)
    if isinstance(value, list | tuple | Set):
        items = sorted(value, key=str) if isinstance(value, Set) else value
        return Node([_node_of_default(item) for item in items], DEFAULT)
    if hasattr(value, "get_secret_value"):
        return _node_of_default(value.get_secret_value())
    return node_of(to_jsonable_python(value, fallback=str), DEFAULT)
