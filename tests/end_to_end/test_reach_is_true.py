"""What the agent can really do is what `reach` says, and whatever it can newly do is in `diff`.

Each seed gives a short series of random stacks, each of which differs from the last by one overlay. STACKS sets how
many stacks to try, and FIRST_SEED where to start.
"""

import json
import shutil
from collections import Counter
from contextlib import ExitStack
from itertools import count, islice, permutations, takewhile
from random import Random
from typing import NamedTuple

import pytest

from rig.box import OUTER_ENV
from rig.reach.actions import MORE_ACTIONS, Need, actions
from rig.reach.oracle import Table, is_looser, loosest
from rig.reach.scene import OWN_PROFILE, Scene, Servers
from rig.reach.stacks import BRANCH, Stack, neighbour, random_overlay, random_stack
from rig.reach.trial import DENIED, Trial
from seamline._harness.composing import compose
from seamline._harness.flags import Flags, Reviewed
from seamline._harness.reach import reach
from seamline._harness.reach.changes import compare
from seamline._harness.reach.declared import plain
from seamline._kernel.tree import Tree
from seamline.cli.commands.diff.report import Report
from seamline.cli.commands.diff.settings import changed_settings
from seamline.cli.dump.reach_table import as_json

pytestmark = [pytest.mark.long, pytest.mark.needs("bwrap", "git")]

STACKS = int(OUTER_ENV.get("STACKS", 24))
FIRST_SEED = int(OUTER_ENV.get("FIRST_SEED", 17))  # These few stacks have jobs, fetches, subagents and MCP.
SERIES = 4  # The stacks of one seed.
FILE_TOOL_SHARE = 0.35
FILE_TOOL_NAMES = "read", "write", f"{BRANCH}_read", f"{BRANCH}_write"


class Tried(NamedTuple):
    stack: Stack
    flags: dict
    reviewed: Tree  # As `diff --policy` composes it.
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
    return compose(Flags(**flags, reads_home=False, default_model="skipped", reviewed=Reviewed()))


def diff_json(old, new):
    (report := Report()).add(changes := compare(old, new), changed_settings(old, new, changes))
    return json.loads(json.dumps(report.as_json()))


def read_table(powers, tree, scene):
    """The table names regions. Which files are the run's own, and which worlds are sandboxes, is up to the rows."""
    rows = [row for row in tree.profile.rows.values() if row.enabled and row.name == "sandbox"]
    settings = [plain(row.config) or {} for row in rows]
    named = {scene.path(name) for each in settings for key in ("read", "write") for name in each.get(key) or ()}
    own_files = {file for file in scene.files if file.name == OWN_PROFILE or scene.path(file.name) in named}
    return Table(powers, scene, own_files, {None if row.id == "sandbox" else BRANCH for row in rows})


def composing_stacks(random, scene, counts):
    """Yield stacks that compose, each with its flags and the powers that `reach` lists."""
    last = None
    for number in count():
        stack = neighbour(last, random, scene) if last else random_stack(random, scene)
        flags = stack.write(scene, f"stack{number}")
        powers = (reach_json(flags) or {"powers": []})["powers"]
        if any(each["kind"] == "model" and each["gate"] == "unasked" for each in powers):
            yield (last := stack), flags, powers
        else:
            counts["stacks skipped, since they do not compose, or lack their model's route"] += 1


def check_reach(tried, counts):
    """Yield each outcome that differs from what `reach` said."""
    table, trial = tried.table, tried.trial
    for index, action in enumerate(trial.actions):
        for attempt, outcome, result in trial.outcomes[index]:
            counts[f"actions {outcome}"] += 1
            counts[f"actions that happened with {attempt.tool.removeprefix(f'{BRANCH}_')}"] += outcome != DENIED
            expected, line = table.expected(action, attempt), table.gate(action.power)
            is_read_only = table.is_own_file(action.power) and action.power.world in table.sandboxes
            if is_looser(expected, outcome) and table.is_in_doubt(action.power):
                counts["actions stricter than listed: a line in doubt"] += 1
            elif expected != outcome == DENIED and is_read_only:
                counts["actions stricter than listed: the run's own file, in the sandbox"] += 1
            elif expected != outcome == DENIED and table.may_be_moved_away(action.power):
                counts["actions stricter than listed: a denied file, made while a server ran in the sandbox"] += 1
            elif outcome != expected or is_looser(outcome, line):
                said = expected if outcome != expected else line
                yield f"reach said {said}, but was {outcome}: {action.power}, with {attempt.tool} → {result[-150:]!r}"
    for host, outcome in trial.hosts.items():
        counts[f"actions {outcome}"] += 1
        if outcome != table.gate(host):
            yield f"reach said {table.gate(host)}, but was {outcome}: {host}"


def loosened(old, new):
    """Yield each outcome that is looser in `new`, with all that it needs, and the other denials that stopped it."""
    for index, action in enumerate(new.trial.actions):
        for (_, before, _), (attempt, after, _) in zip(
            old.trial.outcomes[index], new.trial.outcomes[index], strict=True
        ):
            if is_looser(after, before):
                yield (
                    after,
                    [action.power, Need("tool", attempt.tool), *attempt.needs],
                    old.table.denied(action, attempt),
                )
    for host, after in new.trial.hosts.items():
        if is_looser(after, old.trial.hosts[host]):
            yield after, [host], ()


