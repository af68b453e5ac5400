"""The compose phase: import the plugins, create the services, and call each `apply`. It has no side effects."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from seamline._kernel import checks, guards, packages
from seamline._kernel.context import BaseContext
from seamline._kernel.plugins import Loader, line_note
from seamline._kernel.profile import additions, settings
from seamline._kernel.profile.layers import HasSetting, merge_layers
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import Overrides, text_of
from seamline._kernel.profile.yaml_nodes import Node, Origin
from seamline._kernel.registry import Seam
from seamline._kernel.tree import Seams, Tree, route_settings
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain


def compose(
    overrides: Overrides,
    context: type[BaseContext],
    seams: Seams,
    objects: Sequence[object],
    cwd: str | None,
    before_imports: Callable[[Tree], None],
    has_setting: HasSetting,
) -> Tree:
    """Build the tree. A bad profile does not raise: its errors are collected in `tree.profile.problems`."""
    before_imports(tree := Tree(merge_layers(overrides, has_setting), seams, cwd or os.getcwd()))
    _compose(tree, context, objects)
    if not tree.profile.problems:
        tree.final_check()
    guards.check_repeated(tree)
    if tree.profile.removed_by_home and not overrides.only_row:  # Only `apply` shows whether a row is a guard.
        before_imports(full := Tree(merge_layers(overrides, has_setting, keeps_all_rows=True), seams, tree.cwd))
        guards.check_removed_guards(tree, _compose(full, context, ()))
    return tree


def _compose(tree: Tree, context: type[BaseContext], objects: Sequence[object]) -> Tree:
    module_of = {_add_row_for(module, tree.profile): module for module in objects}

    for row in tree.profile.root.descendants():
        if row.name and row.enabled:
            is_unneeded = tree.profile.overrides.only_row not in (None, row.id) and not tree.loader.is_shipped(row.name)
            if is_unneeded or row in tree.skipped or row in tree.failed:
                continue
            with _report_errors(row, tree):
                tree.plugins[row] = tree.loader.load(row.name, module_of.get(row))
        elif row.config and row.config.value and not row.name:
            advice = "Add a name, or put the settings on a row inside the branch."
            tree.profile.problems.add(row.config.origin, f'"{row.id}" has a config but names no plugin. {advice}')

    missing = [row.name for row in tree.failed if row.name] + tree.profile.sources.unknown
    if missing and (hint := packages.reinstall_hint(missing)):
        tree.profile.problems.add(Origin("packages"), hint)

    tree.find_providers = cache(partial(_find_providers, tree, context))
    for phase in (_define, _apply):
        for row in tree.plugins:
            if row not in tree.failed:
                with _report_errors(row, tree):
                    phase(row, tree, context)

    for registry in tree.registries.values():
        registry.composed = True
    if tree.profile.sources.complete and not tree.skipped:  # A skipped row may be any seam's provider.
        checks.check(tree)
    if not (tree.profile.problems or tree.skipped):
        for row, check in tree.checks:
            with _report_errors(row, tree):
                if warning := check():
                    tree.profile.notices.add(Origin(row.id), warning)
    return tree


def _find_providers(tree: Tree, context: type[BaseContext], key: str) -> list[str]:
    """Compose each candidate plugin alone, and return the plugins that register on `key`.

    A package that the profile does not use is never imported. Neither is a third party's plugin in a disabled row.
    """
    found, loader = [], Loader()
    loader.before_import = tree.loader.before_import
    package = {name: entries[0].dist for name, entries in loader.installed.items()}
    in_use = {package[row.name] for row in tree.plugins if row.name in package}
    disabled = {row.name for row in tree.profile.rows.values() if not row.enabled}
    for name in sorted(package):
        if not (loader.is_shipped(name) or (package[name] in in_use and name not in disabled)):
            continue
        alone = Tree(Profile(tree.profile.overrides), tree.seams, tree.cwd)
        row = alone.profile.add_row(name, Origin(name), alone.profile.root)
        with _report_errors(row, alone):
            alone.plugins[row] = plugin = loader.load(name)
            if key in plugin.keys:
                _define(row, alone, context)
                _call_apply(row, alone, context, plugin.config.model_construct())  # Required settings are left out.
        if row in alone.registry(key, row).rows("provider"):
            found.append(name)
    return found


def _add_row_for(module: object, profile: Profile) -> Row:
    if isinstance(module, str):
        raise SeamlineError("USAGE", f'plugins takes modules. To add "{module}" by name, write a row in a patch.')
    id = name = getattr(module, "__name__", type(module).__name__)
    while id in profile.rows:
        id += "+"
    row = profile.add_row(id, Origin(f"plugins=[{name}]"), profile.root)
    row.name = f"<{id}>"
    return row


def _define(row: Row, tree: Tree, context: type[BaseContext]) -> None:
    """Register the seams and services that the plugin lists in `provides`."""
    for key, service in tree.plugins[row].provides.items():
        make: Callable[[], object] = service
        if not key.isidentifier() or hasattr(context, key):
            raise SeamlineError("BAD_PLUGIN", f'ctx.{key} cannot be a service. Choose another key in "provides".')
        is_seam = Seam in getattr(service, "__mro__", ())
        taken_by_service = any(each.key == key and each.seam is None for each in tree.registries.values())
        if tree.seams.get(key, service) is not service or (is_seam and taken_by_service):
            raise SeamlineError("DUPLICATE_ADAPTER", f'the key "{key}" is already defined. Choose another key.')
        if is_seam:
            tree.seams[key] = service
        else:
            tree.registry(key, row).register([key], make(), row)


def _apply(row: Row, tree: Tree, context: type[BaseContext]) -> None:
    """Validate the row's settings, and call its plugin's `apply`."""
    has_valid_additions = additions.apply(row, tree.plugins[row].config, tree.profile.problems)
    guards.ignore_loosening_by_home(row, tree)
    plugin, node = tree.plugins[row], row.config or Node({}, row.origin)
    assert isinstance(node.value, dict)
    route_keys = route_settings(plugin, tree.seams)
    for key in route_keys:
        if key in node.value:
            tree.choices[row, key] = text_of(node.value[key], f"{row.id}.{key}", tree.profile.problems)
    granted = guards.granting_lists(row, tree)
    config = settings.validate(row, node, plugin.config, tree.profile, tree.secrets, route_keys, granted)
    _call_apply(row, tree, context, config if has_valid_additions else None)


def _call_apply(row: Row, tree: Tree, context: type[BaseContext], config: object) -> None:
    plugin, ctx = tree.plugins[row], context(tree, row)
    services = {key: _service(key, row, tree) for key in plugin.keys}
    if config is None or None in services.values():
        tree.failed.add(row)
        return
    vars(ctx).update(services)
    plugin.apply(ctx=ctx, config=config)


def _service(key: str, row: Row, tree: Tree) -> Any:
    """Return the value of `ctx.<key>` for this row. If there is no such service, report why and return None."""
    known = {*tree.seams, *(key for plugin in tree.plugins.values() for key in plugin.provides)}
    if key not in known:
        tree.profile.problems.add(row.origin, checks.undefined_service_error(row, key, known, tree))
        return None
    registry = tree.registry(key, row)
    if key in tree.plugins[row].inject:
        registry.roles.setdefault(row, "consumer")
    if registry.seam:
        return registry.seam(registry, row, tree.choices.get((row, key)))
    if key not in registry.routes:
        tree.profile.problems.add(row.origin, checks.missing_provider_error(row, registry, tree))
        return None
    return registry.routes[key].value


@contextmanager
def _report_errors(row: Row, tree: Tree) -> Iterator[None]:
    """Record an exception as a problem of the row, so that composing can continue and find other problems."""
    try:
        yield
    except (Exception, SystemExit) as error:
        logger.debug("%s failed", row.id, exc_info=True)
        cause = explain(error).removeprefix("BAD_PLUGIN: ")
        hint = checks.bare_name_hint(row, tree) if row in tree.plugins else ""
        tree.profile.problems.add(row.origin, f"{row.id}: {cause}{line_note(row.name, error)}{hint}")
        tree.failed.add(row)
