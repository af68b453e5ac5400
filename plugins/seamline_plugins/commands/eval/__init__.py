"""`seamline eval TASKS --out RESULTS.jsonl`: gives the same tasks to several profiles, and compares the results."""

import argparse
import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

from seamline import SeamlineError, cli
from seamline._util import Json
from seamline.serving import allow_many_files
from seamline.text import counted, one_line, to_json
from seamline_plugins.commands.batch.budget import Budget
from seamline_plugins.commands.batch.flags import check_out, parse_count, parse_dollars
from seamline_plugins.commands.batch.ledger import Ledger
from seamline_plugins.commands.batch.progress import Totals, report, show_progress
from seamline_plugins.commands.batch.scheduler import Scheduler, TaskQueue
from seamline_plugins.commands.batch.tasks import Task
from seamline_plugins.commands.eval.arms import Arm, HiddenChecks, make_arms
from seamline_plugins.commands.eval.harbor_tasks import read_harbor_tasks
from seamline_plugins.commands.eval.page import is_page, write_page
from seamline_plugins.commands.eval.preflight import prepare_images, try_arms
from seamline_plugins.commands.eval.scores import Score, as_text, score, table_rows
from seamline_plugins.commands.eval.task import EvalTask
from seamline_plugins.commands.eval.toml_file import raise_problems
from seamline_plugins.commands.eval.toml_tasks import read_toml_tasks
from seamline_plugins.commands.eval.trial import Trial, TrialAttempt, make_trials
from seamline_plugins.commands.eval.validation import validate

MAX_TRIALS = 1_000_000


def main(argv: list[str]) -> int:
    args = _parse_arguments(argv)
    out, budget = cli.take_stdout(), Budget(args.budget)
    tasks = _read_tasks(args.tasks)
    results = filter(None, [args.out, args.out and f"{args.out}.journal", args.html])
    hidden = HiddenChecks([*args.tasks, *results, *(str(path) for task in tasks for path in task.private_paths)])
    arms = make_arms(args, tasks, [hidden, budget] if args.budget else [hidden])
    if (count := len(arms) * len(tasks) * args.trials) > MAX_TRIALS:
        raise SeamlineError(
            "USAGE", f"this would be {count:,} trials, and the limit is {MAX_TRIALS:,}. Lower --trials."
        )
    problems = (f"{task.origin}: {problem}" for arm in arms for task in tasks if (problem := arm.find_problem(task)))
    raise_problems(list(dict.fromkeys(problems)))
    for notice in dict.fromkeys(notice for arm in arms for notice in arm.profile.notices):
        report(notice)
    allow_many_files()
    gc.set_threshold(10_000, 2, 2)  # The launcher collects rarely, and each trial leaves a whole tree of garbage.
    with out:
        if args.validate:
            return cli.run(partial(_validate, arms[0], tasks, args, out))
        with (ledger := Ledger(Path(args.out).resolve())).open():
            return cli.run(Evaluation(args, arms, tasks, ledger, budget, out).run)


async def _validate(arm: Arm, tasks: Sequence[EvalTask], args: argparse.Namespace, out: TextIO) -> int:
    await prepare_images([arm], tasks)
    return await validate(arm, tasks, args.concurrency, out, args.json)


