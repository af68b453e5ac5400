"""A composed profile, which can be inspected or started."""

from __future__ import annotations

import asyncio
import copy
import os
from collections import ChainMap
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from seamline._kernel import packages
from seamline._kernel.plugins import Loader, Plugin
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.yaml_nodes import Origin
from seamline._kernel.registry import Registry, Seam
from seamline._util import logger
from seamline._util.closing import close_with_timeout
from seamline._util.errors import CompositionError, PluginCode, SeamlineError, explain
from seamline._util.powers import Declaration
from seamline._util.secrets import Secrets

Lifespan = AbstractAsyncContextManager[Any] | Callable[[], AbstractAsyncContextManager[Any]]
Seams = Mapping[str, type[Seam[Any]]]
OnFailure = Callable[[Row, str], None]
START_NOTICE_SECONDS = 30
SECONDS_TO_START = 600


class Finding(NamedTuple):
    """One line of `seamline doctor`, with an optional fix. A "problem" makes the command exit with status 1."""

    status: Literal["ok", "warning", "problem"]
    text: str
    fix: str = ""


class UntrustedProject(NamedTuple):
    """Says that a project's profile was left out of a tree, since the user does not trust the profile yet."""

    notice: str  # Names the file, and says what is new.
    can_run_without: bool  # The tree has no other problem.