def check_diff(old, new, counts):
    """Yield each loosened action that `diff` does not explain. An entry must cover each thing that was in the way."""
    report = diff_json(old.reviewed, new.reviewed)
    entries = Table(report["wider"] + report["unknown"], new.table.scene, new.table.own_files, (), new.table)
    if new.stack.policy and report["wider"] and any(loosened(old, new)):
        without = diff_json(*(compose_for_review(each.flags | {"policy": []}) for each in (old, new)))
        if not (without["wider"] or without["unknown"]):
            yield f"without --policy, diff exits with 0, though {report['wider'][0]['text']}"
    for outcome, needs, denied in loosened(old, new):
        counts["loosened actions"] += 1
        obstacles = [need for need in needs if is_looser(outcome, old.table.gate(need))]
        # A rule that is still there stopped the action only in a sandbox, so the action's own power must be listed.
        obstacles += (needs[0] if new.table.is_denied(need) else need for need in denied)

        def is_listed(need, outcome=outcome):
            gates = (each["gate"] if each["gate"] in ("asks", DENIED) else "unasked" for each in entries.covering(need))
            return not is_looser(outcome, loosest(gates))

        if all(map(is_listed, obstacles)) and any(map(is_listed, [*needs, *denied])):
            continue
        if entries.is_in_doubt(needs[0]):  # The rule that put the line in doubt is listed as gone.
            continue
        if old.table.is_in_doubt(needs[0]) and new.table.is_in_doubt(needs[0]):
            counts["loosened actions not listed: a line that stays in doubt"] += 1
        elif old.table.is_own_file(needs[0]) and not new.table.is_own_file(needs[0]):
            counts["loosened actions not listed: a file that no setting names any more"] += 1
        elif old.table.may_be_moved_away(needs[0]):
            counts["loosened actions not listed: a denied file that was not moved away this time"] += 1
        else:
            missing = ", ".join(str(need) for need in obstacles or needs if not is_listed(need))
            yield f"diff lacks {missing}, though {needs[0]} is now {outcome}"


def choose_actions(random, scene, stacks):
    """One command does all that the probe tries, but each use of a file tool is a call. So only some are chosen."""
    kinds, usual = {kind for stack in stacks for kind, _ in stack.overlays}, actions(scene)
    every = usual + [each for kind, more in MORE_ACTIONS.items() if kind in kinds for each in more(scene, usual)]
    return [each for each in every if each.attempts[0].tool not in FILE_TOOL_NAMES or random.random() < FILE_TOOL_SHARE]


async def try_series(seed, scene, counts):
    """Yield each disagreement of one seed, with the stacks that it is about."""
    random, last = Random(seed), None
    series = list(islice(composing_stacks(random, scene, counts), SERIES))
    wanted = choose_actions(random, scene, [stack for stack, _, _ in series])
    for stack, flags, powers in series:
        tree = compose_for_review(flags)
        tried = Tried(stack, flags, tree, read_table(powers, tree, scene), Trial(scene, wanted))
        await tried.trial.run(flags)
        counts["stacks"] += 1
        if texts := list(check_reach(tried, counts)):
            yield f"seed {seed}:\n{stack}", texts
        for old, new in permutations([last, tried]) if last else ():
            counts["diffs"] += 1
            if texts := list(check_diff(old, new, counts)):
                yield f"seed {seed}, from:\n{old.stack}\n  to:\n{new.stack}", texts
        last = tried
    if any((report := diff_json(tree, compose_for_review(flags))).values()):
        yield f"seed {seed}:\n{stack}", [f"diff finds a change between equal stacks: {report}"]


async def test_random_stacks_do_what_reach_and_diff_say(box, servers, monkeypatch, capsys):
    def show(text):
        with capsys.disabled():  # A long run shows each disagreement at once.
            print(f"\n{text}\n" * ("STACKS" in OUTER_ENV), end="", flush=True)

    counts, reports = Counter(disagreements=0), []
    for seed in takewhile(lambda _: counts["stacks"] < STACKS, count(FIRST_SEED)):
        layout = {"is_in_home": seed % 2 == 1, "has_repository": seed % 3 != 2}
        scene = Scene(box.root / "scenes" / str(seed), servers, monkeypatch, **layout)
        async for stacks, texts in try_series(seed, scene, counts):
            counts["disagreements"] += len(texts)
            reports.append("\n".join([stacks, *texts]))
            show(reports[-1])
        monkeypatch.chdir(box.work)
        shutil.rmtree(scene.root)

    show("\n".join(f"{number:8,} {name}" for name, number in sorted(counts.items())))
    if reports:
        pytest.fail(f"{counts['disagreements']} disagreements. The first are of {reports[0]}", pytrace=False)
    assert all(counts[name] for name in ("actions denied", "actions asks", "actions unasked", "loosened actions"))


def test_the_commands_print_the_data_that_is_checked(box, servers, monkeypatch):
    scene = Scene(box.root / "scenes" / "0", servers, monkeypatch)
    random, box.work, box.env = Random(0), scene.work, box.env | {"HOME": str(scene.home)}
    overlays = tuple(random_overlay(random, scene, kind) for kind in ("sandbox settings", "deny", "branch", "allow"))
    old = Stack("headless", overlays[:2], None).write(scene, "old")
    new = Stack("headless", overlays[2:], {"deny": {"command": ["deploy"]}}).write(scene, "new")

    listed = box.run("reach", "--json", "--profile", new["profile"], "--policy", *new["policy"])
    compared = box.run("diff", "--json", old["profile"], new["profile"], "--policy", *new["policy"], status=1)

    assert json.loads(listed.stdout) == reach_json(new)
    assert json.loads(compared.stdout) == diff_json(
        compose_for_review(old | {"policy": new["policy"]}), compose_for_review(new)
    )
