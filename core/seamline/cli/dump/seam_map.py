"""The seam map: the providers, middleware and consumers of each seam."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from seamline._harness.reach.declared import Declared
from seamline._kernel.profile.rows import Row
from seamline._kernel.registry import Registry
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline._util.terminal import Colours


def as_json(tree: Tree) -> dict[str, Any]:
    return {
        registry.label: {
            "providers": [
                {"id": row.id, "name": row.name, "routes": registry.routes_of(row)} for row in registry.rows("provider")
            ],
            "middleware": [row.id for row in _middleware(registry)],
            "consumers": [row.id for row in _consumers(registry, tree)],
        }
        for registry in _registries(tree)
    }


def as_text(tree: Tree, folded: dict[Row, list[str]], colours: Colours) -> Iterator[str]:
    """Yield `seam ← providers → consumers` in columns, with one line for each provider, and then the warnings."""
    providers = {
        registry: [(row.id, _format_routes(registry, row, folded)) for row in registry.rows("provider")]
        or [("nobody", "")]
        for registry in _registries(tree)
    }
    seam_width = max((len(registry.label) for registry in providers), default=0)
    width = min(48, max((len(id + routes) for each in providers.values() for id, routes in each), default=0))
    for registry, entries in providers.items():
        label, consumers = registry.label, ", ".join(row.id for row in _consumers(registry, tree)) or "nobody"
        for id, routes in entries:
            line = f"{colours(label.ljust(seam_width), 'key')} ← {colours(id, 'name')}{colours(routes, 'quiet')}"
            yield f"{line}{' ' * (width - len(id + routes))} → {colours(consumers, 'name')}" if label else line
            label = ""
        if middleware := ", ".join(row.id for row in _middleware(registry)):
            yield f"{' ' * seam_width} {colours('↻ middleware:', 'quiet')} {colours(middleware, 'name')}"
    yield from (colours(f"warning: {line}", "warning") for line in warnings(tree))


def warnings(tree: Tree) -> list[str]:
    failed = ", ".join(row.id for row in tree.profile.root.descendants() if row in tree.failed)
    missing = [f"these rows failed, so the map lacks them: {failed}."] if failed else []
    return tree.profile.notices.lines() + tree.profile.warnings.lines() + missing + list(_inherited_facts(tree))


def _inherited_facts(tree: Tree) -> Iterator[str]:
    """Yield a line for each model that a row names, and whose facts are inherited from an older model."""
    for use in (power for power in Declared(tree).own if power.through == "llm"):
        registry = tree.registry("llm", tree.profile.rows[use.row])
        llm: Any = tree.seams["llm"](registry, registry.scope)
        with suppress(SeamlineError):  # The row itself reports a model that cannot be found.
            model = llm.model(*llm.resolve(use.target))
            if relative := next(iter(model.inherited.values()), None):
                facts = f"inherits {', '.join(model.inherited)} from {relative}"
                price = "" if model.cost else " Its price is unknown."
                yield f"{use.origin}: {use.target} is not in the shipped catalog, so it {facts}.{price}"


def _registries(tree: Tree) -> list[Registry]:
    """Return the registries in use. The root's come first, with the built-in seams in their usual order."""
    keys = {key: position for position, key in enumerate(tree.seams)}
    scopes = {row: position for position, row in enumerate([tree.profile.root, *tree.profile.root.descendants()])}
    used = [registry for registry in tree.registries.values() if registry.roles]
    return sorted(used, key=lambda registry: (scopes[registry.scope], keys.get(registry.key, len(keys))))


def _middleware(registry: Registry) -> list[Row]:
    """Include providers that also add middleware, because an operator must see all that can affect a call."""
    return [row for row in registry.roles if row in registry.wrapping]


def _consumers(registry: Registry, tree: Tree) -> list[Row]:
    """Leave out the rows that failed, because their roles are unknown."""
    return [row for row in registry.rows("consumer") if row not in tree.failed]


def _format_routes(registry: Registry, row: Row, folded: dict[Row, list[str]]) -> str:
    routes = [route for route in registry.routes_of(row) if route not in folded.get(row, ())]
    shipped = folded.get(row, [])
    routes += [f"{len(shipped)} shipped routes"] if len(shipped) > 2 else shipped
    return f" [{', '.join(routes)}]" if routes and registry.seam else ""


def as_mermaid(tree: Tree) -> Iterator[str]:
    nodes: dict[Row | Registry, str] = {}

    def node(item: Row | Registry) -> str:
        if item in nodes:
            return nodes[item]
        nodes[item] = f"n{len(nodes)}"
        text = item.id if isinstance(item, Row) else item.label
        label = "".join(char if char.isalnum() or char in "-_./ " else f"#{ord(char)};" for char in text)
        return nodes[item] + (f'["{label}"]' if isinstance(item, Row) else f'(["{label}"]):::seam')

    yield "flowchart LR"
    for registry in _registries(tree):
        yield from (f"  {node(row)} --> {node(registry)}" for row in registry.rows("provider"))
        yield from (f"  {node(row)} -. middleware .- {node(registry)}" for row in _middleware(registry))
        yield from (f"  {node(registry)} --> {node(row)}" for row in _consumers(registry, tree))
    yield "  classDef seam fill:#0e7490,color:#fff,stroke:none"
