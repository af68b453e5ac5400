"""The rows of a profile, as they are after all layers have been merged."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from seamline._kernel.profile.sources import Overrides, Sources
from seamline._kernel.profile.yaml_nodes import Node, Origin, Problems
from seamline._util import logger

KEYS = ("id", "name", "config", "disabled", "plugins", "isolate", "isolate+", "prefix", "keep_config")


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
    unused_deletions: dict[tuple[str, ...], Origin] = field(default_factory=dict)  # Nulls that deleted nothing.
    ignored: set[tuple[str, str]] = field(default_factory=set)  # Each ignored setting, and the file it came from.
    has_plus_keys: bool = False  # A key in `edits` ends in "+", so `config` is not final until `additions.apply`.
    has_swapped: bool = False  # The row's plugin replaced another plugin.
    repeated: Origin | None = None  # Where a second file adds the row again, with other settings.

    def lineage(self) -> Iterator[Row]:
        """Yield this row, then the branches around it, innermost first."""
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
    def nearest_disabled(self) -> Row:
        """The innermost disabled row in the lineage, or this row if none is disabled."""
        return next((row for row in self.lineage() if row.disabled), self)

    @property
    def full_prefix(self) -> str:
        return "".join(reversed([row.prefix for row in self.lineage()]))


class Profile:
    """A tree of rows, and the problems that were found in it. It is empty until `merge_layers` fills it."""

    def __init__(self, overrides: Overrides) -> None:
        self.overrides = overrides
        self.name = overrides.profile
        self.root = Row("", Origin(self.name))
        self.rows: dict[str, Row] = {}
        self.problems = Problems()
        self.warnings = Problems()  # Shown in dumps.
        self.notices = Problems()  # Shown in runs too.
        self.skipped_layers = Problems()  # Notices about a broken layer that was left out. All commands show them.
        self.removed_by_home: dict[str, Origin] = {}  # The possible guards that config.yaml disables or swaps.
        self.skipped_changes: dict[str, Node] = {}  # What a project's profile says about rows of other faces, by id.
        self.faulty: set[Row] = set()  # Rows with an error in their own keys.
        self.has_all_rows = True  # False if a problem may have kept a row out of the tree.
        self.sources = Sources(overrides, self.problems)

    def log_notices(self) -> None:
        for line in self.notices.lines():
            logger.warning("%s", line)

    def add_row(self, id: str, origin: Origin, parent: Row) -> Row:
        row = self.rows[id] = Row(id, origin, parent)
        parent.children.append(row)
        return row

    def row_at(self, path: list[str]) -> tuple[Row | None, list[str]]:
        """Split a path into its row and the keys after the id. An id can contain dots, as ./my_plugin.py does."""
        cut = next((cut for cut in range(len(path), 1, -1) if ".".join(path[:cut]) in self.rows), 1)
        return self.rows.get(".".join(path[:cut])), path[cut:]
