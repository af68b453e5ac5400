"""Which rows and settings limit what the agent may do, so that no accident of composition loosens them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pydantic
from pydantic.fields import FieldInfo

from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, Origin, entries_of, merge
from seamline._kernel.tree import Tree
from seamline._util import variables

_EVERYTHING = "*"


@dataclass(frozen=True)
class Grants:
    """In `Annotated[bool, Grants()]`: this setting of a `Config` gives the agent rights.

    `order` has its values, from the strictest to the loosest. Each item of a list is a right, and None is no limit.
    With an empty `order`, no value is stricter than another, so any change counts as a gain.
    """

    order: tuple[object, ...] = (False, True)
    beats: str | None = None  # Another setting, to whose strictest value this one makes exceptions.


class Restriction(NamedTuple):
    """One limit of a composition, and the flag that brought it."""

    grants: list[str] | None  # What it leaves to the agent. None for a rule or a guard, which is there or is not.
    flag: str | None  # Such as "--patch read-only". None if the shipped default holds.
    file: str | None  # The profile that this flag names, if it names one.

    def is_looser_than(self, other: Restriction) -> bool:
        return _is_wider(set(self.grants or ()), set(other.grants or ()))


def restrictions(tree: Tree) -> dict[str, Restriction]:
    """By a name that stays the same from run to run, and that a user can read."""
    sources, found = tree.profile.sources, {}

    def add(name: str, grants: set[str] | None, origin: Origin | None) -> None:
        found[name] = Restriction(None if grants is None else sorted(grants), *sources.flag_behind(origin))

    granting = [each for each in tree.registries.values() if each.seam and "routes" in each.seam.guarded]
    for row in tree.profile.root.descendants():
        keys = {registry.key for registry in granting if registry.roles.get(row) == "provider"}
        if not row.enabled or keys:
            off = next((branch for branch in row.lineage() if branch.disabled), row)
            add(f"{row.id}.disabled", keys, off.origins.get("disabled"))
    for row in tree.plugins:
        for rule, origin in deny_lists.rules_in(row.config).items():
            add(f"{row.id}.{rule}", None, origin)
        for key, field, marker in _marked(row, tree):
            node = entries_of(row.config).get(key)
            add(f"{row.id}.{key}", _grants(node, field, marker), _last_set(row, key))
        if _can_refuse(row, tree) and not sources.is_shipped(row.origin):
            add(f'the guard "{row.id}"', None, row.origin)
    for key in {registry.key for registry in granting} if sources.layers else ():
        ids = {row.id for registry in granting if registry.key == key for row in registry.rows("provider")}
        add(f"its set of {key}", ids, None if sources.has_base else sources.profile)
    return found


def ignore_loosening_by_home(row: Row, tree: Tree) -> None:
    """config.yaml serves all profiles, so it does not loosen what one of them says, nor anything in a program."""
    profile = tree.profile
    if not (mine := [edit for edit in row.edits if profile.sources.is_home(edit.origin)]):
        return
    others: Node | None = None
    for edit in row.edits:
        if edit not in mine:
            others = merge(others, edit) if edit.value is not None else None
    marked = list(_marked(row, tree))
    strictest = {
        key
        for key, field, marker in marked
        if (node := entries_of(others).get(key)) and node.origin.line and len(_grants(node, field, marker)) == 1
    }
    for key, field, marker in marked:
        now, without = entries_of(row.config).get(key), entries_of(others).get(key)
        if without is None and field.is_required():
            continue
        is_stated = marker.beats in strictest or (without is not None and isinstance(without.value, str))
        is_stated |= not (profile.sources.is_shipped(row.origin) or profile.sources.is_home(row.origin))
        if (profile.is_embedded or is_stated) and _is_wider(
            _grants(now, field, marker), _grants(without, field, marker)
        ):
            kept = {name: node for name, node in entries_of(row.config).items() if name != key}
            row.config = Node(kept | ({key: without} if without else {}), row.origin)
            whose = f"what {without.origin} says" if without else f'what the profile says of "{row.id}"'
            whose = "a program that embeds Seamline" if profile.is_embedded else whose
            message = f"{row.id}.{key} is ignored here, since config.yaml does not loosen {whose}."
            origin = entries_of(mine[-1]).get(key, mine[-1]).origin
            row.ignored.add((key, origin.source))
            profile.notices.add(origin, f"{message} To loosen it, use a flag or a patch.")


def check_overruled(tree: Tree, whole: Tree) -> None:
    """`whole` is composed as `tree` is, but with the rows that config.yaml has disabled or swapped."""
    for id, origin in tree.profile.overruled.items():
        branch = whole.profile.rows[id]
        for row in (branch, *branch.descendants()):
            if row in whole.plugins and _is_guard(row, whole):
                message = f'config.yaml cannot take away "{row.id}", a guard that {row.origin} names.'
                tree.profile.problems.add(origin, f"{message} Remove this line, or move it to a file for --patch.")


def check_repeated(tree: Tree) -> None:
    """Two files that each add a guard under its plugin's name mean two guards, and would get only the second."""
    for row in tree.plugins:
        if row.repeated and _can_refuse(row, tree) and not tree.profile.sources.is_shipped(row.origin):
            message = f'this adds "{row.id}" again, and would replace settings of the guard at {row.origin}.'
            advice = "To have both, give this row an id of its own. To change that guard, write its id and no name."
            tree.profile.problems.add(row.repeated, f"{message} {advice}")


