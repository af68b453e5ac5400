"""What a batch keeps: the results, and beside them a journal of the sessions that it has started."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from seamline._util.errors import SeamlineError
from seamline.cli.batch.records import ExpectedType, Record, Records, storing
from seamline.cli.batch.settings import Settings, difference
from seamline.cli.batch.tasks import BadLine, Task
from seamline.text import one_line

# "stalled" is after a failure that has no result: it is to be tried again, and not to be read from the log.
State = Literal["started", "stalled", "finished"]

_TASK: ExpectedType = {"id": str | int, "fingerprint": str, "session": str | None}
_RESULT = _TASK | {"outcome": str, "usage": dict}
_ENTRY = _TASK | {"state": str, "turns": int, "cost": float | int}


class Entry(NamedTuple):
    """A line of the journal. The last one for a task holds."""

    state: State
    fingerprint: str
    session: str | None
    turns: int = 0  # How many the session had when it was started. How those ended is no news.
    cost: float = 0.0  # Of the session so far, as far as it is known.
    settings: Settings | None = None  # Under which its turn was started. Older journals have none.


class Finished(NamedTuple):
    """What is remembered of a result."""

    line: int  # In the results.
    fingerprint: str
    has_failed: bool
    was_refused: bool
    settings: Settings


class Ledger:
    def __init__(self, path: Path) -> None:
        self.finished: dict[str, Finished] = {}
        self.entries: dict[str, Entry] = {}
        self.costs: dict[str, float] = {}  # By session, with those that no task has any more.
        self.has_unpriced_results = False
        self._settings: dict[str, Settings] = {}
        self._results = Records(path, _RESULT)
        self._journal = Records(path.with_name(f"{path.name}.journal"), _ENTRY)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Locks and reads both files. Neither is changed unless both are a batch's."""
        if not self._journal.path.exists():
            self._read_results()  # So that no journal is left beside a file that is refused.
            if self._results.torn and not self.finished:
                raise self._results.foreign(1)
        with self._locked():
            self._read_journal()
            if not self._results.path.exists():  # Deleting the results is how a user starts afresh.
                self.entries, self.costs = {}, {}
                self._journal.clear()
            self._read_results()
            self._journal.make_ready()
            self._results.make_ready()
            yield

    async def note(self, key: str, entry: Entry) -> None:
        self._journal.append({"id": key} | entry._asdict())
        await self._journal.sync()

    def add_result(self, result: Record) -> None:
        self._results.append(result)

    async def note_finished(self, task: Task, session: str | None, cost: float, settings: Settings) -> None:
        """After `add_result`. If that result is missing later, it is then known to have been deleted."""
        await self._results.sync()
        await self.note(task.key, Entry("finished", task.fingerprint, session, 0, cost, settings))

    async def reopen(self, tasks: Sequence[Task]) -> None:
        """Make these unfinished. Their results move to the journal."""
        lines = {self.finished.pop(task.key).line for task in tasks}
        moved = []
        for number, result in self._results.read():
            if number in lines:
                key = str(result["id"])
                cost, settings = _cost(result) or 0, self._settings_of(result)
                self.entries[key] = Entry("stalled", result["fingerprint"], result["session"], 0, cost, settings)
                moved.append({"id": key} | self.entries[key]._asdict() | {"result": result})
        self._journal.append(*moved)
        await self._journal.sync()
        self._results.remove(lines)

    def _read_journal(self) -> None:
        for _, record in self._journal.read():
            record["settings"] = self._shared(record.get("settings"))
            entry = self.entries[record["id"]] = Entry(*(record[name] for name in Entry._fields))
            self._count(entry.session, entry.cost)

    def _read_results(self) -> None:
        self.finished, self.has_unpriced_results = {}, False
        for number, result in self._results.read():
            has_failed, was_refused = result["outcome"] != "completed", bool(result.get("refused"))
            settings = self._settings_of(result)
            self.finished[str(result["id"])] = Finished(
                number, result["fingerprint"], has_failed, was_refused, settings
            )
            self._count(result["session"], _cost(result) or 0)
            self.has_unpriced_results |= _cost(result) is None

    def _shared(self, settings: object) -> Settings | None:
        """Most tasks have the same, so one copy is kept."""
        if not (isinstance(settings, dict) and all(isinstance(value, str | None) for value in settings.values())):
            return None
        return self._settings.setdefault(str(settings), settings)

    def _settings_of(self, result: Record) -> Settings:
        entry = self.entries.get(str(result["id"]))
        if entry and entry.settings and entry.session == result["session"]:
            return entry.settings
        return {"model": model} if isinstance(model := result.get("model"), str) else {}

    def _count(self, session: str | None, cost: float) -> None:
        if session:
            self.costs[session] = max(cost, self.costs.get(session, 0))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The lock is on the journal, which is never replaced, and it dies with this process."""
        with ExitStack() as stack:
            with storing(self._journal.path):
                journal = stack.enter_context(self._journal.path.open("ab"))
                try:
                    fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    message = f"another batch is writing {self._results.path}. Wait for it, or give another --out."
                    raise SeamlineError("USAGE", message) from None
            yield


def _cost(result: Record) -> float | None:
    cost = result["usage"].get("cost")
    return cost if isinstance(cost, int | float) else None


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
