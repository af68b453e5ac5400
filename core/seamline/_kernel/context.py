"""The part of a plugin's `ctx` that knows no seam. `seamline._context` adds the built-in seams' types."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, TypeVar

from seamline._kernel.guards import Restriction, restrictions
from seamline._kernel.profile.rows import Row
from seamline._kernel.tree import Lifespan, Tree
from seamline._util.errors import SeamlineError, suggest
from seamline._util.powers import Decide, Declaration, Power
from seamline._util.secrets import MASK, Secrets

_Lifespan = TypeVar("_Lifespan", bound=Lifespan)
_Powers = TypeVar("_Powers", bound=Iterable[Power] | Callable[[], Iterable[Power]])


class NotInjected(SeamlineError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(ctx, key)` works."""


class BaseContext:
    """A row's view of the tree. `ctx.<key>` exists only for the keys that the plugin injects or provides."""

    def __init__(self, tree: Tree, row: Row) -> None:
        self._tree = tree
        self._row = row

    def __getattr__(self, key: str) -> Any:
        raise NotInjected("BAD_PLUGIN", f'ctx.{key} is not injected. Add it to the plugin: inject = ["{key}"].')

    @property
    def id(self) -> str:
        """The id of this row."""
        return self._row.id

    @property
    def cwd(self) -> str:
        """The workspace of new sessions. Use this before any session exists, and `session.cwd` afterwards."""
        return self._tree.cwd

    @property
    def sources(self) -> list[Path]:
        """The run's profiles and plugin files, and the files that settings name. Complete only after `apply`."""
        return self._tree.sources()

    def add_sources(self, paths: Iterable[str]) -> None:
        """Add scripts that this row runs to `sources`. A relative path starts at the workspace."""
        scripts = [Path(self.cwd, os.path.expanduser(path)) for path in paths]
        self._tree.profile.sources.named += scripts
        self._tree.scripts.setdefault(self._row, []).extend(scripts)

    def _add_input(self, path: Path) -> Path:
        """Like `add_sources`, for a file that this row reads. The file is protected even while it is missing.

        Returns where to read the file: `seamline diff --from` composes the past from copies.
        """
        self.add_sources([str(path)])
        self._tree.inputs.append(path)
        return self._tree.profile.sources.locate(path)

    def _original_path(self, file: Path) -> Path:
        """Return the path that a setting names. Under `seamline diff --from`, the setting itself holds a copy."""
        return Path(self._tree.profile.sources.copies.get(str(file), file))

    def declare_powers(self, powers: _Powers, *, decide: Decide | None = None) -> _Powers:
        """Declare what this row lets the agent do, or forbids, for `seamline reach`, `seamline diff` and policies.

        `powers` is a list, or a function that is called after `apply`. An empty list says that the row opens nothing.
        A row that answers permits also gives `decide`. It gets each power that needs approval, and returns the outcome.
        """
        given: Iterable[Power] | Callable[[], Iterable[Power]] = powers
        listed = given if callable(given) else list(given).copy
        self._tree.declarations.setdefault(self._row, []).append(Declaration(listed, decide))
        return powers

    def _declare_for_toolkit(self, powers: Callable[[], Iterable[Power]]) -> None:
        self._tree.declarations.setdefault(self._row, []).append(Declaration(powers, is_by_toolkit=True))

    def restrictions(self) -> dict[str, Restriction]:
        """Return the rules, guards and settings that limit the agent, by name. Complete only after `apply`."""
        return restrictions(self._tree)

    def service(self, key: str, branch: str | None = None) -> Any:
        """Return the seam `key` as `branch` sees it, or None unless the seam has exactly one route.

        A guard uses this, after `apply`, to look into the world that a permit names. Other plugins use `inject`.
        """
        registry = self._tree.registry(key, self._tree.profile.rows[branch] if branch else self._tree.profile.root)
        return registry.seam(registry, self._row) if registry.seam and len(registry.routes) == 1 else None

    def on(self, event: str, middleware: Callable[..., Any]) -> None:
        """Wrap an event, such as `tools/call`, in `async def middleware(value, next)`. Earlier rows run first."""
        seams, (key, _, name) = self._tree.seams, event.partition("/")
        if key not in seams or name not in seams[key].events:
            known = [f"{key}/{name}" for key, seam in seams.items() for name in seam.events]
            raise SeamlineError("BAD_PLUGIN", f'there is no event "{event}". {suggest(event, known)}')
        self._tree.registry(key, self._row).add_middleware(name, middleware, self._row)

    def lifespan(self, manager: _Lifespan) -> _Lifespan:
        """Enter an async context manager at start, and exit it at the end. A function that returns one also works."""
        if not (isinstance(manager, AbstractAsyncContextManager) or callable(manager)):
            raise SeamlineError("BAD_PLUGIN", "lifespan takes an async context manager. Use @asynccontextmanager.")
        self._tree.lifespans.setdefault(self._row, []).append(manager)
        return manager

    def warn_if(self, check: Callable[[], str | None]) -> None:
        """Call `check` once all rows are composed. Text that `check` returns is shown as a warning."""
        self._tree.checks.append((self._row, check))

    @property
    def secrets(self) -> Secrets:
        """The secrets of the run. Add any secret that this row gets from somewhere other than its settings."""
        return self._tree.secrets

    def hide_variables(self, names: Iterable[str]) -> None:
        """Hide these environment variables from commands. A variable in a `SecretStr` setting is hidden already."""
        self._tree.secrets._hidden_variables.update(names)

    def masked(self, text: str, mark: str = MASK) -> str:
        """Return `text` with `mark` in place of each secret of the run, and of each long piece of a secret."""
        self._tree.secrets._refresh()
        return self._tree.secrets.masked(text, mark)

    def environment(self) -> dict[str, str]:
        """Return the environment for a command: this process's environment without any known credential."""
        return self._tree.secrets._command_environment()
