"""The one registry class behind every seam, and the handle through which a row uses it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from seamline.kernel.errors import SeamlineError, suggest
from seamline.kernel.rows import Row
from seamline.kernel.secrets import Secrets

Adapter = TypeVar("Adapter")
Role = Literal["provider", "middleware", "consumer"]


class Entry(NamedTuple):
    value: Any
    row: Row


class Registry:
    """What the rows of one scope have put on one key."""

    def __init__(self, key: str, scope: Row, seam: type[Seam[Any]] | None, secrets: Secrets) -> None:
        self.key = key
        self.scope = scope
        self.seam = seam  # None for a plain service, which is the only route, named like the key.
        self.secrets = secrets
        self.label = f"{scope.id}/{key}" if scope.parent else key
        self.routes: dict[str, Entry] = {}
        self.claims: dict[str, Row] = {}
        self.middleware: dict[str, list[Entry]] = {}
        self.roles: dict[Row, Role] = {}
        self.composed = False
        self.sources: Callable[[], list[Path]] = list  # As `ctx.sources`.
        self.memo: dict[str, Any] = {}  # What a core seam has worked out from the above, for all its handles.

    def register(self, routes: list[str], adapter: object, row: Row) -> None:
        for route in routes:
            claimants = [owner for prefix, owner in self.claims.items() if route.startswith(prefix)]
            if route in self.routes:
                raise self._duplicate(route, self.routes[route].row, row)
            if claimants and claimants[0] is not row:
                raise self._duplicate(route, claimants[0], row)
            if self.composed and not claimants:
                message = f'"{row.id}" registers "{route}" after composition. Claim its prefix in apply first.'
                raise SeamlineError("BAD_PLUGIN", message)
        self.routes |= dict.fromkeys(routes, Entry(adapter, row))
        self.roles[row] = "provider"

    def claim(self, prefix: str, row: Row) -> None:
        rivals = [entry.row for route, entry in self.routes.items() if route.startswith(prefix)]
        rivals += [
            owner for other, owner in self.claims.items() if other.startswith(prefix) or prefix.startswith(other)
        ]
        if rival := next((owner for owner in rivals if owner is not row), None):
            raise self._duplicate(f"{prefix}*", rival, row)
        self.claims[prefix] = row
        self.roles[row] = "provider"

    def add_middleware(self, event: str, function: object, row: Row) -> None:
        self.middleware.setdefault(event, []).append(Entry(function, row))
        if self.roles.get(row) != "provider":
            self.roles[row] = "middleware"

    def rows(self, role: Role) -> list[Row]:
        return [row for row, its_role in self.roles.items() if its_role == role]

    def routes_of(self, row: Row) -> list[str]:
        claimed = [f"{prefix}*" for prefix, owner in self.claims.items() if owner is row]
        return [route for route, entry in self.routes.items() if entry.row is row] + claimed

    def _duplicate(self, route: str, first: Row, second: Row) -> SeamlineError:
        rename = 'Give one row a "prefix:"' if self.key == "tools" else "Rename one of the routes"
        return SeamlineError(
            "DUPLICATE_ADAPTER",
            f'"{second.id}" registers the {self.label} route "{route}", which "{first.id}" ({first.origin}) already '
            f"has. {rename}, or switch a row off: {{id: {first.id}, disabled: true}}.",
        )


class Seam(Generic[Adapter]):
    """What `ctx.<key>` is. Subclass it to define a seam, and add the methods that consumers call.

    Each row gets a handle of its own on the shared registry, so keep state in adapters and not here.
    """

    requires: ClassVar[tuple[str, ...]] = ()  # Methods that every adapter must have.
    events: ClassVar[tuple[str, ...]] = ()  # What `ctx.on("<key>/<event>")` can wrap.
    routed: ClassVar[bool] = False  # Each use names its route, so a consumer does not settle on one.
    may_be_empty: ClassVar[bool] = False
    # The events whose middleware can refuse what the agent does; and "provider", if a provider can.
    guarded: ClassVar[tuple[str, ...]] = ()

    def __init__(self, registry: Registry, row: Row, chosen: str | None = None) -> None:
        self._registry = registry
        self._row = row
        self._chosen = chosen

    @property
    def routes(self) -> list[str]:
        return list(self._registry.routes)

    @property
    def branch(self) -> str | None:
        """The id of the branch that isolates this registry, if any does."""
        return self._registry.scope.id or None

    def register(self, routes: Iterable[str], adapter: Adapter) -> None:
        """Take all of `routes`, or fail with `DUPLICATE_ADAPTER` and take none."""
        if isinstance(routes, str):
            raise SeamlineError("BAD_PLUGIN", f'register takes a list of routes: ["{routes}"].')
        if isinstance(adapter, type):
            raise SeamlineError("BAD_PLUGIN", f"register takes an instance, not the class: {adapter.__name__}().")
        required = [self.requires] if isinstance(self.requires, str) else self.requires  # ("one") lacks its comma.
        if missing := [method for method in required if not callable(getattr(adapter, method, None))]:
            message = f"{type(adapter).__name__} lacks what a {self._registry.key} adapter needs: {', '.join(missing)}."
            raise SeamlineError("BAD_PLUGIN", message)
        self._registry.register([self._route_name(route) for route in routes], adapter, self._row)

    def unregister(self, routes: Iterable[str]) -> None:
        """Give up routes of this row's own."""
        for route in set(map(self._route_name, routes)).intersection(self._registry.routes_of(self._row)):
            del self._registry.routes[route]

    def claim(self, pattern: str) -> None:
        """Reserve the routes that match a pattern such as `calc__*`, to register them once they are discovered."""
        self._registry.claim(self._route_name(pattern.removesuffix("*")), self._row)

    def adapter(self, route: str | None = None) -> Adapter:
        """The adapter of `route`; by default, of the route in this row's config, or the only one. Not during apply."""
        registry, route = self._registry, route or self._chosen
        if not registry.composed:
            message = f"other rows may not have registered on {registry.key} yet. Use it after apply, not in it."
            raise SeamlineError("BAD_PLUGIN", message)
        if route is None and len(registry.routes) == 1:
            [route] = registry.routes
        if route not in registry.routes:
            problem = f'has no route "{route}"' if route else "does not have exactly one route"
            raise SeamlineError("NO_ROUTE", f"{registry.label} {problem}. {suggest(route or '', registry.routes)}")
        adapter: Adapter = registry.routes[route].value
        return adapter

    def chain(self, event: str, last: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """`last`, wrapped in the middleware of `event`. The first row is the outermost."""
        for entry in reversed(self._registry.middleware.get(event, [])):
            last = self._link(entry, last)
        return last

    def middleware(self, event: str) -> list[str]:
        """The ids of the rows that wrap `event`."""
        return [entry.row.id for entry in self._registry.middleware.get(event, [])]

    def _link(self, middleware: Entry, next: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda value: middleware.value(value, next)

    def _route_name(self, route: str) -> str:
        return route
