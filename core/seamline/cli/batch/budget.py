"""What all runs of a batch have spent. It is a plugin too, which stops a request that the batch cannot afford."""

import asyncio
from collections.abc import Callable
from functools import partial

from seamline._context import Context
from seamline._kernel.plugins import hookimpl
from seamline._util.errors import SeamlineError
from seamline.llm import Llm, Request, Usage
from seamline.sessions import Session


class Budget:
    inject = ("llm",)

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.has_met_unknown_cost = False  # In this run. One in an earlier run must not stop every later one.
        self.stoppers: dict[str, Callable[[], object]] = {}  # Each ends the turn of a task's session.
        self._costs: dict[str, float] = {}
        self._sent: dict[Session, tuple[float, Usage]] = {}  # A prompt's cost, and its session's usage at the time.
        self._refused: float | None = None  # The cost of the prompt that did not fit.

    @hookimpl
    def apply(self, ctx: Context) -> None:
        ctx.llm.before_sending(partial(self._before_sending, ctx.llm))

    def count(self, session: str, cost: float) -> None:
        """`cost` is all that the session has cost, so nothing is counted twice."""
        self.spent += cost - self._costs.get(session, 0)
        self._costs[session] = cost

    @property
    def is_used_up(self) -> bool:
        if self.limit is None:
            return False
        # Rounded, since ten times $0.10 would fall short of $1.
        return self.has_met_unknown_cost or self._refused is not None or round(self.spent, 9) >= self.limit

    def error(self) -> SeamlineError:
        if self.has_met_unknown_cost:
            cause = "The model has no price, the server gave no usage, or a tool reported none"
            message = f"a cost is unknown, so the batch cannot be held to ${self.limit:g}. {cause}."
            return SeamlineError("BUDGET", f"{message} Mend that, or leave out --budget.")
        message = f"the batch has cost ${self.spent:.4f} in all its runs, and its budget is ${self.limit:g}."
        prompt = f" The next prompt may cost ${self._refused:.4f}." if self._refused else ""
        return SeamlineError("BUDGET", f"{message}{prompt} To go on, raise --budget.")

    def _before_sending(self, llm: Llm, request: Request) -> Request:
        session = request.session
        if not (self.limit and session and (stop := self.stoppers.get(session.root.id))):
            return request
        self._sent = {
            other: (cost, before)
            for other, (cost, before) in self._sent.items()
            if other is not session and other.history.turn_start and other.history.usage is before
        }
        prompt = llm.estimate_usage(request).cost or 0
        if self.spent + sum(cost for cost, _ in self._sent.values()) + prompt > self.limit:
            self._refused = prompt
        if self.is_used_up:
            stop()
            raise asyncio.CancelledError  # And no error, which would fail the task. It is to stay unfinished.
        self._sent[session] = prompt, session.history.usage
        return request
