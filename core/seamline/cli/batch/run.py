"""One run of a batch: starts tasks while there is room and money, and files what comes of them."""

import asyncio
from collections import defaultdict

from seamline._util.errors import SeamlineError
from seamline.cli.batch.attempt import Attempt, Means
from seamline.cli.batch.ledger import Entry
from seamline.cli.batch.outages import Outage, may_be_an_outage
from seamline.cli.batch.progress import Score, say
from seamline.cli.batch.routes import name_of
from seamline.cli.batch.tasks import Task
from seamline.cli.batch.waiting import Model, Waiting
from seamline.text import one_line


class Run:
    def __init__(self, source: str, waiting: Waiting, means: Means, score: Score, keep_going: bool) -> None:
        self.with_refusals = 0  # Tasks that were refused a tool call.
        self._source = source
        self._waiting = waiting
        self._means = means
        self._score = score
        self._keep_going = keep_going
        self._outages: defaultdict[Model, Outage] = defaultdict(Outage)
        self._has_room = asyncio.Event()

    async def to_the_end(self) -> None:
        """Raises only if the ledger cannot be written. That stops every task, and leaves it unfinished."""
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    while not self._means.budget.is_used_up and (task := self._waiting.take()):
                        group.create_task(self._do(task))
                    if not self._waiting.running:
                        break
                    await self._has_room.wait()
                    self._has_room.clear()
        except* SeamlineError as errors:
            raise errors.exceptions[0] from None
        for outage in self._outages.values():
            for attempt in outage.at_the_end():
                await self._file(attempt)

    def obstacles(self) -> list[str]:
        """Why tasks are left unfinished."""
        advice = "Mend that and run the batch again, or add --keep-going to give each a failed result."
        found = [
            f"{outage.error}\n  The tasks of {name_of(model)} were stopped, as this may hit them all. {advice}"
            for model, outage in self._outages.items()
            if outage.error
        ]
        budget = self._means.budget
        return [*found, str(budget.error())] if budget.is_used_up and self._score.unfinished else found

    async def _do(self, task: Task) -> None:
        attempt = Attempt(task, self._means)
        try:
            if await attempt.run():
                await self._judge(attempt)
        finally:
            self._waiting.release(task)
            self._has_room.set()

    async def _judge(self, attempt: Attempt) -> None:
        task, outage = attempt.task, self._outages[attempt.task.model]
        if may_be_an_outage(attempt.error) and not self._keep_going:
            stalled = Entry("stalled", task.fingerprint, attempt.session_id, 0, attempt.tally.cost, attempt.settings)
            await self._means.ledger.note(task.key, stalled)
            outage.hold(attempt)
            if outage.error:
                self._waiting.drop(task.model)
            return
        for each in [attempt, *outage.after_success()]:
            await self._file(each)

    async def _file(self, attempt: Attempt) -> None:
        self._means.ledger.add_result(attempt.result())
        if attempt.tally.refused:
            self.with_refusals += 1
        if attempt.error:
            self._score.failed += 1
            say(f"{self._source}:{attempt.task.line}: {one_line(str(attempt.error), 300)}")
        else:
            self._score.completed += 1
        # Last, so that a signal cannot come between a result and its count.
        await self._means.ledger.note_finished(attempt.task, attempt.session_id, attempt.tally.cost, attempt.settings)
