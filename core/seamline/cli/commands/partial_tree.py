"""Composes a profile for a command that uses only some seams, so that a mistake elsewhere does not stop it."""

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel.profile.yaml_nodes import entries_of
from seamline._kernel.tree import Tree
from seamline._util import logger


def compose_for(flags: Flags, *keys: str) -> Tree:
    """Compose for the seams `keys`. A problem in a row that those seams do not depend on is only a warning."""
    flags = flags._replace(default_model="optional")
    tree = (keys == ("sessions",) and _compose_store_alone(flags)) or compose(flags)
    profile = tree.profile
    warnings = profile.skipped_layers.lines()
    if profile.problems and profile.has_all_rows and all(_is_usable(tree, key) for key in keys):
        note = (
            "This command continues without it." if tree.untrusted else "This command is not affected, so it continues."
        )
        warnings += [f"{line}\n  {note}" for line in profile.problems.lines()]
        profile.problems.clear()
    for line in warnings:
        logger.warning("%s", line)
    tree.raise_problems()
    return tree


def _compose_store_alone(flags: Flags) -> Tree | None:
    """Compose without third-party plugins, whose import may hang. Return None if the store may need such a plugin."""
    tree = compose(flags._replace(only_row="sessions"))
    profile, rows = tree.profile, [row for row in tree.profile.rows.values() if row.name and row.enabled]
    if all(row in tree.plugins or row in tree.failed for row in rows):
        return tree
    providers = tree.registry("sessions", profile.root).rows("provider")
    if len(providers) != 1 or any("sessions" in entries_of(row.config) for row in rows):
        return None
    needed = tree.with_dependencies(providers)
    is_independent = needed == providers or all(tree.loader.is_shipped(row.name or "") for row in needed)
    if not (is_independent and profile.has_all_rows and _is_usable(tree, "sessions")):
        return None
    profile.problems.clear()  # Leaving plugins out may be what caused the problems.
    return tree


def _is_usable(tree: Tree, key: str) -> bool:
    """Whether the seam's providers have no problem, and no broken row could be the provider that the user meant."""
    registry = tree.registry(key, tree.profile.root)
    is_unambiguous = len(registry.routes) == 1 and not any(chosen == key for _, chosen in tree.choices)
    needed = tree.with_dependencies(registry.rows("provider"))
    has_dependencies = all(each.routes for row in needed for each in tree.dependencies(row))
    is_faulty = any(each in tree.profile.faulty for row in needed for each in row.lineage())
    is_healthy = has_dependencies and not (is_faulty or tree.failed.intersection(needed))
    return (is_unambiguous or tree.seams[key].routed) and is_healthy
