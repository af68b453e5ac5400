"""Checks that the composed tree is wired correctly: every consumer has a provider, and no branch leaks."""

from collections.abc import Iterable

from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.sources import Sources, known_profiles
from seamline._kernel.profile.yaml_nodes import Problems
from seamline._kernel.registry import Registry
from seamline._kernel.tree import Tree
from seamline._util.errors import suggest


def check(tree: Tree) -> None:
    problems = tree.profile.problems
    keys = {*tree.seams, *(registry.key for registry in tree.registries.values())}
    for row in tree.profile.root.descendants():
        if row.disabled and row.id == row.name and row.origins["disabled"].source == row.origin.source:
            _check_disabling(row, tree)
        for key in row.isolate if row.enabled else ():
            if key and key not in keys:
                problems.add(row.origins["isolate"], f'there is no key "{key}" to isolate. {suggest(key, keys)}')

    for row in tree.plugins:
        registries = tree.dependencies(row) if row not in tree.failed else ()
        found = (_route_problem(row, each, tree) or _isolation_leak(row, each, tree) for each in registries)
        for number, problem in enumerate(filter(None, found)):
            problems.add(row.origin, problem if number else problem + bare_name_hint(row, tree))

    for registry in list(tree.registries.values()):  # The check may look up a seam that has no registry yet.
        if not registry.seam and not any(_may_inject(row, registry.key, tree) for row in tree.failed):
            _check_must_serve(registry, tree)
        if not registry.rows("consumer") and not tree.failed:
            for row in registry.rows("provider"):
                tree.profile.warnings.add(row.origin, f'"{row.id}" provides {registry.label}, which nobody consumes.')


def missing_provider_error(row: Row, registry: Registry, tree: Tree) -> str:
    candidates = tree.find_providers(registry.key)
    where = f'the branch "{registry.scope.id}"' if registry.scope.parent else "this profile"
    advice = (
        f"Add one of: {', '.join(candidates)}."
        if candidates
        else f"Add a plugin that registers on it.{disabled_rows_hint(tree)}"
    )
    for other in registry.scope.descendants():
        if not other.enabled and (other.id == registry.key or other.name in candidates):
            off = other.nearest_disabled
            advice = f'Enable "{off.id}", which {off.origins["disabled"]} disables, or disable "{row.id}" too.'
    return f'"{row.id}" needs the "{registry.key}" service, and nothing in {where} provides it. {advice}'


def undefined_service_error(row: Row, key: str, known: Iterable[str], tree: Tree) -> str:
    candidates = tree.find_providers(key)
    if disabled := [other for other in tree.profile.rows.values() if not other.enabled and other.name in candidates]:
        off = disabled[0].nearest_disabled
        advice = f'Enable "{off.id}", which {off.origins["disabled"]} disables, or swap the plugin of "{row.id}".'
    elif candidates:
        advice = f"Add a row for the plugin that defines it: {', '.join(candidates)}."
        if use := _how_to_use_profile(candidates[0], tree):
            advice = f'The profile "{candidates[0]}" sets it up. Remove this row, and {use}'
    else:
        advice = f"{suggest(key, known)} Otherwise add the plugin that defines it.{disabled_rows_hint(tree)}"
    return f'"{row.id}" injects "{key}", which no row defines. {advice}'


def bare_name_hint(row: Row, tree: Tree) -> str:
    """Advise on a failed row that is only a name, if a profile has that name. Its author may have meant the profile."""
    use = row.id == row.name and not row.config and _how_to_use_profile(row.id, tree)
    return f' If you meant the profile "{row.id}", remove this row, and {use}' if use else ""


def _how_to_use_profile(name: str | None, tree: Tree) -> str:
    """Say how to use the profile `name`. The result is empty if there is no such profile, or if it is in use."""
    if not name or name not in known_profiles():
        return ""
    overrides = tree.profile.overrides
    named = Sources(overrides._replace(profile=name, overlays=(), patches=(), projects=()), Problems())
    named.read_layers()
    files = {layer.top for layer in named.layers if layer.flag.startswith("--profile")}
    if not files or any(layer.file in files for layer in tree.profile.sources.layers):
        return ""
    if not named.standalone_profile:
        return f'write "extends: {name}" or give --profile {name}.'
    return f'add "{name}" to extends or give --patch {name}. {overrides.hint_if_incomplete(tree.profile.rows)}'.rstrip()


