"""Merges layers into one tree of rows. No plugin is imported here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from seamline.kernel import packages
from seamline.kernel.errors import suggest
from seamline.kernel.flags import Change, Flags
from seamline.kernel.home import seamline_home
from seamline.kernel.nodes import Node, Origin, Problems, entries_of, merge
from seamline.kernel.sources import Layer, Sources, items_of, text_of

KEYS = ("id", "name", "config", "disabled", "plugins", "isolate", "prefix", "keep_config")


def is_file(name: str) -> bool:
    """Whether a plugin's name is a path, and not an entry point."""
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
    edits: list[Node] = field(default_factory=list)  # What each layer did to `config`. A null emptied it.
    idle_nulls: dict[tuple[str, ...], Origin] = field(default_factory=dict)  # They deleted nothing, so may be typos.

    def lineage(self) -> Iterator[Row]:
        """This row, then the branches that hold it, innermost first."""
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
    """The rows that the layers add up to, and what was wrong on the way."""

    def __init__(self, flags: Flags) -> None:
        self.name = os.fspath(flags.profile)
        self.root = Row("", Origin(self.name))
        self.rows: dict[str, Row] = {}
        self.problems = Problems()
        self.warnings = Problems()  # Shown in dumps.
        self.notices = Problems()  # Shown in runs too.
        self._waiting: dict[str, dict[str, Node]] = {}  # What config.yaml says of rows that a patch may yet add.

        self.sources = Sources(self.problems, Path(flags.folder or os.getcwd()), flags.moved)
        self.sources.add(self.name, Origin("--profile"))
        if (shared := seamline_home() / "config.yaml").exists():
            self.sources.add(str(shared), Origin("$SEAMLINE_HOME"), optional=True)
        for patch in flags.patches():
            self.sources.add(patch, Origin("--patch"))

        for layer in self.sources.layers:
            self._apply_rows(layer.rows, self.root, layer, seen={})
        for id, entries in self._waiting.items():
            self._skip(id, entries["id"].origin)
        for change in flags.changes(self.problems):
            self._apply_change(change)

    def add_row(self, id: str, origin: Origin, parent: Row) -> Row:
        row = self.rows[id] = Row(id, origin, parent)
        parent.children.append(row)
        return row

    def row_at(self, path: list[str]) -> tuple[Row | None, list[str]]:
        """The row that a path starts with, and the keys after it. An id may hold dots, as ./my_plugin.py does."""
        cut = next((cut for cut in range(len(path), 1, -1) if ".".join(path[:cut]) in self.rows), 1)
        return self.rows.get(".".join(path[:cut])), path[cut:]

    def _apply_rows(self, nodes: list[Node], parent: Row, layer: Layer, seen: dict[str, Origin]) -> None:
        for node in nodes:
            if not isinstance(node.value, dict) or not (naming := node.value.get("id") or node.value.get("name")):
                self.problems.add(node.origin, 'a row is a mapping with an id or a name, such as "- name: tool-bash".')
                continue
            id = text_of(naming, "a row's id", self.problems)
            if id.endswith("*") and "id" not in node.value:
                self._apply_rows(self._rows_named(id, node.value, parent), parent, layer, seen={})
            elif id in seen:
                advice = "Merge the two rows, or give one its own id. To override a row, use its id in a later file."
                self.problems.add(naming.origin, f'the id "{id}" is already used at {seen[id]}. {advice}')
            elif id and (row := self._row_for(id, node.value, naming.origin, parent, layer)):
                seen[id] = naming.origin
                self._update(row, node.value, layer.file.parent)
                self._apply_rows(items_of(node.value.get("plugins")), row, layer, seen)
            elif id in self._waiting:
                seen[id] = naming.origin

    def _rows_named(self, pattern: str, entries: dict[str, Node], parent: Row) -> list[Node]:
        """What `name: START*` stands for. It never swaps a row, which nobody would see, and which may be a guard."""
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
            if waiting := self._waiting.pop(id, None):
                self._update(row, {key: node for key, node in entries.items() if key == "name"}, layer.file.parent)
                self._update(row, waiting, layer.file.parent)
            return row
        elif layer.optional:
            self._waiting[id] = entries
        else:
            self._no_such_row(id, origin, " To add a row, give it a name.")
        return None

    def _skip(self, id: str, origin: Origin) -> None:
        """A row of another profile is only noted. One that looks like a slip is said aloud: it may hold a guard."""
        import difflib

        message = f'skipped, because this profile has no row "{id}".'
        meant = difflib.get_close_matches(id.lower(), self.rows, n=1, cutoff=0.85)
        if meant and id not in packages.installed(packages.PLUGINS):
            self.notices.add(origin, f'{message} Did you mean "{meant[0]}"?')
        else:
            self.warnings.add(origin, message)

    def _no_such_row(self, id: str, origin: Origin, advice: str = "") -> None:
        advice = suggest(id, self.rows) + advice
        if "agent-loop" not in self.rows:
            advice += ' To build on the usual agent, write "extends: headless", or give this profile with --patch.'
        elif origin.source == "--base-url":
            advice = "That row speaks the protocol that --api names. Check --api, or add the row."
        if self.sources.complete:
            self.problems.add(origin, f'there is no row "{id}" to change. {advice}')

    def _update(self, row: Row, entries: dict[str, Node], folder: Path) -> None:
        keeps_config = "keep_config" in entries and self._is_true("keep_config", entries["keep_config"])
        if "name" in entries and (name := text_of(entries["name"], "name", self.problems)):
            if is_file(name):
                name = os.path.abspath(folder / os.path.expanduser(name))
            if name != row.name:
                row.name, row.origin, row.idle_nulls = name, entries["name"].origin, {}
                if not keeps_config:
                    self._configure(row, Node(None, row.origin))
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
        if isinstance(node.value, dict):
            self._check_nulls(row, row.config, node, ())
            row.config = merge(row.config, node)
            row.edits.append(node)
        elif node.value is not None:
            self.problems.add(node.origin, 'config is a mapping. Write "key: value", with a space after the colon.')
        elif node.style != "blank":  # A bare "config:" is what commenting out its last line leaves behind.
            row.config = None
            row.edits.append(node)

    def _check_nulls(self, row: Row, old: Node | None, new: Node, path: tuple[str, ...]) -> None:
        if new.style == "blank":  # In {a: one, two} and {a:b}, YAML sees the keys "two" and "a:b".
            advice = "Inside { }, put a space after each colon, and put text that has a comma in quotes."
            name = ".".join([row.id, *path[:-1], re.sub(":.+", ":…", path[-1])])  # What follows may be a secret.
            self.problems.add(
                new.origin, f'"{name}" has no value. Give one, remove it, or delete it with null. {advice}'
            )
        elif new.value is None and old is None:
            row.idle_nulls[path] = new.origin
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
        path, node = change
        row, keys = self.row_at(path[:-1])
        keys.append(path[-1])
        if row is None:
            self._no_such_row(path[0], node.origin)
        elif keys == ["disabled"]:
            self._disable(row, node)
        else:
            for key in reversed(keys):
                node = Node({key: node}, node.origin)
            self._configure(row, node)
