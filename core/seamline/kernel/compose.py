"""The compose phase: import the plugins, create the services, and call each `apply`. It has no side effects."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from seamline.kernel import guards, packages, settings, wiring
from seamline.kernel.context import Context
from seamline.kernel.errors import SeamlineError, explain, suggest
from seamline.kernel.flags import Flags
from seamline.kernel.home import default_model_file
from seamline.kernel.nodes import Node, Origin, entries_of
from seamline.kernel.plugins import line_in
from seamline.kernel.registry import Seam
from seamline.kernel.rows import Profile, Row
from seamline.kernel.sources import BASE, text_of
from seamline.kernel.tree import Tree, route_settings


def compose(
    flags: Flags, seams: Mapping[str, type[Seam[Any]]], objects: Sequence[object] = (), cwd: str | None = None
) -> Tree:
    """Never raises for a bad profile: the mistakes are in `tree.profile.problems`, beside all that did compose."""
    tree = _compose(Tree(Profile(flags), seams, cwd or os.getcwd()), objects)
    if tree.profile.problems:
        its_own = [problem for problem in tree.profile.problems if _is_about_the_default(problem, tree)]
        without = flags._replace(default_model="skipped")
        if its_own and (flags.default_model == "optional" or _names_a_model(Profile(without))):
            other = compose(without, seams, objects, cwd)
            for origin, message in its_own:
                other.profile.notices.add(origin, f"the saved default model is left out. {message}")
            return other
    guards.check_repeated(tree)
    if tree.profile.overruled and not flags.only_row:  # Only a row's `apply` shows whether it is a guard.
        guards.check_overruled(tree, _compose(Tree(Profile(flags, is_whole=True), seams, tree.cwd), ()))
    return tree


def _is_about_the_default(problem: tuple[Origin, str], tree: Tree) -> bool:
    (origin, message), label = problem, tree.profile.sources.label
    return origin.source == label(default_model_file().resolve()) or f"read {label(default_model_file())}" in message


def _names_a_model(profile: Profile) -> bool:
    """Otherwise a run without the saved default would go to the shipped model, which the user did not choose."""
    model = entries_of(row.config).get("model") if (row := profile.rows.get("agent-loop")) else None
    return bool(model and model.origin.source != profile.sources.label(BASE))


def _compose(tree: Tree, objects: Sequence[object]) -> Tree:
    given = {_add_row_for(module, tree.profile): module for module in objects}

    for row in tree.profile.root.descendants():
        if row.name and row.enabled:
            if tree.profile.only_row not in (None, row.id) and not tree.loader.is_shipped(row.name):
                continue
            with _blaming(row, tree):
                tree.plugins[row] = tree.loader.load(row.name, given.get(row))
        elif row.config and row.config.value and not row.name:
            advice = "Add a name, or put the settings on a row inside the branch."
            tree.profile.problems.add(row.config.origin, f'"{row.id}" has a config but names no plugin. {advice}')

    missing = [row.name for row in tree.failed if row.name] + tree.profile.sources.unknown
    if missing and (remedy := packages.restoring(missing)):
        tree.profile.problems.add(Origin("packages"), remedy)

    for phase in (_define, _apply):
        for row in tree.plugins:
            if row not in tree.failed:
                with _blaming(row, tree):
                    phase(row, tree)

    for registry in tree.registries.values():
        registry.composed, registry.sources = True, lambda: Context(tree, tree.profile.root).sources
    if tree.profile.sources.complete:
        wiring.check(tree)
    if not tree.profile.problems:
        for row, check in tree.checks:
            with _blaming(row, tree):
                if warning := check():
                    tree.profile.notices.add(Origin(row.id), warning)
    return tree


def _add_row_for(module: object, profile: Profile) -> Row:
    if isinstance(module, str):
        raise SeamlineError("USAGE", f'plugins takes modules. To add "{module}" by name, write a row in a patch.')
    id = name = getattr(module, "__name__", type(module).__name__)
    while id in profile.rows:
        id += "+"
    row = profile.add_row(id, Origin(f"plugins=[{name}]"), profile.root)
    row.name = f"<{id}>"
    return row


def _define(row: Row, tree: Tree) -> None:
    for key, service in tree.plugins[row].provides.items():
        make: Callable[[], object] = service
        if not key.isidentifier() or hasattr(Context, key):
            raise SeamlineError("BAD_PLUGIN", f'ctx.{key} cannot be a service. Choose another key in "provides".')
        is_seam = Seam in getattr(service, "__mro__", ())
        taken_by_service = any(each.key == key and each.seam is None for each in tree.registries.values())
        if tree.seams.get(key, service) is not service or (is_seam and taken_by_service):
            raise SeamlineError("DUPLICATE_ADAPTER", f'the key "{key}" is already defined. Choose another key.')
        if is_seam:
            tree.seams[key] = service
        else:
            tree.registry(key, row).register([key], make(), row)


def _apply(row: Row, tree: Tree) -> None:
    guards.ignore_loosening_by_home(row, tree)
    plugin, node = tree.plugins[row], row.config or Node({}, row.origin)
    assert isinstance(node.value, dict)
    route_keys = route_settings(plugin, tree.seams)
    for key in route_keys:
        if key in node.value:
            tree.choices[row, key] = text_of(node.value[key], f"{row.id}.{key}", tree.profile.problems)
    config = settings.validate(row, node, plugin.config, tree.profile, tree.secrets, skip=route_keys)

    ctx = Context(tree, row)
    services = {key: _service(key, row, tree) for key in plugin.keys}
    if config is None or None in services.values():
        tree.failed.add(row)
        return
    vars(ctx).update(services)
    plugin.apply(ctx=ctx, config=config)


def _service(key: str, row: Row, tree: Tree) -> Any:
    """What `ctx.<key>` is for this row, or None after reporting why there is nothing."""
    known = {*tree.seams, *(key for plugin in tree.plugins.values() for key in plugin.provides)}
    if key not in known:
        advice = f"{suggest(key, known)} Otherwise add the plugin that provides it.{wiring.disabled_rows(tree)}"
        tree.profile.problems.add(row.origin, f'"{row.id}" injects "{key}", which no row defines. {advice}')
        return None
    registry = tree.registry(key, row)
    if key in tree.plugins[row].inject:
        registry.roles.setdefault(row, "consumer")
    if registry.seam:
        return registry.seam(registry, row, tree.choices.get((row, key)))
    if key not in registry.routes:
        tree.profile.problems.add(row.origin, wiring.missing_provider(row, registry, tree))
        return None
    return registry.routes[key].value


@contextmanager
def _blaming(row: Row, tree: Tree) -> Iterator[None]:
    """A plugin that fails is a problem of its row, and the search for other problems goes on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        logging.getLogger("seamline").debug("%s failed", row.id, exc_info=True)
        tree.profile.problems.add(
            row.origin, f"{row.id}: {explain(error).removeprefix('BAD_PLUGIN: ')}{line_in(row.name, error)}"
        )
        tree.failed.add(row)
