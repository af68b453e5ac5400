"""Merges layers into one tree of rows."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from seamline._kernel import packages
from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.overrides import Change, Overrides
from seamline._kernel.profile.sources import HOME_FILE, Layer, Sources, items_of, text_of
from seamline._kernel.profile.yaml_nodes import Node, Origin, Problems, entries_of, merge
from seamline._util.errors import suggest
from seamline._util.home import seamline_home

KEYS = ("id", "name", "config", "disabled", "plugins", "isolate", "prefix", "keep_config")


def is_file(name: str) -> bool:
    """Tell whether a plugin's name is a path and not an entry point."""
    return "/" in name or name.endswith(".py")


@dataclass(eq=False, repr=False)
class Row:
    """A plugin with its config, a branch, or both."""

    id: str
    origin: Origin
    parent: Row | None = None
    name: str | None = None  # An entry point, or the absolute path of a file.
    config: Node | None = None
    disabled: bool = False
    isolate: list[str] = field(default_factory=list)
    prefix: str = ""
    children: list[Row] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)  # Where each of the keys above was last set.
    edits: list[Node] = field(default_factory=list)  # What each layer did to `config`. A null empties `config`.
    unused_deletions: dict[tuple[str, ...], Origin] = field(default_factory=dict)  # Each null may be a typo.
    ignored: set[tuple[str, str]] = field(default_factory=set)  # Each ignored setting, and the file it came from.
    has_swapped: bool = False  # The row's plugin replaced another plugin.
    repeated: Origin | None = None  # Where a second file adds the row again, with other settings.

    def lineage(self) -> Iterator[Row]:
        """Yield this row, then the branches that hold the row, innermost first."""
        row: Row | None = self
        while row:
            yield row
            row = row.parent

    def descendants(self) -> Iterator[Row]:
        for child in self.children:
            yield child
            yield from child.descendants()

    @property
    def enabled(self) -> bool:
        return not any(row.disabled for row in self.lineage())

    @property
    def full_prefix(self) -> str:
        return "".join(reversed([row.prefix for row in self.lineage()]))


