"""The registry behind every seam, and the `Seam` handle through which a row uses the registry."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from seamline._kernel.profile.rows import Row
from seamline._util.errors import SeamlineError, suggest
from seamline._util.secrets import Secrets

Adapter = TypeVar("Adapter")
State = TypeVar("State")
Next = Callable[[Any], Any]
Role = Literal["provider", "middleware", "consumer"]


class Entry(NamedTuple):
    value: Any
    row: Row


class Caller(NamedTuple):
    """What a seam knows about the row that is using the seam."""

    id: str
    prefix: str  # From the `prefix:` of the row and of its branches.
    profile: str  # The profile of the run.
    secrets: Secrets  # As `ctx.secrets`.
    sources: Callable[[], list[Path]]  # Returns `ctx.sources`.


class Registry:
    """The routes and middleware of one key, in the root or in one branch that isolates the key."""

    def __init__(
        self, key: str, scope: Row, seam: type[Seam[Any]] | None, secrets: Secrets, sources: Callable[[], list[Path]]
    ) -> None:
        self.key = key
        self.scope = scope
        self.seam = seam  # None for a plain service. The service is then the only route, named after the key.
        self.secrets = secrets
        self.label = f"{scope.id}/{key}" if scope.parent else key
        self.routes: dict[str, Entry] = {}
        self.claims: dict[str, Row] = {}  # The reserved prefixes of routes, with their owners.
        self.middleware: dict[str, list[Entry]] = {}
        self.roles: dict[Row, Role] = {}
        self.composed = False
        self.sources = sources
        self.wrapping: set[Row] = set()  # The rows that the seam map lists as middleware. A provider can be among them.
        self.shared: dict[object, Any] = {}
        self.refusal: Callable[[str], str | None] = lambda route: None  # Says why a policy forbids a route.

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
        rivals += [owner for each, owner in self.claims.items() if each.startswith(prefix) or prefix.startswith(each)]
        if rival := next((owner for owner in rivals if owner is not row), None):
            raise self._duplicate(f"{prefix}*", rival, row)
        self.claims[prefix] = row
        self.roles[row] = "provider"

    def add_middleware(self, event: str, function: object, row: Row) -> None:
        self.middleware.setdefault(event, []).append(Entry(function, row))
        self.mark_as_middleware(row)

    def mark_as_middleware(self, row: Row, listed: bool = True) -> None:
        if listed:
            self.wrapping.add(row)
        if self.roles.get(row) != "provider":
            self.roles[row] = "middleware"

    def rows(self, role: Role) -> list[Row]:
        return [row for row, its_role in self.roles.items() if its_role == role]

    def routes_of(self, row: Row) -> list[str]:
        claimed = [f"{prefix}*" for prefix, owner in self.claims.items() if owner is row]
        return [route for route, entry in self.routes.items() if entry.row is row] + claimed

    def _duplicate(self, route: str, first: Row, second: Row) -> SeamlineError:
        rename = 'Give one row a "prefix:"' if self.seam and self.seam.prefixed else "Rename one of the routes"
        return SeamlineError(
            "DUPLICATE_ADAPTER",
            f'"{second.id}" registers the {self.label} route "{route}", which "{first.id}" ({first.origin}) already '
            f"has. {rename}, or switch a row off: {{id: {first.id}, disabled: true}}.",
        )


class Seam(Generic[Adapter]):
    """The base class of `ctx.<key>`. Subclass `Seam` to define a seam, and add the methods that consumers call.

    Each row gets its own instance, so keep state in `shared` and not on `self`.
    """

    requires: ClassVar[tuple[str, ...]] = ()  # Methods that every adapter must have.
    events: ClassVar[tuple[str, ...]] = ()  # What `ctx.on("<key>/<event>")` can wrap.
    routed: ClassVar[bool] = False  # Each call names a route, so a consumer can use several routes.
    may_be_empty: ClassVar[bool] = False  # A consumer works even if no provider is registered.
    prefixed: ClassVar[bool] = False  # A row's `prefix:` goes before the names of the row's routes.
    # What limits the agent: the events whose middleware can refuse, "provider" if a provider can refuse,
    # and "routes" if each route is one more thing that the agent can do.
    guarded: ClassVar[tuple[str, ...]] = ()

    def __init__(self, registry: Registry, row: Row, chosen: str | None = None) -> None:
        self._registry = registry
        self._row = row
        self._chosen = chosen

    @property
    def routes(self) -> list[str]:
        """The names of the routes that are registered so far."""
        return list(self._registry.routes)

    @property
    def branch(self) -> str | None:
        """The id of the branch that isolates this seam, or None at the root."""
        return self._registry.scope.id or None

    @property
    def adapters(self) -> dict[str, Adapter]:
        """The adapters that are registered so far, by route."""
        return {route: entry.value for route, entry in self._registry.routes.items()}

    @property
    def composed(self) -> bool:
        """Whether the `apply` of every row has run."""
        return self._registry.composed

    @property
    def caller(self) -> Caller:
        """The row that is using this seam: its `id` and `prefix`, and the run's `profile`, `secrets`, `sources()`."""
        *_, root = self._row.lineage()
        registry = self._registry
        return Caller(self._row.id, self._row.full_prefix, root.origin.source, registry.secrets, registry.sources)

    def provider(self, route: str) -> str:
        """Return the name of the plugin that registered `route`."""
        row = self._registry.routes[route].row
        return row.name or row.id

    def refusal(self, route: str) -> str | None:
        """Return why a policy forbids `route`, or None."""
        return self._registry.refusal(route)

    def shared(self, make: Callable[[], State]) -> State:
        """Return state that every row's instance of this seam shares. `make`, usually a class, creates it once."""
        if make not in self._registry.shared:
            self._registry.shared[make] = make()
        state: State = self._registry.shared[make]
        return state

    def mark_as_middleware(self, *, listed: bool = True) -> None:
        """Mark the calling row as middleware, which needs no provider. If `listed`, the seam map shows the row."""
        self._registry.mark_as_middleware(self._row, listed)

    def register(self, routes: Iterable[str], adapter: Adapter) -> None:
        """Register `adapter` under all of `routes`. If a route is taken, raise `DUPLICATE_ADAPTER` and add none."""
        if isinstance(routes, str):
            raise SeamlineError("BAD_PLUGIN", f'register takes a list of routes: ["{routes}"].')
        if isinstance(adapter, type):
            raise SeamlineError("BAD_PLUGIN", f"register takes an instance, not the class: {adapter.__name__}().")
        required = [self.requires] if isinstance(self.requires, str) else self.requires  # ("one") is a str.
        if missing := [method for method in required if not callable(getattr(adapter, method, None))]:
            message = f"{type(adapter).__name__} lacks what a {self._registry.key} adapter needs: {', '.join(missing)}."
            raise SeamlineError("BAD_PLUGIN", message)
        self._registry.register([self.route_name(route) for route in routes], adapter, self._row)

    def unregister(self, routes: Iterable[str]) -> None:
        """Remove routes that this row registered."""
        for route in set(map(self.route_name, routes)).intersection(self._registry.routes_of(self._row)):
            del self._registry.routes[route]

    def claim(self, pattern: str) -> None:
        """Reserve the routes that match a pattern such as `calc__*`, so that this row can register them later."""
        self._registry.claim(self.route_name(pattern.removesuffix("*")), self._row)

    def adapter(self, route: str | None = None) -> Adapter:
        """Return the adapter of `route`, or else of the row's configured or only route. Call this after `apply`."""
        registry, route = self._registry, route or self._chosen
        if not registry.composed:
            message = (
                f"other rows may not have registered on {registry.key} yet. Use the seam after apply, not inside it."
            )
            raise SeamlineError("BAD_PLUGIN", message)
        if route is None and len(registry.routes) == 1:
            [route] = registry.routes
        if route not in registry.routes:
            problem = f'has no route "{route}"' if route else "does not have exactly one route"
            raise SeamlineError("NO_ROUTE", f"{registry.label} {problem}. {suggest(route or '', registry.routes)}")
        adapter: Adapter = registry.routes[route].value
        return adapter

    def chain(self, event: str, last: Next) -> Next:
        """Return `last`, wrapped in the middleware of `event`. The first row's middleware is the outermost."""
        for entry in reversed(self._registry.middleware.get(event, [])):
            last = self.wrap(event, entry.row.id, entry.value, last)
        return last

    def middleware(self, event: str) -> list[str]:
        """Return the ids of the rows that wrap `event`."""
        return [entry.row.id for entry in self._registry.middleware.get(event, [])]

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        """Return `next` wrapped in one row's middleware. Override this to check what middleware returns."""
        return lambda value: middleware(value, next)

    def route_name(self, route: str) -> str:
        """Return the name under which `route` is registered. Override this to refuse a bad name."""
        return self._row.full_prefix + route if self.prefixed else route
