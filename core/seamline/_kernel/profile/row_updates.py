"""Applies the keys that one layer gives a row, such as `name`, `config` and `disabled`."""

import os
import re
from pathlib import Path

from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.rows import KEYS, Profile, Row, is_file
from seamline._kernel.profile.sources import items_of, text_of
from seamline._kernel.profile.yaml_nodes import Node, Origin, Problems, entries_of, merge
from seamline._util.errors import suggest


def plugin_name(entries: dict[str, Node], folder: Path, problems: Problems) -> str:
    """Return the `name` in `entries`, or "" if there is none. A path is made absolute, starting from `folder`."""
    name = text_of(entries["name"], "name", problems) if "name" in entries else ""
    return os.path.abspath(folder / os.path.expanduser(name)) if is_file(name) else name


def is_true(entries: dict[str, Node], key: str, problems: Problems) -> bool:
    node = entries.get(key)
    text = "" if node is None or node.value is None else text_of(node, key, problems).lower()
    if text not in ("true", "false", ""):
        problems.add(entries[key].origin, f"{key} is true or false, not {text!r}.")
    return text == "true"


def update_row(row: Row, entries: dict[str, Node], folder: Path, profile: Profile) -> None:
    problems = profile.problems
    keeps_config = is_true(entries, "keep_config", problems)
    if (name := plugin_name(entries, folder, problems)) and name != row.name:
        row.has_swapped = row.name is not None
        row.name, row.origin, row.unused_deletions = name, entries["name"].origin, {}
        if not keeps_config:  # A new plugin starts with no settings, except for the deny rules.
            kept = {key: node for key, node in entries_of(row.config).items() if key == deny_lists.KEY}
            row.config = Node(kept, row.origin) if deny_lists.rules_in(row.config) else None
            row.edits += [Node(None, row.origin), *([row.config] if row.config else [])]
    for key, node in entries.items():
        row.origins[key] = node.origin
        if key == "plugins+":
            problems.add(node.origin, 'the rows under "plugins" add up from layer to layer. Remove the "+".')
        elif key not in KEYS:
            advice = f'{suggest(key, KEYS)} A plugin\'s own settings go under "config:".'
            problems.add(node.origin, f"a row has no key {key!r}. {advice}")
        elif key == "config":
            update_config(row, node, profile)
        elif key == "disabled":
            row.disabled = is_true(entries, key, problems)
        elif key == "isolate":
            row.isolate = [text_of(item, "a key to isolate", problems) for item in items_of(node)]
        elif key == "prefix":
            row.prefix = text_of(node, "prefix", problems) if node.value else ""
            if not re.fullmatch(r"([A-Za-z][A-Za-z0-9_-]*)?", row.prefix):
                problems.add(node.origin, "a prefix is a letter, then letters, digits, _ or -.")
    if added := entries.get("isolate+"):  # Last, so that it adds to an `isolate` beside it.
        if added.value is None:
            problems.add(added.origin, '"isolate+" needs the seams to add. To isolate none, set "isolate" to null.')
        more = [text_of(item, "a key to isolate", problems) for item in items_of(added)]
        row.isolate, row.origins["isolate"] = list(dict.fromkeys([*row.isolate, *more])), added.origin


def update_config(row: Row, node: Node, profile: Profile) -> None:
    """Merge `node` into the row's config, and report each deny rule that a null removes."""
    old, deny, problems = row.config, entries_of(node).get(deny_lists.KEY), profile.problems
    if isinstance(node.value, dict):
        _check_keys(row, old, node, (), problems)
        row.config = merge(old, node)
        if deny and deny.value is not None:
            rules = deny_lists.merge_rules(entries_of(old).get(deny_lists.KEY), deny, problems)
            entries_of(row.config)[deny_lists.KEY] = rules
        row.edits.append(node)
    elif node.value is not None:
        problems.add(node.origin, 'config is a mapping. Write "key: value", with a space after the colon.')
    elif node.style != "blank":  # A bare "config:" remains when its last setting is commented out.
        row.config = None
        row.edits.append(node)
    left = deny_lists.rules_in(row.config)
    for rule, written in deny_lists.rules_in(old).items():
        if rule not in left:
            _report_removed_rule(row, rule, written, node, profile)


def _report_removed_rule(row: Row, rule: str, written: Origin, null: Node, profile: Profile) -> None:
    for key in rule.partition(":")[0].split("."):  # Follow a rule such as `deny.command: rm` down to its null.
        null = entries_of(null).get(key, null)
    message = f'null removes the rule "{row.id}.{rule}" of {written}.'
    if not profile.sources.is_home(null.origin):
        profile.warnings.add(null.origin, message)
    elif profile.overrides.is_embedded:
        advice = "config.yaml does not loosen a program that embeds Seamline. Move this line to a patch."
        profile.problems.add(null.origin, f"{message} {advice}")
    else:
        profile.notices.add(null.origin, message)


def _check_keys(row: Row, old: Node | None, new: Node, path: tuple[str, ...], problems: Problems) -> None:
    """Refuse a key with no value. Record a `+`, and each null that deletes nothing, because its key may be a typo."""
    if new.style == "blank":  # In {a: one, two} and {a:b}, YAML sees the keys "two" and "a:b".
        advice = "Inside { }, put a space after each colon, and put text that has a comma in quotes."
        name = ".".join([row.id, *path[:-1], re.sub(":.+", ":…", path[-1])])  # What follows may be a secret.
        problems.add(new.origin, f'"{name}" has no value. Give one, remove it, or delete it with null. {advice}')
    elif new.value is None and old is None:
        row.unused_deletions[path] = new.origin
    for key, node in entries_of(new).items():
        row.has_plus_keys |= key.endswith("+")
        _check_keys(row, entries_of(old).get(key), node, (*path, key), problems)
