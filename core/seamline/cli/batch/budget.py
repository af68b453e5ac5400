"""What all runs of a batch have spent."""

from seamline.kernel.errors import SeamlineError


class Budget:
    def __init__(self, limit: float | None, costs: dict[str, float]) -> None:
        self.limit = limit
        self.spent = sum(costs.values(), 0.0)
        self.has_met_unknown_cost = False  # In this run. One in an earlier run must not stop every later one.
        self._costs = costs

    def count(self, session: str, cost: float) -> None:
        """`cost` is all that the session has cost, so nothing is counted twice."""
        self.spent += cost - self._costs.get(session, 0)
        self._costs[session] = cost

    @property
    def is_used_up(self) -> bool:
        # Rounded, since ten times $0.10 would fall short of $1.
        return self.limit is not None and (self.has_met_unknown_cost or round(self.spent, 9) >= self.limit)

    def error(self) -> SeamlineError:
        if self.has_met_unknown_cost:
            cause = "The model has no price, the server gave no usage, or a tool reported none"
            message = f"a cost is unknown, so the batch cannot be held to ${self.limit:g}. {cause}."
            return SeamlineError("BUDGET", f"{message} Mend that, or leave out --budget.")
        message = f"the batch has cost ${self.spent:.4f} in all its runs, and its budget is ${self.limit:g}."
        return SeamlineError("BUDGET", f"{message} To go on, raise --budget.")
