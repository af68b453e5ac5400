"""`seamline batch TASKS.jsonl --out RESULTS.jsonl`.

In reading order: `arguments` and `tasks` take the input, and `ledger`, on `records`, is what is kept between runs.
`plan` finds what is left, and whose `settings` have changed.
`run` takes tasks from `waiting`, makes an `attempt` at each, and watches for `outages`.
"""

import argparse
import math
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from seamline._harness.flags import compose
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline.cli import process
from seamline.cli.batch.attempt import LOST_SESSION, Means, Tally
from seamline.cli.batch.budget import Budget
from seamline.cli.batch.ledger import Ledger, Plan, plan_for, urgency
from seamline.cli.batch.progress import Score, say, showing
from seamline.cli.batch.scheduler import Run, Waiting, routes_of
from seamline.cli.batch.settings import Settings, settings_of
from seamline.cli.batch.tasks import BadLine, Task, read_tasks
from seamline.cli.options import Parser, flags_of
from seamline.serving import allow_many_files
from seamline.text import counted

_UNATTENDED = Path(__file__).with_name("unattended.yaml")


def main(argv: list[str]) -> int:
    args = parse(argv)
    process.take_stdout().close()
    budget = Budget(args.budget)
    tree = _composed(args, budget)
    tasks, bad_lines = read_tasks(args.tasks)
    if args.base_url:
        tasks = [_on_own_server(task, args.model) for task in tasks]
    ledger = Ledger(Path(args.out).resolve())
    with ledger.opened():
        for session, cost in ledger.costs.items():
            budget.count(session, cost)
        allow_many_files()
        return process.run(lambda: _carry_out(tasks, bad_lines, ledger, budget, tree, args))


def _planned(
    tasks: list[Task], bad_lines: list[BadLine], ledger: Ledger, settings: dict[str, Settings], args: argparse.Namespace
) -> Plan:
    plan = plan_for(tasks, ledger, args.retry_failed, None if args.keep_results else settings)
    if plan.outdated:
        cause = f"{args.out} has {counted(len(plan.outdated), 'result')} made with {plan.outdated[0]}."
        advice = "To run the tasks anew, give another --out. To keep those results and do the rest, add --keep-results."
        raise SeamlineError("USAGE", f"{cause} {advice}")
    plan.bad_lines += bad_lines
    for number, fault in sorted(plan.bad_lines):
        say(f"{args.tasks}:{number}: {fault}")
    if strays := len(ledger.finished.keys() - {task.key for task in tasks}):
        say(f"{args.out} has {counted(strays, 'result')} of no task in {args.tasks}. Nothing is deleted.")
    return plan


def _composed(args: argparse.Namespace, budget: Budget) -> Tree:
    flags = flags_of(args)
    if "user" in flags.read().rows:
        flags = flags._replace(patch=[_UNATTENDED, *args.patch])
    tree = compose(flags, [budget] if args.budget else [])
    tree.raise_problems()
    tree.service("agent")
    tree.service("sessions")
    return tree


def _on_own_server(task: Task, default: str | None) -> Task:
    """As with --model, all of the name is the id. Or "openai/gpt-oss" would send the task to a vendor."""
    if task.model:
        return replace(task, model=f"adhoc/{task.model.removeprefix('adhoc/')}")
    if not default:
        raise SeamlineError("USAGE", f"--base-url needs --model, since the task in line {task.line} names none.")
    return task


async def _carry_out(
    tasks: list[Task], bad_lines: list[BadLine], ledger: Ledger, budget: Budget, tree: Tree, args: argparse.Namespace
) -> int:
    settings = await settings_of(tasks, tree)
    plan = _planned(tasks, bad_lines, ledger, settings, args)
    total = len(plan.to_do) + plan.completed + plan.failed
    score = Score(budget, total, plan.completed, plan.failed, len(plan.bad_lines), ledger.has_unpriced_results)
    if not plan.to_do:
        return _conclude(score)
    say_once = cache(say)
    busy = "Waiting for sessions that are in use elsewhere, as by a worker that is still in an earlier run's turn."
    means = Means(tree.service("agent"), tree.service("sessions"), ledger, budget, settings, lambda: say_once(busy))
    async with tree.started():
        found, lost = await _count_interrupted(means)
        if lost and not found and not args.keep_going:
            advice = "Give the --patch of the earlier run, such as fleet. Or add --keep-going to fail those tasks."
            raise SeamlineError("USAGE", f"this store has none of the sessions of the unfinished tasks. {advice}")
        if plan.to_reopen:
            await ledger.reopen(plan.to_reopen)
        run = Run(args.tasks, await _lined_up(plan.to_do, means, args), means, score, args.keep_going)
        say(f"Running {len(plan.to_do):,} of {counted(total, 'task')}, up to {args.concurrency:,} at once.")
        try:
            async with showing(score):
                await run.to_the_end()
        finally:
            for obstacle in run.obstacles():
                say(obstacle)
            if run.with_refusals:
                say(f'Tool calls were refused in {counted(run.with_refusals, "task")}. See "refused" in the results.')
            status = _conclude(score)
    return status