class Evaluation:
    def __init__(
        self,
        args: argparse.Namespace,
        arms: Sequence[Arm],
        tasks: Sequence[EvalTask],
        ledger: Ledger,
        budget: Budget,
        out: TextIO,
    ) -> None:
        self.args, self.arms, self.tasks, self.ledger, self.budget, self.out = args, arms, tasks, ledger, budget, out
        self.trials: dict[str, Trial] = {}
        for session, cost in ledger.costs.items():
            budget.count(session, cost)

    async def run(self) -> int:
        await prepare_images(self.arms, self.tasks)
        self.trials = {trial.key: trial for trial in make_trials(self.arms, self.tasks, self.args.trials)}
        finished = self.ledger.finished
        to_do = [trial for key, trial in self.trials.items() if key not in finished or finished[key].has_failed]
        if others := len(finished.keys() - self.trials.keys()):
            report(f"{self.args.out} keeps {counted(others, 'result')} of other arms, tasks or settings, uncounted.")
        total = len(self.trials)
        totals = Totals(self.budget, total, total - len(to_do), 0, 0, self.ledger.has_unpriced_results)
        if to_do:
            await try_arms(list({trial.arm: None for trial in to_do}), to_do[0].spec)
        try:
            if to_do:
                await self._run_trials(list(to_do), totals)
        finally:
            if totals.completed or totals.failed:  # Also after Ctrl-C.
                first = self._show_scores(totals)
        if totals.failed or totals.unfinished:
            return 1
        if (share := first.done.total() / first.graded.total()) < self.args.at_least:
            report(
                f"{one_line(first.name)} has done {share:.3g} of its trials, and --at-least is {self.args.at_least:g}."
            )
            return 1
        return 0

    async def _run_trials(self, to_do: list[Task], totals: Totals) -> None:
        ledger, concurrency = self.ledger, self.args.concurrency
        if failed := [trial for trial in to_do if trial.key in ledger.finished]:
            await ledger.reopen(failed)
        attempt = partial(TrialAttempt, ledger, self.budget)
        scheduler = Scheduler(TaskQueue(to_do, concurrency, {}, {}), attempt, ledger, totals, keep_going=False)
        report(f"Running {len(to_do):,} of {counted(totals.total, 'trial')}, up to {concurrency:,} at once.")
        try:
            async with show_progress(totals):
                await scheduler.run()
        finally:
            for obstacle in scheduler.obstacles("Fix that, and run the same command again."):
                report(obstacle)
            if scheduler.refusals:
                report(
                    f'Tool calls were refused in {counted(scheduler.refusals, "trial")}. See "refused" in the results.'
                )

    def _results(self) -> Iterator[Json]:
        return (result for result in self.ledger.results() if result["id"] in self.trials)

    def _show_scores(self, totals: Totals) -> Score:
        """Print the table, write the page, and return the score of the first arm."""
        scores = score([arm.name for arm in self.arms], self._results())
        if self.args.json:
            self.out.write(to_json({"arms": [each.as_json() for each in scores]}).decode() + "\n")
        else:
            self.out.write(as_text(table_rows(scores)))
        self.out.flush()
        if left := totals.failed + totals.unfinished:
            report(
                f"Not counted: {counted(left, 'trial')} with an error or no result. The same command runs them again."
            )
        if self.args.html:
            write_page(self.args.html, scores, [task.name for task in self.tasks], self._results())
        return scores[0]


def _read_tasks(paths: Sequence[str]) -> list[EvalTask]:
    problems, tasks = list[str](), dict[str, EvalTask]()
    for path in map(Path, paths):
        for task in (read_harbor_tasks if path.is_dir() else read_toml_tasks)(path, problems):
            if (first := tasks.setdefault(task.name, task)) is not task:
                problems.append(f'{task.origin}: {first.origin} has the name "{one_line(task.name)}" too. Rename one.')
    raise_problems(problems)
    return list(tasks.values())


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = cli.Parser("seamline eval", "Give the same tasks to several profiles, and compare how many get done.")
    add = parser.add_argument
    add("tasks", metavar="TASKS", nargs="+", help="a TOML file of tasks, or a folder in Harbor's format")
    add("--out", metavar="RESULTS.jsonl", help="gets a line for each trial; a later run does only what is left")
    for flag, metavar, about in (
        ("--against", "PROFILE", "this profile"),
        ("--without", "ROW", "--profile without this row"),
    ):
        tagged = partial(_tagged, flag)
        add(flag, metavar=metavar, dest="arms", type=tagged, action="append", default=[], help=f"one more arm: {about}")
    add("--trials", metavar="N", type=parse_count, default=1, help="how often each arm tries each task (default: 1)")
    add("--concurrency", metavar="N", type=parse_count, default=4, help="trials at once (default: 4)")
    add("--budget", metavar="DOLLARS", type=parse_dollars, help="the most that all runs with this --out may cost")
    add("--at-least", metavar="FRACTION", type=_parse_fraction, default=0, help="exit 1 if the first arm does less")
    add("--html", metavar="FILE", help="write a page with a plot and the transcripts of failed trials")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--validate", action="store_true", help="with no model, test that checks fail at first and pass when solved")
    parser.add_profile_flags(default="base")
    parser.add_model_flags()
    args = parser.parse_intermixed_args(argv)
    if args.validate:
        if args.out or args.html or args.arms or args.at_least or args.budget or args.trials > 1:
            parser.error("--validate runs no trials. Give it only the tasks and the flags of a profile")
        return args
    if not args.out:
        parser.error("name a file for the results, such as --out results.jsonl")
    if args.base_url and not args.model:
        parser.error("--base-url needs --model, with the id that the server knows the model by")
    check_out(parser, args.out, args.tasks)
    if args.html:
        check_out(parser, args.html, args.tasks, "--html")
        is_results = os.path.realpath(args.html).removesuffix(".journal") == os.path.realpath(args.out)
        if is_results or (os.path.exists(args.html) and not is_page(args.html)):
            parser.error(f"--html would replace {args.html}, which is no page of an eval. Give another name")
    return args


def _tagged(flag: str, value: str) -> tuple[str, str]:
    return flag, value


def _parse_fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError("give a fraction from 0 to 1, such as 0.8")
