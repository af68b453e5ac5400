"""The result of `seamline diff`, as text, Markdown and JSON."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from seamline._harness.reach.changes import Change
from seamline._util.powers import Power
from seamline._util.terminal import Colours, Style
from seamline.cli.commands.diff.sentences import Entry, sentences
from seamline.cli.dump import reach_table
from seamline.text import inert

ORIGIN_COLUMN = 72
_SIGNS: dict[str, tuple[str, Style]] = {
    "wider": ("+", "changed"),
    "unknown": ("?", "warning"),
    "narrower": ("-", "value"),
    "settings": ("~", "quiet"),
}


class Report:
    def __init__(self, clean: Callable[[str], str] = str) -> None:
        """`clean` is applied to all text that is shown."""
        self._clean = clean
        self._changes: dict[object, Change] = {}
        self._settings: dict[Entry, None] = {}

    @property
    def is_wider(self) -> bool:
        return any(each.direction != "narrower" for each in self._changes.values())

    def add(self, changes: Iterable[Change], settings: Iterable[Entry]) -> None:
        """Add one comparison. A change that an earlier comparison has found is left out."""
        by_key = {(each.direction, each.is_new, each.text, _identity(each.power)): each for each in changes}
        self._changes |= {key: each for key, each in by_key.items() if key not in self._changes}
        self._settings |= dict.fromkeys(settings)

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        result: dict[str, list[dict[str, Any]]] = {"wider": [], "narrower": [], "unknown": []}
        for change in self._changes.values():
            [entry] = sentences([change])
            gates = (change.other_gate, change.power.gate) if change.is_new else (change.power.gate, change.other_gate)
            power = reach_table.as_json(change.power) | {"gate": gates[1], "old_gate": gates[0]}
            result[change.direction].append(power | entry._asdict())
        result["settings"] = [entry._asdict() for entry in self._settings]
        return {
            key: [
                {name: self._clean(value) if isinstance(value, str) else value for name, value in each.items()}
                for each in items
            ]
            for key, items in result.items()
        }

    def as_text(self, colours: Colours) -> Iterator[str]:
        lines = list(self._lines())
        yield from (colours(line, _SIGNS[direction][1]) for direction, line in lines)
        if not lines:
            yield "Nothing has changed."

    def as_markdown(self) -> Iterator[str]:
        """Put the lines in a code block, in which text from a profile cannot become a link, a mention or HTML."""
        lines = [line for _, line in self._lines()]
        if any(each.direction == "wider" for each in self._changes.values()):
            yield "**This change lets the agent do more.**"
        else:
            yield f"**This change {'may' if self.is_wider else 'does not'} let the agent do more.**"
        if lines:
            fence = "`" * max(3, *(len(run) + 1 for line in lines for run in re.findall("`*", line)))
            yield from (
                "",
                f"{fence}diff",
                *lines,
                fence,
                "",
                "`+` wider, `?` unknown, `-` narrower, `~` other settings",
            )

    def _lines(self) -> Iterator[tuple[str, str]]:
        entries = [
            (direction, Entry(*(inert(self._clean(text)).replace("\n", "\\n") for text in entry)))
            for direction in _SIGNS
            for entry in (
                self._settings
                if direction == "settings"
                else sentences([each for each in self._changes.values() if each.direction == direction])
            )
        ]
        width = max((len(entry.text) for _, entry in entries if len(entry.text) <= ORIGIN_COLUMN), default=0)
        for direction, entry in entries:
            yield direction, f"{_SIGNS[direction][0]} {entry.text.ljust(width)}  {entry.origin}"


def _identity(power: Power) -> tuple[object, ...]:
    return (
        power.kind,
        power.target,
        power.gate,
        power.by,
        power.where,
        power.world,
        power.has_private,
        power.fingerprint,
    )