async def _count_interrupted(means: Means) -> tuple[int, int]:
    """What a turn spent before it was interrupted is only in its log. Gives how many logs are there, and are not."""
    found = lost = 0
    for key, entry in means.ledger.entries.items():
        if entry.state != "started" or not entry.session or key in means.ledger.finished:
            continue
        try:
            tally = await Tally.of(means.sessions, entry.session)
        except SeamlineError as error:
            if error.code not in LOST_SESSION:
                raise
            if error.code == "NO_SESSION":
                lost += 1
            continue
        found += 1
        if tally.cost > entry.cost:
            means.budget.count(entry.session, tally.cost)
            await means.ledger.note(key, entry._replace(cost=tally.cost))
    return found, lost


async def _lined_up(tasks: list[Task], means: Means, args: argparse.Namespace) -> Waiting:
    caps = dict(args.route_concurrency)
    routes = await routes_of((task.model for task in tasks), caps, means.agent, means.sessions) if caps else {}
    return Waiting(sorted(tasks, key=lambda task: urgency(task, means.ledger)), args.concurrency, routes, caps)


def _conclude(score: Score) -> int:
    advice = " --retry-failed tries the failed again." if score.failed else ""
    say(score.summary() + advice)
    return 1 if score.failed or score.unfinished or score.bad_lines else 0


def parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("seamline batch", "Run a file of tasks. Run again, it does only what is unfinished.")
    add = parser.add_argument
    add(
        "tasks", metavar="TASKS.jsonl", help='a line is {"task": TEXT}, with any id, model, thinking, cwd, schema, meta'
    )
    add("--out", metavar="RESULTS.jsonl", required=True, help="gets a line for each task that finishes")
    add("--concurrency", metavar="N", type=_count, default=4, help="tasks at once (default: 4)")
    add(
        "--route-concurrency",
        metavar="ROUTE=N",
        type=_cap,
        action="append",
        default=[],
        help="tasks at once on that route; may be repeated",
    )
    add("--budget", metavar="DOLLARS", type=_dollars, help="what the batch may cost, with its earlier runs")
    add("--retry-failed", action="store_true", help="try the tasks that have failed again")
    add("--keep-results", action="store_true", help="go on though results were made with other settings")
    add("--keep-going", action="store_true", help="do not stop at a failure that seems to hit every task")
    parser.add_profile_flags(default="base")
    parser.add_model_flags()
    args = parser.parse_args(argv)
    if os.path.exists(args.out):
        if not os.path.isfile(args.out):
            parser.error(f"--out must be an ordinary file, which a later run can read, and {args.out} is not")
        if os.path.exists(args.tasks) and os.path.samefile(args.tasks, args.out):
            parser.error("--out is the file of tasks. Give the results a file of their own")
    elif not os.path.basename(args.out) or not os.path.isdir(os.path.dirname(os.path.realpath(args.out))):
        parser.error(f'--out must be a file in a folder that exists, and "{args.out}" is not')
    return args


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("give a whole number, of 1 or more")
    return int(text)


def _cap(text: str) -> tuple[str, int]:
    route, _, count = text.partition("=")
    if not (route and count) or "/" in route:
        raise argparse.ArgumentTypeError("write ROUTE=N, such as openai=8")
    return route, _count(count)


def _dollars(text: str) -> float:
    try:
        dollars = float(text)
    except ValueError:
        dollars = 0
    if not 0 < dollars < math.inf:
        raise argparse.ArgumentTypeError("give a number of US dollars above 0, such as 2.50")
    return dollars
