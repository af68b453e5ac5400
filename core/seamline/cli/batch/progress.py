"""What is shown on stderr: a bar on a terminal, and a line now and then elsewhere."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from seamline._util import logger
from seamline.cli.batch.budget import Budget
from seamline.text import counted, inert

BAR_SECONDS = 0.2
LINE_SECONDS = 30


def say(text: str) -> None:
    with suppress(OSError):  # The batch matters more than a reader that has gone.
        print(inert(text), file=sys.stderr, flush=True)


@dataclass
class Score:
    """Of all runs together."""

    budget: Budget
    total: int
    completed: int
    failed: int
    bad_lines: int
    has_unpriced_results: bool

    @property
    def unfinished(self) -> int:
        return self.total - self.completed - self.failed

    def so_far(self) -> str:
        failed = f", {self.failed:,} failed" if self.failed else ""
        return f"{self.completed + self.failed:,}/{self.total:,}{failed}, {self._cost()}"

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
        if self.has_unpriced_results or budget.has_met_unknown_cost:
            cost = f"{cost} + unknown" if budget.spent else "unknown"
        return cost if budget.limit is None else f"{cost} of ${budget.limit:g}"


@asynccontextmanager
async def showing(score: Score) -> AsyncIterator[None]:
    console = Console(stderr=True)
    has_terminal = sys.stderr.isatty() and console.is_interactive
    shower = asyncio.create_task(_draw_bar(score, console) if has_terminal else _say_lines(score))
    try:
        yield
    finally:
        shower.cancel()
        await asyncio.gather(shower, return_exceptions=True)


async def _say_lines(score: Score) -> None:
    said = score.so_far()
    while True:
        await asyncio.sleep(LINE_SECONDS)
        if said != score.so_far():
            said = score.so_far()
            say(said)


async def _draw_bar(score: Score, console: Console) -> None:
    columns = BarColumn(), TextColumn("{task.description}", markup=False), TimeRemainingColumn()
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, speed_estimate_period=600)
    row = bar.add_task(score.so_far(), total=score.total, completed=score.total - score.unfinished)
    with bar, _logging_above_the_bar():
        console.show_cursor()  # Or it would stay hidden after a kill.
        while True:
            bar.update(row, description=score.so_far(), completed=score.total - score.unfinished, refresh=True)
            await asyncio.sleep(BAR_SECONDS)


@contextmanager
def _logging_above_the_bar() -> Iterator[None]:
    """rich has put a stand-in for stderr, but the handlers hold the real one."""
    handlers = [each for each in logger.handlers if type(each) is logging.StreamHandler]
    streams = [handler.setStream(sys.stderr) for handler in handlers]
    try:
        yield
    finally:
        for handler, stream in zip(handlers, streams, strict=True):
            handler.setStream(stream or handler.stream)
