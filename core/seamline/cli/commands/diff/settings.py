"""The differences between two profiles' rows that change no power."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seamline._harness.reach.changes import Change
from seamline._harness.reach.declared import plain, setting_keys
from seamline._harness.reach.words import join
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, entries_of
from seamline._kernel.tree import Tree
from seamline._util.secrets import MASK
from seamline._util.storage import digest_of
from seamline.cli.commands.diff.sentences import Entry
from seamline.cli.dump import to_yaml
from seamline.cli.dump.settings import Setting, effective_config
from seamline.text import one_line

MAX_IDS = 6


def changed_settings(old: Tree, new: Tree, explained: list[Change]) -> Iterator[Entry]:
    """Yield the other differences between the rows."""
    paths = [(each.power.row, *setting_keys(each.power.setting)) for each in explained]
    known = {path[:length] for path in paths for length in range(2, len(path) + 1)}
    gate_origins = {each.power.gate_origin for each in explained if each.power.through != "llm"}
    new_code = {each.power.row for each in explained if each.power.kind == "code"}
    before, after = ({id: row for id, row in tree.profile.rows.items() if row.enabled} for tree in (old, new))
    added, removed = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for id in (each for each in after if each not in before and each not in new_code):
        added[_file_if_shipped(after[id])].append(id)
    for id in (each for each in before if each not in after):
        row = new.profile.rows.get(id)
        origin = str(row.nearest_disabled.origins["disabled"]) if row else f"was {_file_if_shipped(before[id])}"
        removed[origin].append(id)
    for verb, rows in (("added", added), ("removed", removed)):
        yield from (Entry(f"{verb}: {join(ids, MAX_IDS)}", origin) for origin, ids in rows.items())
    for id, row in after.items():
        if (was := before.get(id)) is None:
            continue
        for key in ("name", "isolate", "prefix"):
            if getattr(was, key) != getattr(row, key):
                values = (_shown(getattr(each, key) or None) for each in (was, row))
                yield Entry(f"{id}.{key}: {' → '.join(values)}", str(row.origins.get(key, row.origin)))
        if was.name == row.name and plain(was.config) != plain(row.config):
            shown = effective_config(was, old), effective_config(row, new)
            for keys in _differing_keys(was.config, row.config, ()):
                entry, pair = _setting_entry(id, keys, *shown), [each.at(keys) for each in shown]
                sets_a_gate = entry.origin.removeprefix("was ") in gate_origins and _decides(row, new)
                # A default that is written out changes nothing. A secret that has changed looks the same too.
                is_default = len({repr(each and each.value) for each in pair}) == 1 and MASK not in repr(pair)
                if not ((id, *keys) in known or sets_a_gate or is_default):
                    yield entry
    if [id for id in before if id in after] != [id for id in after if id in before]:
        yield Entry("the order of the rows has changed", new.profile.name)
    for copy, file in old.profile.sources.copies.items():
        if digest_of(Path(copy)) != digest_of(Path(file)):
            yield Entry("the file's content has changed", new.profile.sources.label(Path(file)))


def _decides(row: Row, tree: Tree) -> bool:
    return any(declaration.decide for declaration in tree.declarations.get(row, ()))


def _file_if_shipped(row: Row) -> str:
    return row.origin.source if row.origin.source.startswith("shipped/") else str(row.origin)


def _differing_keys(old: Node | None, new: Node | None, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if path and not all(node is None or entries_of(node) for node in (old, new)):
        yield path
        return
    for key in entries_of(old) | entries_of(new):
        if plain(before := entries_of(old).get(key)) != plain(after := entries_of(new).get(key)):
            yield from _differing_keys(before, after, (*path, key))


def _setting_entry(id: str, keys: tuple[str, ...], old: Setting, new: Setting) -> Entry:
    before, after = old.at(keys), new.at(keys)
    values = [_shown(each and each.value) for each in (before, after)]
    origin = after.origin if after and after.origin != "default" else f"was {before and before.origin}"
    name = ".".join((id, *keys))
    return Entry(f"{name} has changed" if values[0] == values[1] else f"{name}: {' → '.join(values)}", origin)


def _shown(value: Any) -> str:
    return "unset" if value is None else one_line(to_yaml(value), 60)
