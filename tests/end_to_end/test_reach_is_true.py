"""What the agent can really do is what `reach` says, and whatever it can newly do is in `diff`.

Each seed gives a short series of random stacks, each of which differs from the last by one overlay. STACKS sets how
many stacks to try, and FIRST_SEED where to start.
"""

import json
import shutil
from collections import Counter
from contextlib import ExitStack
from itertools import count, permutations
from random import Random
from typing import NamedTuple

import pytest

from rig.box import OUTER_ENV
from rig.reach.actions import Need, actions
from rig.reach.oracle import Table, is_looser, loosest
from rig.reach.scene import Scene, Servers
from rig.reach.stacks import BRANCH, Stack, neighbour, random_stack
from rig.reach.trial import DENIED, Trial
from seamline._harness.flags import Flags, compose
from seamline._harness.reach import reach
from seamline._harness.reach.changes import compare
from seamline._kernel.tree import Tree
from seamline.cli.commands.diff.report import Report
from seamline.cli.dump.reach_table import as_json

pytestmark = [pytest.mark.long, pytest.mark.needs("bwrap", "git")]

STACKS = int(OUTER_ENV.get("STACKS", 24))
FIRST_SEED = int(OUTER_ENV.get("FIRST_SEED", 0))
SERIES = 4  # The stacks of one seed.


class Tried(NamedTuple):
    stack: Stack
    reviewed: Tree  # As `diff` composes it.
    table: Table
    trial: Trial


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield Servers(stack)


def reach_json(flags):
    """Return what `seamline reach --json` prints, or None if the profile does not compose."""
    tree = compose(Flags(**flags))
    return None if tree.profile.problems else json.loads(json.dumps({"powers": list(map(as_json, reach(tree)))}))


def compose_for_review(flags):
    return compose(Flags(flags["profile"], reads_home=False, default_model="skipped", may_import=lambda plugin: True))


def diff_json(old, new):
    return json.loads(json.dumps(Report(compare(old, new), old, new).as_json()))


def composing_stacks(random, scene, counts):
    """Yield stacks that compose, each with its flags and the powers that `reach` lists."""
    last = None
    for number in count():
        stack = neighbour(last, random, scene) if last else random_stack(random, scene)
        flags = stack.write(scene, f"stack{number}")
        if (data := reach_json(flags)) and any(each["gate"] == "unasked" and each["kind"] == "model" for each in data["powers"]):
            yield (last := stack), flags, data["powers"]
        else:
            counts["stacks skipped, since they do not compose"] += 1


def check_reach(tried, counts):
    """Yield each outcome that differs from what `reach` said."""
    table, trial = tried.table, tried.trial
    for index, action in enumerate(trial.actions):
        for attempt, outcome, result in trial.outcomes[index]:
            counts[f"actions {outcome}"] += 1
            expected, line = table.expected(action, attempt), table.gate(action.power)
            if outcome != expected or is_looser(outcome, line):
                said = expected if outcome != expected else line
                yield f"reach said {said}, but was {outcome}: {action.power}, with {attempt.tool} → {result[-150:]!r}"
    for host, outcome in trial.hosts.items():
        counts[f"actions {outcome}"] += 1
        if outcome != table.gate(host):
            yield f"reach said {table.gate(host)}, but was {outcome}: {host}"


def loosened(old, new):
    """Yield each outcome that is looser in `new`, with all that it needs, and all that a denial could have stopped."""
    for index, action in enumerate(new.trial.actions):
        for (_, before, _), (attempt, after, _) in zip(old.trial.outcomes[index], new.trial.outcomes[index], strict=True):
            if is_looser(after, before):
                yield after, [action.power, Need("tool", attempt.tool), *attempt.needs], attempt.unless_denied
    for host, after in new.trial.hosts.items():
        if is_looser(after, old.trial.hosts[host]):
            yield after, [host], ()


def check_diff(old, new, counts):
    """Yield each loosened action that `diff` does not explain. An entry must cover each thing that was in the way."""
    report = diff_json(old.reviewed, new.reviewed)
    entries = Table(report["wider"] + report["unknown"], new.table.scene)
    for outcome, needs, deniable in loosened(old, new):
        counts["loosened actions"] += 1
        obstacles = [need for need in needs if is_looser(outcome, old.table.gate(need))]
        obstacles += filter(old.table.is_denied, deniable)

        def is_listed(need, outcome=outcome):
            gates = (each["gate"] if each["gate"] in ("asks", DENIED) else "unasked" for each in entries.covering(need))
            return not is_looser(outcome, loosest(gates))

        if not (all(map(is_listed, obstacles)) and any(map(is_listed, [*needs, *deniable]))):
            missing = ", ".join(str(need) for need in obstacles or needs if not is_listed(need))
            yield f"diff lacks {missing}, though {needs[0]} is now {outcome}"


async def try_series(seed, scene, length, counts):
    """Return the disagreements of one seed."""
    series = [each for _, each in zip(range(length), composing_stacks(Random(seed), scene, counts), strict=False)]
    has_branch = any(kind == "branch" for stack, _, _ in series for kind, _ in stack.overlays)
    wanted = actions(scene) + (actions(scene, BRANCH) if has_branch else [])
    found, last = [], None
    for stack, flags, powers in series:
        tried = Tried(stack, compose_for_review(flags), Table(powers, scene), Trial(scene, wanted))
        await tried.trial.run(flags)
        counts["stacks"] += 1
        found += [(text, f"seed {seed}:\n{stack}") for text in check_reach(tried, counts)]
        if any(same := diff_json(tried.reviewed, compose_for_review(flags)).values()):
            found.append((f"diff finds {same} between equal stacks", f"seed {seed}:\n{stack}"))
        for old, new in permutations([last, tried]) if last else ():
            counts["diffs"] += 1
            where = f"seed {seed}, from:\n{old.stack}\n  to:\n{new.stack}"
            found += [(text, where) for text in check_diff(old, new, counts)]
        last = tried
    return found


async def test_random_stacks_do_what_reach_and_diff_say(box, servers, monkeypatch, capsys):
    counts, found = Counter(), []
    for seed in range(FIRST_SEED, FIRST_SEED + STACKS // SERIES):
        layout = {"is_in_home": seed % 2 == 1, "has_repository": seed % 3 != 2}
        scene = Scene(box.root / "scenes" / str(seed), servers, monkeypatch, **layout)
        found += await try_series(seed, scene, SERIES, counts)
        monkeypatch.chdir(box.work)
        shutil.rmtree(scene.root)

    if "STACKS" in OUTER_ENV:
        with capsys.disabled():
            print("", *(f"{number:8,} {name}" for name, number in sorted(counts.items())), sep="\n")
            print(f"{len(found):8,} disagreements")
    by_stack = {where: [text for text, each in found if each == where] for _, where in found}
    if found:
        pytest.fail("\n\n".join("\n".join([where, *texts]) for where, texts in by_stack.items()), pytrace=False)
    assert all(counts[name] for name in ("actions denied", "actions asks", "actions unasked", "loosened actions"))
