"""Puts changed powers into a few sentences. Changes that one line of a profile causes share a sentence."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from seamline._harness.reach.changes import Change
from seamline._harness.reach.words import join, sentence
from seamline._util.powers import COMMANDS, FILE_TOOLS, PROGRAMS, rank

MAX_SHIPPED_NAMES = 3  # In one list. A user's own targets are never left out.
_GATES = {"unasked": ", unasked", "asks": ", if approved", "unknown": ", perhaps unasked"}
_ACTS = {"read": "reading ", "write": "writing ", "network": "reaching ", "variable": "seeing "}


class Entry(NamedTuple):
    text: str
    origin: str


def sentences(changes: list[Change]) -> Iterator[Entry]:
    """Yield the sentences for changes of one direction. Those that the user's own lines cause come first."""
    return iter(sorted(_sentences(changes), key=lambda entry: _is_shipped(entry.origin)))


def _sentences(changes: list[Change]) -> Iterator[Entry]:
    # A shipped agent that comes or goes is one line. What each such agent does is in the JSON.
    gone_or_new = (each.power.target for each in changes if each.power.kind == "tool" and not each.other_gate)
    agents = {name for name in gone_or_new if name.startswith("subagent__")}
    explained = [each for each in changes if not each.text and not _is_usual_for(agents, each)]
    yield from _abilities([each for each in explained if not each.power.is_final and each.power.kind != "code"])
    yield from _denials([each for each in explained if each.power.is_final])
    yield from _code([each for each in explained if not each.power.is_final and each.power.kind == "code"])
    yield from (Entry(each.text, each.origin) for each in changes if each.text)


def _is_usual_for(agents: set[str], change: Change) -> bool:
    power = change.power
    is_of_their_world = agents and power.by == PROGRAMS and power.gate == "asks"
    return _is_shipped(change.origin) and bool(is_of_their_world or agents.intersection(power.tools or ()))


def _abilities(changes: list[Change]) -> Iterator[Entry]:
    routes = {each.power.target for each in changes if each.power.kind == "model"}
    loosest = defaultdict[object, int](int)  # If commands read a file unasked, it is no news that a tool may ask to.
    for change in changes:
        key = sentence(change.power)[1:], change.origin
        loosest[key] = max(loosest[key], rank(change.power.gate))
    subjects = defaultdict[tuple[str, ...], list[str]](list)
    for change in changes:
        words, power = sentence(change.power), change.power
        is_usual_key = power.through == "llm" and power.by in routes and power.origin.startswith("shipped/")
        if rank(power.gate) == loosest[words[1:], change.origin] and not is_usual_key:
            subjects[(*_modal_and_ending(change), change.origin, *words[1:])].append(words.subject)
    objects = defaultdict[tuple[str, ...], dict[str, list[str]]](lambda: defaultdict(list))
    for (modal, ending, origin, verb, name, place), names in subjects.items():
        objects[join(names, _limit(origin)), modal, place, ending, origin][verb].append(name)
    for (subject, modal, place, ending, origin), by_verb in objects.items():
        verbs = defaultdict[str, list[str]](list)
        for verb, names in by_verb.items():
            verbs[join(names, _limit(origin))].append(verb)
        *first, last = (f"{join(each)} {names}" for names, each in verbs.items())
        acts = f"{', '.join(first)}, and {last}" if first else last
        yield Entry(f"{subject} {modal} {acts} {place}".rstrip() + ending, origin)


def _modal_and_ending(change: Change) -> tuple[str, str]:
    gate = change.power.gate if change.is_new else change.other_gate
    if gate is None:
        return "can no longer", ""
    ending = ", if the user chooses it" if gate == "asks" and change.power.through == "llm" else _GATES[gate]
    if change.is_changed_code:
        ending += ", and its address or its settings have changed"
    return "can", ending if change.is_new else ending.replace(", if", " only if")


def _denials(changes: list[Change]) -> Iterator[Entry]:
    users = defaultdict[tuple[str, ...], list[str]](list)
    for change in changes:
        words, power = sentence(change.power), change.power
        act = "the tool " if (power.kind, power.through) == ("tool", "sessions") else _ACTS.get(power.kind, "")
        key = act, "now" if change.is_new else "no longer", words.place, change.origin, words.object
        users[key] += [power.by] if power.kind != "command" and power.by in (COMMANDS, PROGRAMS, FILE_TOOLS) else []
    targets = defaultdict[tuple[str, ...], list[str]](list)
    for (*same, name), bound in users.items():
        targets[(*same, f" to {join(bound)}" if bound else "")].append(name)
    for (act, when, place, origin, to), names in targets.items():
        is_plural = len(names) > 1 and not act.endswith("ing ")
        subject = f"{'the tools ' if is_plural and act else act}{join(names, _limit(origin))}"
        yield Entry(f"{subject} {'are' if is_plural else 'is'} {when} denied{to} {place}".rstrip(), origin)


def _code(changes: list[Change]) -> Iterator[Entry]:
    groups = defaultdict[tuple[tuple[str, str], str], list[str]](list)
    for change in changes:
        groups[_code_endings(change), change.origin].append(sentence(change.power).object)
    for (endings, origin), names in groups.items():
        yield Entry(f"{join(names, _limit(origin))} {endings[len(set(names)) > 1]}", origin)


def _code_endings(change: Change) -> tuple[str, str]:
    """Return what to say about one piece of code, and about several."""
    place = f" {sentence(change.power).place}".rstrip()
    if not change.is_new and not change.other_gate:
        return "no longer runs", "no longer run"
    if not change.is_new:
        return f"runs{place} only if approved", f"run{place} only if approved"
    if change.power.gate == "unknown":
        news = ("has changed", "have changed") if change.is_changed_code else ("is new code", "are new code")
        if change.is_skipped:
            return f"{news[0]}, and was not imported", f"{news[1]}, and were not imported"
        return f"{news[0]}, and declares nothing", f"{news[1]}, and declare nothing"
    verbs = ("has changed, and runs", "have changed, and run") if change.is_changed_code else ("runs", "run")
    return verbs[0] + place + _GATES[change.power.gate], verbs[1] + place + _GATES[change.power.gate]


def _limit(origin: str) -> int | None:
    return MAX_SHIPPED_NAMES if _is_shipped(origin) else None


def _is_shipped(origin: str) -> bool:
    return origin.removeprefix("was ").startswith("shipped/")
