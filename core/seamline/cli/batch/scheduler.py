"""One run of a batch: starts tasks while there is room and money, and files what comes of them."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from seamline._util import logger
from seamline._util.errors import SeamlineError, suggest
from seamline.agent import Agent
from seamline.cli.batch.attempt import LOST_SESSION, Attempt, Means
from seamline.cli.batch.ledger import Entry
from seamline.cli.batch.progress import Score, say
from seamline.cli.batch.tasks import Task
from seamline.sessions import Sessions
from seamline.text import one_line

Model = str | None  # As a task names it. None is the profile's.
IN_A_ROW = 10
_OWN = (
    *LOST_SESSION,
    "BAD_OUTPUT",
    "BUDGET",
    "CONTENT_FILTER",
    "CONTEXT_OVERFLOW",
    "DENIED",
    "MAX_STEPS",
    "MAX_TOKENS",
    "REPEATED_CALL",
)
_OF_THE_SETUP = ("AUTH", "QUOTA", "STORAGE")


class Waiting:
    """Each model has its own queue, so that a full route holds up no other."""

    def __init__(
        self, tasks: Sequence[Task], concurrency: int, routes: Mapping[Model, str], caps: Mapping[str, int]
    ) -> None:
        self._concurrency = concurrency
        self._routes = routes
        self._caps = caps
        self._running: Counter[str] = Counter()  # By route, with "" for those that are unknown.
        self._queues: dict[Model, deque[tuple[int, Task]]] = {}
        for place, task in enumerate(tasks):
            self._queues.setdefault(task.model, deque()).append((place, task))

    @property
    def running(self) -> int:
        return self._running.total()

    def take(self) -> Task | None:
        """The first that there is room for. It counts as running until it is released."""
        if self.running >= self._concurrency:
            return None
        ready = [queue for model, queue in self._queues.items() if queue and self._has_room(model)]
        if not ready:
            return None
        _, task = min(ready, key=lambda queue: queue[0][0]).popleft()
        self._running[self._routes.get(task.model, "")] += 1
        return task

    def release(self, task: Task) -> None:
        self._running[self._routes.get(task.model, "")] -= 1

    def drop(self, model: Model) -> None:
        self._queues.pop(model, None)

    def _has_room(self, model: Model) -> bool:
        route = self._routes.get(model, "")
        return self._running[route] < self._caps.get(route, self._concurrency)


def may_be_an_outage(error: SeamlineError | None) -> bool:
    return error is not None and error.code not in _OWN


class Outage:
    """Of one model. Such failures get no result until it shows that the model works for other tasks."""

    def __init__(self) -> None:
        self.error: SeamlineError | None = None  # Set once it is taken for an outage, for the rest of the run.
        self._held: list[Attempt] = []
        self._has_worked = False

    def hold(self, attempt: Attempt) -> None:
        self._held.append(attempt)
        if len(self._held) == IN_A_ROW:
            self.error = attempt.error

    def after_success(self) -> list[Attempt]:
        """The failures that were their tasks' own after all."""
        self._has_worked = True
        return self._released()

    def at_the_end(self) -> list[Attempt]:
        """The same, when no task is left that could show it."""
        errors = [attempt.error for attempt in self._held if attempt.error]
        if errors and not self._has_worked and all(error.code in _OF_THE_SETUP for error in errors):
            self.error = errors[-1]
        return self._released()

    def _released(self) -> list[Attempt]:
        if self.error:
            return []
        released, self._held = self._held, []
        return released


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


async def routes_of(
    models: Iterable[Model], capped: Collection[str], agent: Agent, sessions: Sessions
) -> dict[Model, str]:
    """Turns may run elsewhere, with routes and keys that are not here. So what cannot be found is only a warning."""
    warn = logger.warning
    routes: dict[Model, str] = {}
    async with sessions.open(stored=False) as session:
        for model in dict.fromkeys(models):
            try:
                routes[model] = agent.request(session, model).route
            except SeamlineError:
                if model and "/" in model:
                    routes[model] = model.partition("/")[0]
                else:
                    warn("No cap holds for %s, whose route is unknown here. Write ROUTE/MODEL.", name_of(model))
    for route in capped:
        if routes and route not in routes.values():
            warn(
                'No task that is left has the route "%s", so its cap is idle. %s',
                route,
                suggest(route, routes.values()),
            )
    return routes


def name_of(model: Model) -> str:
    return one_line(model) if model else "the default model"
