"""The table of powers, which `seamline reach` prints and the dump ends with."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from seamline._harness.reach.words import join, place_of, target_of
from seamline._util.powers import COMMANDS, FILE_TOOLS, PROGRAMS, Power, Region
from seamline._util.terminal import MAX_COLUMN_WIDTH, Colours, Line, Style, table


def as_json(power: Power) -> dict[str, Any]:
    return {
        "kind": power.kind,
        "target": target_of(power),
        "gate": power.gate,
        "origin": power.origin,
        "gate_origin": power.gate_origin or None,
        "by": power.by or None,
        "where": place_of(power) or None,
        "is_final": power.is_final,
        "has_private": power.has_private,
    }


def as_text(powers: Iterable[Power], colours: Colours, *, unfold: bool = False) -> Iterator[str]:
    return table(["KIND", "TARGET", "FOR", "GATE", "ORIGIN"], list(lines(powers, unfold=unfold)), colours)


def lines(powers: Iterable[Power], *, unfold: bool = False) -> Iterator[Line]:
    """Yield the table's lines. Unless `unfold`, similar powers of one shipped profile share a line."""
    users = defaultdict[tuple[str, ...], list[Power]](list)  # Powers that differ only in who has them.
    for power in powers:
        is_usual_key = power.kind == "variable" and power.through == "llm" and power.origin.startswith("shipped/")
        if unfold or not is_usual_key:
            users[power.kind, target_of(power), place_of(power), power.gate, _origin(power)].append(power)
    groups = defaultdict[tuple[str, ...], list[list[Power]]](list)
    for (kind, target, place, gate, origin), same in users.items():
        who = join([each.by for each in same if each.by in (COMMANDS, PROGRAMS, FILE_TOOLS)])
        if unfold or not all(part.startswith(("shipped/", "--approve")) for part in origin.split(", ")):
            groups[kind, gate, who, origin, place, target].append(same)
        else:
            is_route = same[0].through == "llm" and gate == "asks"
            groups[kind, gate, who, re.sub(r":\d+", "", origin), "" if is_route else place].append(same)
    for (kind, gate, who, files, place, *_), group in groups.items():
        first = [same[0] for same in group]
        origin = _origin(first[0]) if len(set(map(_origin, first))) == 1 else files
        place = place_of(first[0]) if len(group) == 1 else place
        who = who or join([each.by for same in group for each in same if kind not in ("code", "model")], 1)
        yield _style(gate, origin), [kind, _fit(list(map(_target, first)), place), who, gate, origin]


def _fit(targets: list[str], place: str) -> str:
    """Name as many targets as fit the column, and count the others."""
    cells = (", ".join(filter(None, [join(targets, limit), place])) for limit in range(len(targets), 0, -1))
    shortest = ""
    for shortest in cells:
        if len(shortest) <= MAX_COLUMN_WIDTH:
            break
    return shortest


def _target(power: Power) -> str:
    is_overridable = power.gate == "denied" and not power.is_final and power.target is Region.ANY
    return "any other" if is_overridable else target_of(power)


def _origin(power: Power) -> str:
    return ", ".join(dict.fromkeys(filter(None, [power.origin, power.gate_origin])))


def _style(gate: str, origin: str) -> Style | None:
    if gate == "unknown":
        return "warning"
    return None if all(part.startswith("shipped/") for part in origin.split(", ")) else "changed"
