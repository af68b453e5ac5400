"""What a caller asks the kernel to compose."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from seamline._kernel.profile.yaml_nodes import Node, Problems


class Change(NamedTuple):
    """One setting that is applied after all the files, as `--set` is."""

    path: list[str]  # A row's id, and then the keys inside the row's config.
    node: Node
    hint: str = ""  # The advice to give if the profile lacks the row.
    is_optional: bool = False  # The change deletes a setting that the row need not have.


class Overrides(NamedTuple):
    """A profile, and the layers and changes to put on top of the profile."""

    profile: str
    overlays: Sequence[str]  # Added by a command. The overlays go under config.yaml and the patches.
    patches: Sequence[str]
    changes: Callable[[Problems], Iterable[Change]]
    base: Path  # The profile whose rows are only defaults. A default never replaces an existing row.
    saved_defaults: Path | None  # A file of the user's, which is read right after `base` if the file exists.
    incomplete: Callable[[Collection[str]], str]  # Given the ids of the rows, advice if the profile cannot run alone.
    folder: Path  # Where the caller's relative paths start.
    moved: tuple[Path, Path] | None  # A folder, and the copy of that folder into which the paths in settings lead.
    is_embedded: bool  # The caller is a program, so config.yaml may loosen nothing.
    only_row: str | None  # If given, no other row's plugin is imported, except for shipped plugins.
