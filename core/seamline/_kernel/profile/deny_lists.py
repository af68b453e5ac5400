"""Merges a row's `deny` setting. Deny lists add up from layer to layer, and only a null removes a rule."""

from collections.abc import Iterator

from seamline._kernel.profile.yaml_nodes import Node, Origin, Problems, entries_of

KEY = "deny"


def merge_rules(old: Node | None, new: Node, problems: Problems) -> Node:
    """Merge like `merge`, but append a list to the existing list."""
    if old and isinstance(old.value, list | dict) and type(new.value) is not type(old.value):
        kind = "list" if isinstance(old.value, list) else "mapping"
        message = f"this must be a {kind}, to add to the deny rules at {old.origin}. To remove those rules, write null."
        problems.add(new.origin, message)
        return old
    if isinstance(new.value, dict):
        entries = dict(entries_of(old))
        for key, node in new.value.items():
            if node.value is None:
                entries.pop(key, None)
            else:
                entries[key] = merge_rules(entries.get(key), node, problems)
        return Node(entries, new.origin)
    if old and isinstance(old.value, list) and isinstance(new.value, list) and old.value:
        known = {item.value for item in old.value if isinstance(item.value, str)}
        more = [item for item in new.value if not (isinstance(item.value, str) and item.value in known)]
        return Node([*old.value, *more], Origin(f"{old.origin}, {new.origin}")) if more else old
    return new


def rules_in(config: Node | None) -> dict[str, Origin]:
    """Return each rule, such as `deny.command: rm`, with the place where the rule was written."""
    return dict(_rules(entries_of(config).get(KEY), KEY))


def _rules(node: Node | None, path: str) -> Iterator[tuple[str, Origin]]:
    for key, child in entries_of(node).items():
        yield from _rules(child, f"{path}.{key}")
    for number, item in enumerate(node.value if node and isinstance(node.value, list) else (), 1):
        yield f"{path}: {item.value if isinstance(item.value, str) else f'item {number}'}", item.origin
