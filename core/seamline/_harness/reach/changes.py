"""Compares what two composed profiles let the agent do."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from seamline._harness.reach import reach, scope
from seamline._harness.reach.by_variable import changed_dependences
from seamline._harness.reach.declared import plain, setting_keys
from seamline._harness.reach.words import join
from seamline._kernel import guards, packages
from seamline._kernel.profile.yaml_nodes import Node, entries_of
from seamline._kernel.tree import Tree
from seamline._util.powers import COMMANDS, FILE_TOOLS, LOCAL, Gate, Power, rank
from seamline._util.powers.matching import PowerIndex, overlaps

Direction = Literal["wider", "narrower", "unknown"]
# These denials match loosely, so any power of these kinds may be in their way. A hidden file cannot be changed either.
_STOPPED_BY_DENIAL = {"command": ["command"], "read": ["read", "write"], "write": ["write"]}


class Change(NamedTuple):
    """A power that only one of the profiles has, or has with that gate."""

    direction: Direction
    power: Power
    is_new: bool  # The power is the new profile's. Otherwise it is the old profile's, and is gone.
    other_gate: Gate | None  # The gate that the other profile has for the target, if any.
    origin: str
    text: str = ""  # For a change that a power alone does not explain.
    is_changed_code: bool = False  # The old profile had the target too, with another fingerprint.
    is_skipped: bool = False  # The code was not imported.


def unknown_change(target: str, text: str, origin: str) -> Change:
    """Return a change whose effect no power shows."""
    return Change("unknown", Power("code", target, "unknown", origin=origin), True, None, origin, text)


def compare(old: Tree, new: Tree) -> list[Change]:
    before, after = reach(old), reach(new)
    changes, skipped = [], {row.id for row in new.skipped}
    old_settings: set[object] = {(power.kind, power.row, power.setting) for power in before}
    old_code = {_identity(power) for power in before if power.fingerprint}
    for power, gate in _lacking(after, before):
        direction: Direction = "narrower" if power.is_final else "unknown" if power.gate == "unknown" else "wider"
        origin = _cause(power, gate, old_settings)
        is_changed = not (gate or power.is_final) and _identity(power) in old_code
        changes.append(Change(direction, power, True, gate, origin, "", is_changed, power.row in skipped))
    changed_code = {_identity(each.power) for each in changes if each.is_changed_code}
    never_imported = {row.id for row in old.skipped}
    for power, gate in _lacking(before, after):
        if power.row in skipped or _identity(power) in changed_code:  # The loss is only apparent.
            continue
        if power.row in never_imported and power.gate == "unknown" and power.kind == "code":
            text = f"{power.target} no longer runs. It was not imported, so it may have been a guard"
            changes.append(Change("unknown", power, False, gate, _remover(power, new), text))
        else:
            changes.append(Change("wider" if power.is_final else "narrower", power, False, gate, _remover(power, new)))
    changes += _unhidden_folders(old, new, before, after)
    changes += [*_left_to_variables(old, new, changes)]
    return [*changes, *_loosened_by_third_parties(old, new, changes), *_requirements(old, new, after)]


def _lacking(powers: list[Power], others: list[Power]) -> Iterator[tuple[Power, Gate | None]]:
    """Yield each power that `others` do not cover, with the gate that they have for it."""
    openings = [each for each in others if each.gate != "denied"]
    opened, denied = PowerIndex(openings), PowerIndex(each for each in others if each.is_final)
    by_kind = {kind: [each for each in openings if each.kind in kinds] for kind, kinds in _STOPPED_BY_DENIAL.items()}
    users = {kind: list({_user(each): each for each in found}.values()) for kind, found in by_kind.items()}
    tools = [each for each in openings if each.kind == "tool"]
    for power in powers:
        if power.is_final:
            is_kept = any(_has_scope(each, power) for each in denied.covering(power))
            if not is_kept and _matters(power, users.get(power.kind, openings), tools):
                yield power, None
        elif power.gate != "denied":
            gates = (each.gate for each in opened.covering(power) if _has_scope(each, power))
            gate = max(gates, key=rank, default=None)
            if gate is None or rank(gate) < rank(power.gate):
                yield power, gate


def _user(power: Power) -> tuple[str, str | None]:
    return power.by, power.world


def _has_scope(wide: Power, narrow: Power) -> bool:
    """Whatever may be done on this machine may also be done in a confined world."""
    is_local = narrow.confined and not wide.is_final and wide.where == ("" if narrow.through == "fs" else LOCAL)
    return _user(wide) == _user(narrow) and bool(is_local or wide.where == narrow.where)


def _matters(denial: Power, openings: list[Power], tools: list[Power]) -> bool:
    """Whether the profile that lacks a denial can do what the denial forbids."""
    if denial.kind == "tool" or (denial.confined is None and denial.through not in ("fs", "sessions")):
        # A row's own denial, such as a hook's, is described in words. It matters while its tools are there.
        return all(any(overlaps(tool, Power("tool", name)) for tool in tools) for name in denial.tools or ())
    if denial.confined is None and denial.through == "sessions":  # A rule holds in every world, and on command lines.
        relevant = (each for each in openings if each.by in (denial.by, COMMANDS))
    else:
        relevant = (each for each in openings if _user(each) == _user(denial))
    if denial.kind in _STOPPED_BY_DENIAL:
        return any(relevant)
    return any(each.kind == denial.kind and overlaps(each, denial) for each in relevant)


def _cause(power: Power, old_gate: Gate | None, old_settings: set[object]) -> str:
    """Return the line that is news: the line that set the gate if the old profile had the opening too."""
    is_item = any(isinstance(key, int) for key in setting_keys(power.setting))
    was_there = not is_item and (power.kind, power.row, power.setting) in old_settings
    is_gate_news = old_gate or (was_there and not power.gate_origin.startswith("shipped/"))
    return power.gate_origin if power.gate_origin and is_gate_news else power.origin


def _identity(power: Power) -> tuple[object, ...]:
    return power.kind, power.target, *scope(power)


def _remover(power: Power, new: Tree) -> str:
    """Return the line of the new profile that took a power away, or else the line that the power had."""
    row = new.profile.rows.get(power.row)
    if row and not row.enabled:
        return str(row.nearest_disabled.origins["disabled"])
    if row and row.has_swapped and not power.setting and str(row.origin) != power.origin:
        return str(row.origin)
    keys = [key for key in setting_keys(power.setting) if isinstance(key, str)]
    for edit in reversed(row.edits if row and keys else []):
        node: Node | None = edit if edit.value is not None else None
        for key in keys:  # A null also removes all that is below it.
            node = node if node and node.value is None else entries_of(node).get(key)
        if node and (node.value is None or not power.is_final):
            return str(node.origin)
    return f"was {power.gate_origin or power.origin}"


def _unhidden_folders(old: Tree, new: Tree, before: list[Power], after: list[Power]) -> Iterator[Change]:
    """A sandbox hides what may not be read, so it takes no new file there. Without the sandbox, a file tool can."""

    def hides(tree: Tree, world: str | None) -> bool:
        return bool(tree.service("sessions", may_be_empty=True)._enforces_paths(world))

    writers = [each for each in after if (each.kind, each.by) == ("write", FILE_TOOLS) and each.gate != "denied"]
    if any(hides(old, world) and not hides(new, world) for world in {each.world for each in writers}):
        for rule in (each for each in before if (each.kind, each.by, each.is_final) == ("read", FILE_TOOLS, True)):
            text = f"file tools can create files in {rule.target}, which the sandbox hid"
            yield Change("wider", rule._replace(kind="write"), False, None, rule.origin, text)


def _left_to_variables(old: Tree, new: Tree, known: list[Change]) -> Iterator[Change]:
    """A setting such as a key needs no second line if the variable that it reads is already listed."""
    listed = {(each.power.row, setting_keys(each.power.setting)) for each in known if each.direction == "wider"}
    for each in changed_dependences(old, new):
        if each.grants or (each.row, each.setting) not in listed:
            power = Power("variable", each.variables[0], "unknown", each.setting, row=each.row, origin=each.origin)
            names = join([f"${{{name}}}" for name in each.variables])
            yield Change("unknown", power, True, None, each.origin, f"{each.name} has changed, and depends on {names}")


def _loosened_by_third_parties(old: Tree, new: Tree, known: list[Change]) -> Iterator[Change]:
    """A plugin that declares its powers may still leave out a deny rule, or a setting that it marks with `Grants`."""
    reported = {each.power.row for each in known if each.direction != "narrower"}
    rows = [row for row in new.plugins if not new.loader.is_shipped(row.name or "") and row.id not in reported]
    before, after = (guards.restrictions(tree) if rows else {} for tree in (old, new))
    for row in rows:
        for name, limit in before.items():
            now = after.get(name)
            is_lost = now.is_looser_than(limit) if now else limit.grants is None
            if name.startswith(f"{row.id}.") and is_lost:
                power = Power("code", row.id, row=row.id, origin=str(row.origin))
                yield Change("wider", power, True, None, power.origin, f"{name} is {'looser' if now else 'gone'}")


def _requirements(old: Tree, new: Tree, new_powers: list[Power]) -> Iterator[Change]:
    """Only one version of a package is installed, so the powers of another version cannot be known."""
    before, after = (
        {str(node.value): str(node.origin) for node in tree.profile.sources.requires} for tree in (old, new)
    )
    for text in (each for each in after if each not in before):
        yield unknown_change(shown := new.secrets.masked(text), f"{shown} is newly required", after[text])
    names = {_package_name(text) for text in after}
    for text in (each for each in before if _package_name(each) not in names):
        if any(_package_name(each.target) == _package_name(text) for each in new_powers if each.kind == "code"):
            power = Power("code", old.secrets.masked(text), "unknown", origin=f"was {before[text]}")
            yield Change("unknown", power, False, None, power.origin, f"{power.target} is no longer pinned")


def _package_name(requirement: str) -> str:
    return packages.normalize(re.split(r"[^\w.-]", requirement.strip())[0])


def changes_to_other_faces(old: Tree, new: Tree) -> Iterator[Change]:
    """Yield the changes to rows that only another face has."""
    for id in dict.fromkeys([*new.profile.skipped_changes, *old.profile.skipped_changes]):
        before, after = (tree.profile.skipped_changes.get(id) for tree in (old, new))
        if plain(before) != plain(after):
            origin = str(after.origin) if after else f"was {before and before.origin}"
            text = f'"{id}" has changed, and no such row is here. Compare with a --profile that has it'
            yield unknown_change(id, text, origin)
