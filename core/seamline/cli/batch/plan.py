"""Holds the tasks against the ledger, to find what is left to do."""

import os
from dataclasses import dataclass, field

from seamline.cli.batch.ledger import Entry, Ledger
from seamline.cli.batch.settings import Settings, difference
from seamline.cli.batch.tasks import BadLine, Task
from seamline.text import one_line


@dataclass
class Plan:
    to_do: list[Task] = field(default_factory=list)
    to_reopen: list[Task] = field(default_factory=list)  # Those of `to_do` that have a failed result.
    bad_lines: list[BadLine] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)  # How each completed result was made with other settings.
    completed: int = 0
    failed: int = 0


def plan_for(tasks: list[Task], ledger: Ledger, retry_failed: bool, settings: dict[str, Settings] | None) -> Plan:
    """Results are held against `settings`, if those are given. A failure under other settings is tried again."""
    plan = Plan()
    for task in tasks:
        finished = ledger.finished.get(task.key)
        other = finished and settings and difference(finished.settings, settings[task.key], finished.was_refused)
        if not finished or (finished.has_failed and (retry_failed or other)):
            if not os.path.isdir(task.folder):
                plan.bad_lines.append(BadLine(task.line, f"its cwd, {one_line(task.folder)}, is not a folder."))
                continue
            plan.to_do.append(task)
            if finished:
                plan.to_reopen.append(task)
        elif finished.fingerprint != task.fingerprint:
            fix = "add --retry-failed" if finished.has_failed else f"delete line {finished.line} of the results"
            fault = (
                f'"{one_line(task.key)}" has changed since it got its result. To run it, {fix}, or give it a new id.'
            )
            plan.bad_lines.append(BadLine(task.line, fault))
        elif other:
            plan.outdated.append(other)
        elif finished.has_failed:
            plan.failed += 1
        else:
            plan.completed += 1
    return plan


def earlier_try(task: Task, ledger: Ledger) -> Entry | None:
    """None too if the task has changed since, or if the user has deleted its result."""
    entry = ledger.entries.get(task.key)
    return entry if entry and entry.state != "finished" and entry.fingerprint == task.fingerprint else None


def urgency(task: Task, ledger: Ledger) -> int:
    """The interrupted go first, as a worker may still be at them. The failed go last, or they could stop the rest."""
    if earlier := earlier_try(task, ledger):
        return 0 if earlier.state == "started" else 2
    return 1
