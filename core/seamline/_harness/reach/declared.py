"""Collects the powers that each row declares, and adds the powers that Seamline can see for itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from seamline._kernel import guards, packages
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, entries_of
from seamline._kernel.tree import Tree
from seamline._util import logger, variables
from seamline._util.errors import SeamlineError, explain, suggest
from seamline._util.fingerprint import fingerprint
from seamline._util.powers import Decide, Gate, Kind, Power, Region
from seamline._util.storage import digest_of

Keys = tuple[str | int, ...]
IN_PROCESS = "inside Seamline"
RUNS_PROGRAMS = "shell", "terminals", "subprocess"


class Declared:
    """The powers of each row, with their origins, before the rows' effects on each other."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        tree.secrets._refresh()  # A target may hold a secret from the environment.
        self.own: list[Power] = []
        self.deciders: list[tuple[Row, Decide]] = []
        self._offered: dict[Row, list[Power]] = {}  # What providers say about their seams.
        for row in dict.fromkeys(
            [*tree.plugins, *(each for each in tree.profile.rows.values() if each in tree.skipped)]
        ):
            for power in (self.stamp(row, each) for each in self._powers_of(row)):
                is_used = power.through and tree.registry(power.through, row).roles.get(row) not in (None, "provider")
                is_offered = power.through and not is_used and power.through != "sessions"
                (self._offered.setdefault(row, []) if is_offered else self.own).append(power)

    def providers(self, key: str, row: Row) -> list[Row]:
        """Return the row that provides the seam `key` to `row`, or each row that may."""
        registry = self.tree.registry(key, row)
        chosen = registry.routes.get(self.tree.choices.get((row, key), ""))
        return [chosen.row] if chosen else [each for each in registry.rows("provider") if each not in self.tree.failed]

    def offered(self, key: str, provider: Row) -> list[Power]:
        """Return what a provider says about the seam `key`. A service that the provider uses may speak for it."""
        services = (registry for registry in self.tree.dependencies(provider) if registry.seam is None)
        rows = [provider, *(row for registry in services for row in registry.rows("provider"))]
        return [power for row in rows for power in self._offered.get(row, ()) if power.through == key]

    def stamp(self, row: Row, power: Power) -> Power:
        """Fill in the fields that come from the row."""
        target, own_tools = power.target, self.tree.registry("tools", row).routes_of(row)
        if not isinstance(target, Region):  # A rule must not pass for a region, as `deny: {command: [any]}` would.
            target = self.tree.profile.sources.copies.get(target, target)
            target = self.tree.secrets.masked(f'"{target}"' if target in set(Region) else target)
        if power.tools is None:
            tools = [] if power.kind == "tool" else own_tools
        else:
            tools = [row.full_prefix + name if row.full_prefix + name in own_tools else name for name in power.tools]
        return power._replace(
            target=target,
            where=self.tree.secrets.masked(power.where),
            tools=tuple(tools),
            by="" if power.kind == "tool" else power.by or row.id,
            row=row.id,
            origin=power.origin or self.origin(row, power.setting),
            workspace=self.tree.cwd,
        )

    def origin(self, row: Row, setting: str | Keys) -> str:
        """Return the line of a setting. A default has the line of the row."""
        node, origin = row.config, row.origin
        for key in setting_keys(setting):
            items = dict(enumerate(node.value)) if node and isinstance(node.value, list) else entries_of(node)
            if not (node := items.get(key)):  # type: ignore[arg-type]
                break
            origin = node.origin
        return origin.source.partition(" ")[0] if origin.source.startswith("--set ") else str(origin)

    def _powers_of(self, row: Row) -> Iterator[Power]:
        tree, declared = self.tree, self._call_declarations(row)
        declarations = tree.declarations.get(row, [])
        is_shipped = tree.loader.is_shipped(row.name or "") or self._is_built_in(row)
        is_known = declared is not None and (is_shipped or any(not each.is_by_toolkit for each in declarations))
        yield from declared or ()
        self.deciders += [(row, each.decide) for each in declarations if each.decide and row not in tree.failed]
        named = {power.target for power in declared or () if power.kind == "tool"}
        yield from (Power("tool", name) for name in tree.registry("tools", row).routes_of(row) if name not in named)
        for keys, node in variables_in(row.config):  # The row may pass a variable's value on.
            yield from (Power("variable", name, setting=keys, tools=()) for name in variable_names(node.value))
        for script in tree.scripts.get(row, ()):
            if digest := digest_of(tree.profile.sources.locate(script)):
                yield Power("code", tree.profile.sources.label(script), fingerprint=digest, tools=())
        if not (is_shipped and is_known):
            yield from self._of_third_party(row, is_known)

    def _of_third_party(self, row: Row, is_known: bool) -> Iterator[Power]:
        tree, name = self.tree, row.name or ""
        is_file = name.startswith("/")
        target = tree.profile.sources.label(Path(name)) if is_file else name
        if (entries := tree.loader.installed.get(name)) and (package := entries[0].dist):
            target = f"{package.name} {package.version}"
        code = digest_of(tree.profile.sources.locate(Path(name))) if is_file else name
        settings = "" if is_known else fingerprint(plain(row.config))
        gate: Gate = "unasked" if is_known else "unknown"
        yield Power("code", target, gate, where=IN_PROCESS, tools=(), fingerprint=f"{code} {settings}")
        if row in tree.skipped:
            return
        if guards.can_refuse(row, tree):
            yield Power("tool", f'whatever "{row.id}" refuses', "denied")
        if not is_known:
            if any(entry.row is row for entry in tree.registry("sessions", row).middleware.get("permit", ())):
                self.deciders.append((row, lambda power: [power._replace(gate="unknown")]))
            for key in (each for each in tree.plugins[row].inject if each in RUNS_PROGRAMS):
                if tree.registry(key, row).roles.get(row) == "consumer":
                    yield Power("command", gate="unknown", through=key, by=f"the plugin {row.id}", tools=())

    def _is_built_in(self, row: Row) -> bool:
        """Whether the row is an object that one of Seamline's own commands has added."""
        module = self.tree.plugins[row].module if row in self.tree.plugins else None
        return packages.is_own_module(type(module).__module__)

    def _call_declarations(self, row: Row) -> list[Power] | None:
        """Return None if the row has failed, or was not imported."""
        if row in self.tree.failed or row in self.tree.skipped:
            return None
        try:
            return [self._checked(power) for each in self.tree.declarations.get(row, ()) for power in each.powers()]
        except Exception as error:
            logger.debug("%s failed", row.id, exc_info=True)
            cause = explain(error).removeprefix("BAD_PLUGIN: ")
            if not (self.tree.failed or self.tree.skipped):  # Otherwise the cause is a provider that is missing.
                self.tree.profile.problems.add(row.origin, f"{row.id}: its powers cannot be listed: {cause}")
            return None

    def _checked(self, power: Power) -> Power:
        if not (isinstance(power, Power) and isinstance(power.target, str)) or isinstance(power.tools, str):
            raise SeamlineError("BAD_PLUGIN", 'a power is written as Power("network", "example.com", tools=["name"]).')
        for field, known in (("kind", get_args(Kind)), ("gate", get_args(Gate)), ("through", ["", *self.tree.seams])):
            if (value := getattr(power, field)) not in known:
                raise SeamlineError("BAD_PLUGIN", f'a power has no {field} "{value}". {suggest(str(value), known)}')
        return power


def setting_keys(setting: str | Keys) -> Keys:
    return tuple(setting.split(".")) if isinstance(setting, str) else setting


def plain(node: Node | None) -> Any:
    """Return a node's value without its origins. The order of keys is dropped too."""
    if node and isinstance(node.value, dict):
        return {key: plain(child) for key, child in sorted(node.value.items())}
    return list(map(plain, node.value)) if node and isinstance(node.value, list) else node and node.value


def variable_names(value: object) -> list[str]:
    """Return the variables that a value reads, but for HOME. That is no secret, and a review has its real value."""
    return [name for name in variables.names(str(value)) if name != "HOME"]


def variables_in(node: Node | None, keys: Keys = ()) -> Iterator[tuple[Keys, Node]]:
    """Yield each value that may name a variable, with its keys."""
    if node and isinstance(node.value, str) and "${" in node.value:
        yield keys, node
    children = enumerate(node.value) if node and isinstance(node.value, list) else entries_of(node).items()
    for key, child in children:
        yield from variables_in(child, (*keys, key))
