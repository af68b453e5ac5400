"""Shows progress on stderr: a bar on a terminal, and an occasional line elsewhere."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from seamline._util import logger
from seamline.text import counted, inert
from seamline_plugins.commands.batch.budget import Budget

BAR_SECONDS = 0.2
LINE_SECONDS = 30


def report(text: str) -> None:
    with suppress(OSError):  # The batch continues even if the reader of stderr has gone.
        print(inert(text), file=sys.stderr, flush=True)


@dataclass
class Totals:
    """The counts of all runs of the batch together."""

    budget: Budget
    total: int
    completed: int
    failed: int
    bad_lines: int
    has_unpriced_results: bool

    @property
    def unfinished(self) -> int:
        return self.total - self.completed - self.failed

    def progress(self) -> str:
        failed = f", {self.failed:,} failed" if self.failed else ""
        cost = self._cost()
        label = "" if cost.startswith("$") else "cost "
        return f"{self.completed + self.failed:,}/{self.total:,}{failed}, {label}{cost}"

    def summary(self) -> str:
        counts = [f"{self.completed:,} completed"]
        if self.failed:
            counts.append(f"{self.failed:,} failed")
        if self.unfinished:
            counts.append(f"{self.unfinished:,} unfinished")
        bad_lines = f" {counted(self.bad_lines, 'bad line')}." if self.bad_lines else ""
        return f"{counted(self.total, 'task')}: {', '.join(counts)}.{bad_lines} Cost: {self._cost()}."

    def _cost(self) -> str:
        budget = self.budget
        cost = f"${budget.spent:,.4f}"
        if self.has_unpriced_results or budget.has_unknown_cost:
            cost = f"{cost} + unknown" if budget.spent else "unknown"
        return cost if budget.limit is None else f"{cost} of ${budget.limit:g}"


@asynccontextmanager
async def show_progress(totals: Totals) -> AsyncIterator[None]:
    console = Console(stderr=True)
    has_terminal = sys.stderr.isatty() and console.is_interactive
    display = asyncio.create_task(_draw_bar(totals, console) if has_terminal else _print_lines(totals))
    try:
        yield
    finally:
        display.cancel()
        await asyncio.gather(display, return_exceptions=True)


async def _print_lines(totals: Totals) -> None:
    shown = totals.progress()
    while True:
        await asyncio.sleep(LINE_SECONDS)
        if shown != totals.progress():
            shown = totals.progress()
            report(shown)


async def _draw_bar(totals: Totals, console: Console) -> None:
    columns = BarColumn(), TextColumn("{task.description}", markup=False), TimeRemainingColumn()
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, speed_estimate_period=600)
    row = bar.add_task(totals.progress(), total=totals.total, completed=totals.total - totals.unfinished)
    with bar, _log_above_bar():
        console.show_cursor()  # Otherwise the cursor would stay hidden after a kill.
        while True:
            bar.update(row, description=totals.progress(), completed=totals.total - totals.unfinished, refresh=True)
            await asyncio.sleep(BAR_SECONDS)


@contextmanager
def _log_above_bar() -> Iterator[None]:
    """Point the log handlers, which write to the real stderr, at the proxy that rich has put in `sys.stderr`."""
    handlers = [each for each in logger.handlers if type(each) is logging.StreamHandler]
    streams = [handler.setStream(sys.stderr) for handler in handlers]
    try:
        yield
    finally:
        for handler, stream in zip(handlers, streams, strict=True):
            handler.setStream(stream or handler.stream)