def _is_guard(row: Row, tree: Tree) -> bool:
    """Shipped rows that only look on, such as tracing, wrap the same events as a guard. So those count less."""
    is_own = tree.profile.is_embedded or not tree.profile.sources.is_shipped(row.origin)
    is_world = any(hasattr(service, "must_serve") for service in tree.plugins[row].provides.values())
    return is_world or (is_own and _can_refuse(row, tree))


def _can_refuse(row: Row, tree: Tree) -> bool:
    for registry in tree.registries.values():
        for event in registry.seam.guarded if registry.seam else ():
            if any(entry.row is row for entry in registry.middleware.get(event, ())):
                return True
            if event == "provider" and row.has_swapped and registry.routes_of(row):
                return True
    return False


def _marked(row: Row, tree: Tree) -> Iterator[tuple[str, FieldInfo, Grants]]:
    for name, field in tree.plugins[row].config.model_fields.items():
        yield from ((field.alias or name, field, each) for each in field.metadata if isinstance(each, Grants))


def _last_set(row: Row, key: str) -> Origin | None:
    return next((entries_of(edit)[key].origin for edit in reversed(row.edits) if key in entries_of(edit)), None)


def _grants(node: Node | None, field: FieldInfo, marker: Grants) -> set[str]:
    value: Any = field.get_default(call_default_factory=True) if node is None else _plain(node)
    if isinstance(value, pydantic.BaseModel | dict):
        return {f"{key} {item}" for key, items in dict(value).items() for item in items or ()}
    if isinstance(value, list) or (value is None and None not in marker.order):
        return {_EVERYTHING} if value is None else set(map(str, value))
    if not marker.order:
        return {str(value)}
    if isinstance(value, str) and value not in marker.order:
        with suppress(ValueError):  # It is no boolean, or it is a mistake, which is reported with the other settings.
            value = variables.expand(value)
            value = pydantic.TypeAdapter(bool).validate_python(value)
    reached = marker.order.index(value) + 1 if value in marker.order else len(marker.order)
    return {str(each).lower() for each in marker.order[:reached]}


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    return list(map(_plain, node.value)) if isinstance(node.value, list) else node.value


def _is_wider(grants: set[str], than: set[str]) -> bool:
    return _EVERYTHING not in than and not grants <= than