def disabled_rows_hint(tree: Tree) -> str:
    """List the disabled rows. Their plugins are not imported, so any of them may be the missing provider."""
    ids = [row.id for row in tree.profile.root.descendants() if row.disabled]
    return f" These rows are disabled: {', '.join(ids)}." if ids else ""


def _may_inject(row: Row, key: str, tree: Tree) -> bool:
    return row not in tree.plugins or key in tree.plugins[row].inject


def _check_must_serve(registry: Registry, tree: Tree) -> None:
    """Check that a service, such as a sandbox, still serves the seams in its `must_serve` after all layers."""
    users = registry.rows("consumer")
    for service, row in registry.routes.values():
        keys = getattr(service, "must_serve", ())
        if lost := [key for key in keys if not any(tree.registry(key, user).routes_of(user) for user in users)]:
            others = [other for key in lost for other in tree.registry(key, row).rows("provider")]
            instead = "".join(f' {other.origin} provides it with "{other.name}".' for other in others)
            message = f'"{row.id}" is in the profile, but {" and ".join(lost)} would work outside it.{instead}'
            advice = f'Put the overlay of "{row.id}" last. To go without it, disable the row "{row.id}".'
            if use := _how_to_use_profile(row.name, tree):
                message = f'"{row.id}" is in the profile, but {" and ".join(lost)} would work outside it.'
                advice = f'The plugin needs the other rows of the profile "{row.name}", so {use}'
            tree.profile.problems.add(row.origin, f"{message} {advice}")


def _check_disabling(row: Row, tree: Tree) -> None:
    """Warn if `{name: bash, disabled: true}` adds a disabled row, where its author meant an existing row."""
    import difflib

    running = {name: other.id for other in tree.plugins for name in (other.name, other.id) if name}
    if meant := difflib.get_close_matches(row.id, running, n=1, cutoff=0.85):
        message = f'this only adds a disabled row "{row.id}", and "{running[meant[0]]}" still runs.'
        tree.profile.notices.add(row.origin, f"{message} To disable a row, give its id.")


def _route_problem(row: Row, registry: Registry, tree: Tree) -> str | None:
    key, routes = registry.key, list(registry.routes)
    if registry.seam is None or any(failed in registry.roles or failed.id == key for failed in tree.failed):
        return None  # A failed provider is reported already, so its consumers need no error of their own.
    if not routes and not registry.claims:
        return None if registry.seam.may_be_empty else missing_provider_error(row, registry, tree)
    chosen = tree.choices.get((row, key))
    if chosen and chosen not in routes and not chosen.startswith(tuple(registry.claims)):
        return f'"{row.id}" names the {key} route "{chosen}", which nothing provides. {suggest(chosen, routes)}'
    if chosen is None and len(routes) > 1 and not registry.seam.routed:
        advice = f"Name one in its config, such as {{{key}: {routes[0]}}}."
        return f'"{row.id}" needs one {key} route, and there are several: {", ".join(routes)}. {advice}'
    return None


def _isolation_leak(row: Row, registry: Registry, tree: Tree) -> str | None:
    """Find a branch that isolates `subprocess` but uses the outer `shell`, and so would run commands outside."""
    chosen = registry.routes.get(tree.choices.get((row, registry.key), ""))
    for provider in tree.with_dependencies([chosen.row] if chosen else registry.rows("provider")):
        for dependency in tree.dependencies(provider):
            branch = tree.registry(dependency.key, row).scope
            if branch not in dependency.scope.lineage() and branch not in registry.scope.lineage():
                return (
                    f'"{row.id}" uses the outer "{registry.key}", where "{provider.id}" depends on the outer '
                    f'"{dependency.key}", although the branch "{branch.id}" isolates "{dependency.key}". '
                    f'Add "{registry.key}" to its isolate, and give the branch a provider of its own.'
                )
    return None
