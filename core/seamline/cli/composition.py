"""The public, read-only view of a composed profile, for commands."""

import argparse
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from seamline._harness import composing
from seamline._kernel.profile.rows import Row
from seamline._kernel.tree import Tree
from seamline._util import Json
from seamline.cli.options import read_flags

if TYPE_CHECKING:  # An ordinary run does not import the dump.
    from seamline.cli.dump.settings import Setting


class RowInfo:
    """A read-only view of one row of a composed profile."""

    id: str
    name: str | None  # The plugin. None for a row that is only a branch.
    enabled: bool  # False if the row, or a branch above the row, is disabled.
    origin: str  # The `file:line` that added the row.
    name_origin: str  # The `file:line` or the flag that last chose the row's plugin.
    is_face: bool
    scripts: list[Path]  # The files that the row's programs may run, as from a hook's command line.
    provides: dict[str, list[str]]  # The row's routes, by seam. The key is `BRANCH/SEAM` if a branch isolates the seam.

    def __init__(self, row: Row, tree: Tree) -> None:
        self._row, self._tree = row, tree
        self.id, self.name, self.enabled = row.id, row.name, row.enabled
        self.origin, self.name_origin = str(row.origin), str(row.origins.get("name", row.origin))
        self.is_face = tree.face is not None and tree.face[0] is row
        self.scripts = list(tree.scripts.get(row, ()))
        provided = (registry for registry in tree.registries.values() if registry.roles.get(row) == "provider")
        self.provides = {registry.label: registry.routes_of(row) for registry in provided}

    @property
    def config(self) -> Json:
        """The row's settings as the dump shows them, with defaults filled in and secrets masked."""
        values: Json = self._config.value
        return values

    def origin_of(self, *keys: str) -> str:
        """Return the `file:line` or the flag that set the value at `keys` in `config`, or "default"."""
        return self._setting(keys).origin

    def is_secret(self, *keys: str) -> bool:
        """Whether the value at `keys` in `config` is a secret, even if the value is written as a `${VARIABLE}`."""
        return self._setting(keys).is_secret

    def _setting(self, keys: tuple[str, ...]) -> "Setting":
        if not (setting := self._config.at(keys)):
            raise KeyError(keys)
        return setting

    @cached_property
    def _config(self) -> "Setting":
        from seamline.cli.dump.settings import effective_config

        return effective_config(self._row, self._tree)


class Composition:
    """A profile that `compose` has composed. Nothing runs until you enter `started()`.

    If the profile is broken, `rows` has the rows that could be read, and each method raises `CompositionError`.
    """

    rows: dict[str, RowInfo]  # By id, including the rows inside branches.
    notices: list[str]  # The warnings that an ordinary run prints before it starts.

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.rows = {id: RowInfo(row, tree) for id, row in tree.profile.rows.items()}
        self.notices = tree.profile.notices.lines()
        self.policies = tree.policies

    def service(self, key: str, *, may_be_empty: bool = False) -> Any:
        """Return the seam that a plugin gets as `ctx.<key>`. Unless `may_be_empty`, the seam must have a provider."""
        self._tree.raise_problems()
        return self._tree.service(key, may_be_empty=may_be_empty)

    def started(self) -> AbstractAsyncContextManager[None]:
        """Start every row for the duration of an `async with` block."""
        return self._tree.started()

    def dump(self, out: TextIO, *, as_json: bool = False) -> None:
        """Print what `--dump-config` prints. A broken profile is printed as far as possible, before the error."""
        from seamline.cli.dump import dump

        dump(self._tree, out, as_json=as_json, unfold=False)
        self._tree.raise_problems()


def compose(
    args: argparse.Namespace,
    *,
    overlays: Sequence[str] = (),
    cwd: str | None = None,
    project: str | None = None,
    plugins: Sequence[object] = (),
) -> Composition:
    """Compose the profile that the flags of `Parser.add_profile_flags` and `Parser.add_model_flags` describe.

    `overlays` are profiles to add beneath the user's config.yaml, `--patch` and `--set`. `cwd` is the workspace.
    `project` is the folder whose project profile applies, if not the workspace's.
    `plugins` are modules, or objects like modules, to add as the last rows.
    """
    flags = read_flags(args)._replace(beneath=overlays, project_folder=project)
    return Composition(composing.compose(flags, plugins, cwd))
