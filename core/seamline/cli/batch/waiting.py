"""Says which task may start next."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence

from seamline.cli.batch.tasks import Task

Model = str | None  # As a task names it. None is the profile's.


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