class Tree:
    """The rows of a profile, with their plugins and everything that the plugins registered."""

    def __init__(self, profile: Profile, seams: Seams, cwd: str) -> None:
        self.profile = profile
        self.cwd = cwd
        self.seams = ChainMap({}, cast(dict[str, type[Seam[Any]]], seams))  # Plugins' seams go in the first map.
        self.loader = Loader()
        self.plugins: dict[Row, Plugin] = {}
        self.failed: set[Row] = set()
        self.skipped: dict[Row, str] = {}  # Rows whose plugins a review did not import, with any policy's refusal.
        self.registries: dict[tuple[Row, str], Registry] = {}
        self.choices: dict[tuple[Row, str], str] = {}  # The route that a consumer's config names for a key.
        self.lifespans: dict[Row, list[Lifespan]] = {}
        self.checks: list[tuple[Row, Callable[[], str | None]]] = []
        self.declarations: dict[Row, list[Declaration]] = {}
        self.scripts: dict[Row, list[Path]] = {}  # The scripts that each row runs.
        self.inputs: list[Path] = []  # Files that a row reads, or will read once they exist.
        self.policies: list[dict[str, Any]] = []  # The values of each policy that holds.
        self.untrusted: UntrustedProject | None = None
        self.ask_trust: bool | Callable[[Any], Awaitable[None]] = False  # How the face asks about `untrusted`.
        self.final_check: Callable[[], None] = lambda: None  # Runs once every row has been composed.
        self.doctor_checks: list[tuple[Row, Callable[[Any], AsyncIterator[Finding]]]] = []
        self.logins: list[Any] = []  # Each `seamline.auth.Login` that a row offers.
        self.flags_for: Callable[[Row], list[str]] = lambda row: []  # The flags that give another command this row.
        self.face: tuple[Row, Callable[[Any], Awaitable[int]]] | None = None
        self.find_providers: Callable[[str], list[str]] = lambda key: []  # For the hint about a missing provider.
        self._caller = Row("caller", Origin(profile.name), profile.root)  # Stands in for a caller that is not a row.
        self.secrets = Secrets._for_tree()

    def registry(self, key: str, row: Row) -> Registry:
        """Return the registry that `row` sees: the nearest isolating branch's, or else the root's."""
        scope = next(branch for branch in row.lineage() if key in branch.isolate or branch.parent is None)
        if (scope, key) not in self.registries:
            self.registries[scope, key] = Registry(key, scope, self.seams.get(key), self.secrets, self.sources)
        return self.registries[scope, key]

    def sources(self) -> list[Path]:
        modules = (getattr(plugin.module, "__file__", None) for plugin in self.plugins.values())
        files = [*self.profile.sources.named, *map(Path, filter(None, modules))]
        return [file for file in files if os.path.isfile(file) or file in self.inputs]

    def handles(self, key: str) -> list[Any]:
        """Return the seam `key` once for the root and once for each isolating branch, wherever it has a route."""
        registries = (each for each in self.registries.values() if each.key == key and each.routes)
        return [self.seams[key](registry, registry.scope) for registry in registries]

    def only(self, *keys: str) -> Tree:
        """Return a copy that starts just the providers of these seams, in every branch, and their dependencies."""
        providers = [row for each in self.registries.values() if each.key in keys for row in each.rows("provider")]
        part = copy.copy(self)
        part.plugins = {row: self.plugins[row] for row in self.with_dependencies(providers)}
        return part

    def service(self, key: str, *, may_be_empty: bool = False) -> Any:
        """Return the root's seam `key`, for a caller that is not a row, such as `Harness`."""
        registry = self.registry(key, self._caller)
        if not (registry.routes or may_be_empty):
            advice = f'Start with "extends: {self.profile.sources.base.stem}".'
            raise CompositionError([f'{self.profile.name}: nothing provides "{key}". {advice}'])
        return self.seams[key](registry, self._caller)

    def dependencies(self, row: Row) -> list[Registry]:
        """Return the registries that `row` consumes."""
        injected = [self.registry(key, row) for key in self.plugins[row].inject]
        return [registry for registry in injected if registry.roles.get(row) == "consumer"]

    def with_dependencies(self, rows: Iterable[Row]) -> list[Row]:
        """Return `rows` and all the rows that they depend on, with each row after its dependencies."""
        seen: set[Row] = set()
        ordered: list[Row] = []

        def visit(row: Row) -> None:
            if row not in seen:
                seen.add(row)
                for registry in self.dependencies(row):
                    for needed in (*registry.rows("provider"), *registry.rows("middleware")):
                        visit(needed)
                ordered.append(row)

        for row in rows:
            visit(row)
        return ordered

    def raise_problems(self) -> None:
        if self.profile.problems:
            raise CompositionError(self.profile.problems.lines())

    @asynccontextmanager
    async def started(self, only: str | None = None, on_failure: OnFailure | None = None) -> AsyncIterator[None]:
        """Enter the lifespans of all rows, or of the rows that the seam `only` needs. Exit them in reverse order.

        With `on_failure`, a failed row does not stop the other rows. Use that to inspect a tree, never to run a tool.
        """
        if not on_failure:
            self.raise_problems()
        used = (entry for name in self.loader.loaded for entry in self.loader.installed.get(name, []))
        packages.remember([*used, *self.profile.sources.packaged])
        rows = self.registry(only, self.profile.root).rows("provider") if only else self.plugins
        async with AsyncExitStack() as stack:
            for row in self.with_dependencies(rows):
                try:
                    for lifespan in self.lifespans.get(row, []):
                        await _enter(row, lifespan, stack)
                except Exception as error:
                    cause = explain(error).removeprefix("START: ").removeprefix("UNREACHABLE: ")
                    if not on_failure:
                        raise SeamlineError("START", f'"{row.id}" ({row.origin}) failed to start: {cause}') from error
                    on_failure(row, cause)
            yield


def route_settings(plugin: Plugin, seams: Seams) -> list[str]:
    """Return the settings with which a consumer can choose its route, such as `shell` in `shell: bash`."""
    single = [key for key in plugin.inject if key in seams and not seams[key].routed]
    return [key for key in single if key not in plugin.config.model_fields]


async def _enter(row: Row, lifespan: Lifespan, stack: AsyncExitStack) -> None:
    note = '"%s" has been starting for %g s.', row.id, START_NOTICE_SECONDS
    notice = asyncio.get_running_loop().call_later(START_NOTICE_SECONDS, logger.warning, *note)
    try:
        async with asyncio.timeout(SECONDS_TO_START) as timeout:
            with PluginCode():
                manager = lifespan if isinstance(lifespan, AbstractAsyncContextManager) else lifespan()
                await manager.__aenter__()
    except TimeoutError:
        if not timeout.expired():
            raise
        message = f"it took over {SECONDS_TO_START:g} s. The plugin should put off slow work until its first use."
        raise SeamlineError("START", message) from None
    finally:
        notice.cancel()
    stack.push_async_callback(close_with_timeout, manager, f'"{row.id}"')
