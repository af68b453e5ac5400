"""Everything that Temporal sees: one workflow for each session, and one activity for each turn.

Workers replay running workflows, so a change to the workflow's behaviour needs `workflow.patched`.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ACTIVITY = "seamline-turn"

IDLE_TIMEOUT = timedelta(hours=1)  # Ends the workflow of a caller that died without sending `close`.
MAX_TURNS = 50  # Every turn replays the workflow's history, so a new run starts after this many.
_SAME_WORKER_WAIT = timedelta(seconds=3)
_TURN_TIMEOUT = timedelta(days=365)
_RETRIES = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2), maximum_attempts=100)


@dataclass(frozen=True)
class Ticket:
    """Tells a worker which session to borrow, and where in the log to find the work."""

    session: str
    epoch: int  # Identifies the loan.
    work: Literal["turn", "command"]
    seq: int  # The position of the event that requests the work.
    silence: float  # Seconds without a heartbeat, after which a worker counts as dead.
    worker: str | None = None  # The worker that has the session's jobs and terminals. Also its queue's name.


@workflow.defn(name="seamline-session", sandboxed=False)
class SessionWorkflow:
    def __init__(self) -> None:
        self._epochs: set[int] = set()
        self._is_closed = False

    @workflow.run
    async def run(self) -> None:
        while True:
            turns = len(self._epochs)
            with suppress(TimeoutError):
                await workflow.wait_condition(self._is_over, timeout=IDLE_TIMEOUT)
            if self._is_over() or (workflow.all_handlers_finished() and turns == len(self._epochs)):
                return

    @workflow.signal(unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)  # If an operator cancels it.
    async def take(self, ticket: Ticket) -> None:
        """Run a ticket, on the session's last worker if possible. An earlier ticket's loan is over, so do not wait."""
        if ticket.epoch in self._epochs:
            return
        self._epochs.add(ticket.epoch)
        self._is_closed = False
        if ticket.worker:
            with suppress(ActivityError):
                await _run(ticket, 0, ticket.worker, RetryPolicy(maximum_attempts=1), _SAME_WORKER_WAIT)
                return
        await _run(ticket, 1, workflow.info().task_queue, _RETRIES, None)

    @workflow.signal
    def close(self) -> None:
        self._is_closed = True

    def _is_over(self) -> bool:
        return workflow.all_handlers_finished() and (self._is_closed or len(self._epochs) >= MAX_TURNS)


async def _run(ticket: Ticket, earlier_attempts: int, queue: str, retries: RetryPolicy, wait: timedelta | None) -> None:
    await workflow.execute_activity(
        ACTIVITY,
        args=[ticket, earlier_attempts],
        task_queue=queue,
        schedule_to_start_timeout=wait,
        start_to_close_timeout=_TURN_TIMEOUT,
        heartbeat_timeout=timedelta(seconds=ticket.silence),
        retry_policy=retries,
    )
