"""Finds the changes whose effect depends on a `${VARIABLE}`. A comparison sees only one value of each variable."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from seamline._harness.reach.declared import Keys, plain, variable_names, variables_in
from seamline._kernel import guards
from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import items_of
from seamline._kernel.profile.yaml_nodes import Node, entries_of
from seamline._kernel.tree import Tree


class Dependence(NamedTuple):
    """A part of a profile that reads variables, and that only one of two profiles has in this form."""

    name: str  # Such as "sandbox.network".
    variables: list[str]
    origin: str
    row: str = ""
    setting: Keys = ()
    grants: bool = True  # False for a setting that is not marked with `Grants`.


def changed_dependences(old: Tree, new: Tree) -> Iterator[Dependence]:
    yield from _of_extends(old.profile, new.profile)
    yield from _of_rows(old.profile, new.profile)
    for row in (each for each in new.profile.rows.values() if each.enabled):
        was = old.profile.rows.get(row.id)
        yield from _of_settings(was if was and was.enabled else None, row, new)


def _of_extends(old: Profile, new: Profile) -> Iterator[Dependence]:
    before, after = ({str(node.value): node for node in each.sources.extends} for each in (old, new))
    for text, node in (before | after).items():
        if (text in before) != (text in after) and (names := variable_names(text)):
            yield Dependence("extends", names, _origin(node, text in after))


def _of_rows(old: Profile, new: Profile) -> Iterator[Dependence]:
    """A variable in a key such as `disabled` decides whether the row runs, so any change to the row may matter."""
    before, after = _as_written(old), _as_written(new)
    for id in before | after:
        nodes = [
            (node, side is after) for side in (after, before) for each in side[id] for node in _keys(each).values()
        ]
        read = {name: _origin(*each) for each in reversed(nodes) for name in variable_names(plain(each[0]))}
        is_gone = id not in new.rows and id in old.rows and old.rows[id].enabled  # Its powers show what that does.
        if read and not is_gone and _unseen(id, before, old) != _unseen(id, after, new):
            yield Dependence(f'the row "{id}"', [*read], next(iter(read.values())))


def _as_written(profile: Profile) -> defaultdict[str, list[Node]]:
    """Return what each layer says about each row, by the id as it is written."""
    written = defaultdict[str, list[Node]](list)
    nodes = [node for layer in profile.sources.layers for node in layer.rows]
    for node in nodes:
        entries = entries_of(node)
        written[str(plain(entries.get("id") or entries.get("name")))].append(node)
        nodes += items_of(entries.get("plugins"))
    return written


def _keys(row: Node) -> dict[str, Node]:
    return {key: node for key, node in entries_of(row).items() if key not in ("config", "plugins")}


def _unseen(id: str, written: dict[str, list[Node]], profile: Profile) -> list[object]:
    """Return the part of a row that the comparison of powers may not cover."""
    if (row := profile.rows.get(id)) and row.enabled:
        return [keys for each in written[id] if (keys := plain(Node(_keys(each), each.origin))) != {"id": id}]
    ids = [id, *(each.id for each in row.descendants())] if row else [id]
    return [plain(node) for each in ids for node in written.get(each, ())]


def _of_settings(was: Row | None, row: Row, tree: Tree) -> Iterator[Dependence]:
    """A changed grant counts, and so does a removed deny rule. Another setting counts if it reads a new variable."""
    before, after = (
        {(tuple(key for key in keys if isinstance(key, str)), node.value): (keys, node) for keys, node in found}
        for found in (variables_in(was.config if was else None), variables_in(row.config))
    )
    if before.keys() == after.keys():
        return
    granting = guards.granting_settings(row, tree) if row in tree.plugins else {}
    were_read = {(path, name) for path, text in before for name in variable_names(text)}
    for (path, text), (keys, node) in (before | after).items():
        is_new = (path, text) in after
        if is_new and (path, text) in before:
            continue
        names = variable_names(text)
        if path[0] == deny_lists.KEY:
            may_widen = not is_new
        elif path[0] in granting:  # A list's removed item is listed as a power that is gone.
            may_widen = is_new or not (isinstance(keys[-1], int) or len(granting[path[0]]) == 1)
        else:
            may_widen, names = True, [name for name in names if (path, name) not in were_read]
        if may_widen and names:
            name, origin = ".".join((row.id, *path)), _origin(node, is_new)
            yield Dependence(name, names, origin, row.id, keys, path[0] in granting)


def _origin(node: Node, is_new: bool) -> str:
    return f"{'' if is_new else 'was '}{node.origin}"