class Profile:
    """The rows that result from merging all layers, and the problems that were found while merging."""

    def __init__(self, overrides: Overrides, *, keeps_all_rows: bool = False) -> None:
        """With `keeps_all_rows`, config.yaml cannot disable or swap a row."""
        self.name = overrides.profile
        self.is_embedded = overrides.is_embedded
        self.only_row = overrides.only_row
        self.root = Row("", Origin(self.name))
        self.rows: dict[str, Row] = {}
        self.problems = Problems()
        self.warnings = Problems()  # Shown in dumps.
        self.notices = Problems()  # Shown in runs too.
        self.skipped_layers = Problems()  # Notices about a broken layer that was left out. All commands show them.
        self.removed_by_home: dict[str, Origin] = {}  # The possible guards that config.yaml disables or swaps.
        self.faulty: set[Row] = set()  # Rows with an error in their own keys.
        self._local_problems = 0  # Counts the problems that do not affect other rows.
        self._keeps_all_rows = keeps_all_rows
        self._incomplete = overrides.incomplete
        self._deferred: dict[
            str, list[dict[str, Node]]
        ] = {}  # config.yaml's changes to rows that a patch may add later.
        self._named_while_disabled: dict[Row, Origin] = {}  # Rows that a layer has named while they were disabled.

        self.sources = Sources(overrides, self.problems)
        self.sources.add(self.name, Origin("--profile"), f"--profile {self.name}")
        for overlay in overrides.overlays:
            self.sources.add(overlay, Origin("the command"), "")
        if (shared := seamline_home() / HOME_FILE).exists():
            self.sources.add(str(shared), Origin("$SEAMLINE_HOME"), HOME_FILE)
        for patch in overrides.patches:
            self.sources.add(patch, Origin("--patch"), f"--patch {patch}")

        for layer in self.sources.layers:
            self._apply_rows(layer.rows, self.root, layer, seen={})
        with self._local_to(None):
            for id, changes in self._deferred.items():
                self._skip(id, changes)
        for change in overrides.changes(self.problems):
            self._apply_change(change)
        for row in self.rows.values():
            if not row.enabled:
                with self._local_to(None):
                    self._check_disabled(row)
        self.has_all_rows = len(self.problems) == self._local_problems  # No problem so far can have hidden a row.

    def without_rows(self) -> Profile:
        """Return an empty profile, in which a plugin can be tried with no effect on this profile."""
        empty = copy.copy(self)
        empty.root, empty.rows, empty.sources = Row("", self.root.origin), {}, copy.copy(self.sources)
        empty.problems, empty.warnings, empty.notices, empty.sources.named = Problems(), Problems(), Problems(), []
        return empty

    def add_row(self, id: str, origin: Origin, parent: Row) -> Row:
        row = self.rows[id] = Row(id, origin, parent)
        parent.children.append(row)
        return row

    def row_at(self, path: list[str]) -> tuple[Row | None, list[str]]:
        """Split a path into its row and the keys after the id. An id can contain dots, as ./my_plugin.py does."""
        cut = next((cut for cut in range(len(path), 1, -1) if ".".join(path[:cut]) in self.rows), 1)
        return self.rows.get(".".join(path[:cut])), path[cut:]

    @contextmanager
    def _local_to(self, row: Row | None) -> Iterator[None]:
        """Mark the enclosed problems as limited to one row or to deny rules. A command may not need that row."""
        before = len(self.problems)
        yield
        self._local_problems += len(self.problems) - before
        if row and len(self.problems) > before:
            self.faulty.add(row)

    def _apply_rows(
        self, nodes: list[Node], parent: Row, layer: Layer, seen: dict[str, Origin], by_pattern: bool = False
    ) -> None:
        for node in nodes:
            if not isinstance(node.value, dict) or not (naming := node.value.get("id") or node.value.get("name")):
                self.problems.add(node.origin, 'a row is a mapping with an id or a name, such as "- name: tool-bash".')
                continue
            id = text_of(naming, "a row's id", self.problems)
            if id.endswith("*") and "id" not in node.value:
                self._apply_rows(self._expand_pattern(id, node.value, parent), parent, layer, seen={}, by_pattern=True)
            elif id in seen:
                advice = "Merge the two rows, or give one its own id. To override a row, use its id in a later file."
                self.problems.add(naming.origin, f'the id "{id}" is already used at {seen[id]}. {advice}')
            elif id and (row := self._row_for(id, node.value, naming.origin, parent, layer)):
                seen[id] = naming.origin
                with self._local_to(row):
                    self._apply_row(row, node.value, layer, by_pattern)
                self._apply_rows(items_of(node.value.get("plugins")), row, layer, seen)
            elif id in self._deferred:
                seen[id] = naming.origin

    def _apply_row(self, row: Row, entries: dict[str, Node], layer: Layer, by_pattern: bool) -> None:
        naming, off = entries.get("name"), row.origins.get("disabled")
        name = self._name_in(entries, layer.file.parent)
        is_swap = bool(name and row.name and name != row.name)
        if naming and is_swap and layer.only_adds:
            self.warnings.add(
                naming.origin, f'{name} is left out, since the row at {row.origin} has the id "{row.id}".'
            )
            return
        disables = "disabled" in entries and self._is_true("disabled", entries["disabled"])
        if layer.is_home and (is_swap or disables) and row.enabled and self._may_be_a_guard(row):
            if self._keeps_all_rows:
                return
            self.removed_by_home[row.id] = entries["name" if is_swap else "disabled"].origin
        is_off_by_choice = row.disabled and off and not (self.sources.is_home(off) or self.sources.is_shipped(off))
        if layer.is_home and "disabled" in entries and not disables and is_off_by_choice:
            self.notices.add(entries["disabled"].origin, f'"{row.id}" stays disabled, as {off} says.')
            entries = {key: node for key, node in entries.items() if key != "disabled"}
        is_meant_as_new = naming and name == row.name and (layer.is_home or "id" not in entries)
        if naming and is_meant_as_new and _replaces(row.config, entries.get("config")):
            row.repeated = naming.origin
        if naming and "disabled" not in entries and not (row.enabled or layer.only_adds):
            if row.disabled and off and self.sources.is_home(off) and not (layer.is_home or by_pattern):
                row.disabled = False  # The patch is the later layer.
                self.notices.add(off, f'"{row.id}" runs though this line disables it, since {naming.origin} adds it.')
            else:
                self._named_while_disabled[row] = naming.origin
        self._update(row, entries, layer.file.parent)

    def _may_be_a_guard(self, row: Row) -> bool:
        is_default = self.sources.flag_that_added(row.origin)[0] is None
        return not self.sources.is_home(row.origin) and (self.is_embedded or not is_default)

    def _check_disabled(self, row: Row) -> None:
        off = next(branch for branch in row.lineage() if branch.disabled).origins["disabled"]
        rules = deny_lists.rules_in(row.config)
        if any(origin.source != off.source for origin in rules.values()) or (rules and row.origin.source != off.source):
            message = f'this disables "{row.id}", and with it the deny rules at {next(iter(rules.values()))}.'
            self.problems.add(off, f"{message} To drop those rules, also set {row.id}.deny to null.")
        elif row in self._named_while_disabled:
            message = f'this adds "{row.id}", but {off} disables it. To use it, add: --set {row.id}.disabled=false'
            self.notices.add(self._named_while_disabled[row], message)

    def _expand_pattern(self, pattern: str, entries: dict[str, Node], parent: Row) -> list[Node]:
        """Expand `name: START*` into rows. An existing row is never swapped, because that row may be a guard."""
        start, origin, rows = pattern.removesuffix("*"), entries["name"].origin, []
        if not (names := [name for name in packages.installed(packages.PLUGINS) if name.startswith(start)]):
            self.problems.add(origin, f'no installed plugin has a name such as "{pattern}". Check it.')
        for name in sorted(names):
            if (row := self.rows.get(id := parent.full_prefix + name.removeprefix(start))) and row.name != name:
                self.warnings.add(origin, f'{name} is left out, since the row at {row.origin} has the id "{id}".')
            else:
                rows.append(Node(entries | {"id": Node(id, origin), "name": Node(name, origin)}, origin))
        return rows

    def _row_for(self, id: str, entries: dict[str, Node], origin: Origin, parent: Row, layer: Layer) -> Row | None:
        if row := self.rows.get(id):
            if parent is self.root or parent in list(row.lineage())[1:]:
                return row
            message = f'the id "{id}" is taken by the row at {row.origin}, outside "{parent.id}".'
            self.problems.add(origin, f"{message} Ids are unique in the whole tree, so give this row its own.")
        elif "name" in entries or "plugins" in entries:
            row = self.add_row(id, origin, parent)
            for deferred in self._deferred.pop(id, ()):
                self._update(row, {key: node for key, node in entries.items() if key == "name"}, layer.file.parent)
                self._update(row, deferred, layer.file.parent)
            return row
        elif layer.is_home:
            self._deferred.setdefault(id, []).append(entries)
        else:
            self._no_such_row(id, origin, f"{suggest(id, self.rows)} To add a row, give it a name.")
        return None

    def _skip(self, id: str, changes: list[dict[str, Node]]) -> None:
        """Skip a change in config.yaml to a missing row. A likely typo is shown in runs, as it may hide a guard."""
        import difflib

        origin, message = changes[-1]["id"].origin, f'skipped, because this profile has no row "{id}".'
        is_a_plugin = id in packages.installed(packages.PLUGINS)
        meant = [row.id for row in self.rows.values() if row.name == id]
        meant += [] if is_a_plugin else difflib.get_close_matches(id.lower(), self.rows, n=1, cutoff=0.85)
        advice = f' Did you mean "{meant[0]}"?' if meant else ""
        has_rules = any(deny_lists.rules_in(entries.get("config")) for entries in changes)
        if has_rules and (meant or (is_a_plugin and not self._incomplete(self.rows))):
            advice = advice or f' To add the row to every profile, write "name: {id}" in place of its id.'
            self.problems.add(origin, f'these deny rules would be lost, since this profile has no row "{id}".{advice}')
        else:
            (self.notices if meant or has_rules else self.warnings).add(origin, message + advice)

    def _no_such_row(self, id: str, origin: Origin, advice: str) -> None:
        if self.sources.complete:
            self.problems.add(
                origin, f'there is no row "{id}" to change. {advice} {self._incomplete(self.rows)}'.rstrip()
            )

    def _name_in(self, entries: dict[str, Node], folder: Path) -> str:
        name = text_of(entries["name"], "name", self.problems) if "name" in entries else ""
        return os.path.abspath(folder / os.path.expanduser(name)) if is_file(name) else name

    def _update(self, row: Row, entries: dict[str, Node], folder: Path) -> None:
        keeps_config = "keep_config" in entries and self._is_true("keep_config", entries["keep_config"])
        if (name := self._name_in(entries, folder)) and name != row.name:
            row.has_swapped = row.name is not None
            row.name, row.origin, row.unused_deletions = name, entries["name"].origin, {}
            if not keeps_config:
                kept = {key: node for key, node in entries_of(row.config).items() if key == deny_lists.KEY}
                row.config = Node(kept, row.origin) if deny_lists.rules_in(row.config) else None
                row.edits += [Node(None, row.origin), *([row.config] if row.config else [])]
        for key, node in entries.items():
            row.origins[key] = node.origin
            if key not in KEYS:
                advice = f'{suggest(key, KEYS)} A plugin\'s own settings go under "config:".'
                self.problems.add(node.origin, f"a row has no key {key!r}. {advice}")
            elif key == "config":
                self._configure(row, node)
            elif key == "disabled":
                self._disable(row, node)
            elif key == "isolate":
                row.isolate = [text_of(item, "a key to isolate", self.problems) for item in items_of(node)]
            elif key == "prefix":
                row.prefix = text_of(node, "prefix", self.problems) if node.value else ""
                if not re.fullmatch(r"([A-Za-z][A-Za-z0-9_-]*)?", row.prefix):
                    self.problems.add(node.origin, "a prefix is a letter, then letters, digits, _ or -.")

    def _configure(self, row: Row, node: Node) -> None:
        old, deny = row.config, entries_of(node).get(deny_lists.KEY)
        if isinstance(node.value, dict):
            self._check_nulls(row, old, node, ())
            row.config = merge(old, node)
            if deny and deny.value is not None:
                rules = deny_lists.merge_rules(entries_of(old).get(deny_lists.KEY), deny, self.problems)
                entries_of(row.config)[deny_lists.KEY] = rules
            row.edits.append(node)
        elif node.value is not None:
            self.problems.add(node.origin, 'config is a mapping. Write "key: value", with a space after the colon.')
        elif node.style != "blank":  # A bare "config:" remains when its last setting is commented out.
            row.config = None
            row.edits.append(node)
        left = deny_lists.rules_in(row.config)
        for rule, written in deny_lists.rules_in(old).items():
            if rule not in left:
                self._note_removal(f"{row.id}.{rule}", written, _origin_of_null(rule, node))

    def _note_removal(self, rule: str, written: Origin, null: Origin) -> None:
        message = f'null removes the rule "{rule}" of {written}.'
        if not self.sources.is_home(null):
            self.warnings.add(null, message)
        elif self.is_embedded:
            self.problems.add(null, f"{message} config.yaml does not loosen a program. Move this line to a patch.")
        else:
            self.notices.add(null, message)

    def _check_nulls(self, row: Row, old: Node | None, new: Node, path: tuple[str, ...]) -> None:
        if new.style == "blank":  # In {a: one, two} and {a:b}, YAML sees the keys "two" and "a:b".
            advice = "Inside { }, put a space after each colon, and put text that has a comma in quotes."
            name = ".".join([row.id, *path[:-1], re.sub(":.+", ":…", path[-1])])  # What follows may be a secret.
            self.problems.add(
                new.origin, f'"{name}" has no value. Give one, remove it, or delete it with null. {advice}'
            )
        elif new.value is None and old is None:
            row.unused_deletions[path] = new.origin
        for key, node in entries_of(new).items():
            self._check_nulls(row, entries_of(old).get(key), node, (*path, key))

    def _disable(self, row: Row, node: Node) -> None:
        row.disabled, row.origins["disabled"] = self._is_true("disabled", node), node.origin

    def _is_true(self, key: str, node: Node) -> bool:
        text = "false" if node.value is None else text_of(node, key, self.problems).lower()
        if text not in ("true", "false", ""):
            self.problems.add(node.origin, f"{key} is true or false, not {text!r}.")
        return text == "true"

    def _apply_change(self, change: Change) -> None:
        path, node = change.path, change.node
        row, keys = self.row_at(path[:-1])
        keys.append(path[-1])
        if row is None:
            self._no_such_row(path[0], node.origin, change.hint or suggest(path[0], self.rows))
        elif keys == ["disabled"]:
            self._disable(row, node)
        else:
            for key in reversed(keys):
                node = Node({key: node}, node.origin)
            self._configure(row, node)
            if change.is_optional:
                row.unused_deletions.pop(tuple(keys), None)


def _origin_of_null(rule: str, node: Node) -> Origin:
    """Return the place in `node` of the null that removes a rule such as `deny.command: rm`."""
    for key in rule.partition(":")[0].split("."):
        node = entries_of(node).get(key, node)
    return node.origin


def _replaces(old: Node | None, new: Node | None) -> bool:
    """Tell whether `new` changes the text of a setting that `old` has."""
    before = entries_of(old)
    texts = ((key, node.value) for key, node in entries_of(new).items() if isinstance(node.value, str))
    return any(key in before and before[key].value != text for key, text in texts)
