"""All that Temporal sees: a workflow for each session, and an activity for each turn.

Workers replay the workflows that are running, so a change to what it does needs `workflow.patched`.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ACTIVITY = "seamline-turn"

IDLE = timedelta(hours=1)  # For a caller that has died, and so never says that the session is closed.
MOST_TURNS = 50  # Its history is replayed for each turn. The next ticket starts another run of the same workflow.
_FOR_THE_SAME_WORKER = timedelta(seconds=3)
_LONGEST_TURN = timedelta(days=365)
_RETRIES = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2), maximum_attempts=100)


@dataclass(frozen=True)
class Ticket:
    session: str
    epoch: int  # Of the loan.
    work: Literal["turn", "command"]
    seq: int  # Of the event that asks for it.
    silence: float  # Seconds without a heartbeat, after which a worker is taken for dead.
    worker: str | None = None  # The one that still has the session's jobs and terminals. It names a queue of its own.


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
                await workflow.wait_condition(self._is_over, timeout=IDLE)
            if self._is_over() or (workflow.all_handlers_finished() and turns == len(self._epochs)):
                return

    @workflow.signal(unfinished_policy=workflow.HandlerUnfinishedPolicy.ABANDON)  # If an operator cancels it.
    async def take(self, ticket: Ticket) -> None:
        """It need not wait for an earlier ticket, whose loan is over."""
        if ticket.epoch in self._epochs:
            return
        self._epochs.add(ticket.epoch)
        self._is_closed = False
        if ticket.worker:
            with suppress(ActivityError):
                await _run(ticket, 0, ticket.worker, RetryPolicy(maximum_attempts=1), _FOR_THE_SAME_WORKER)
                return
        await _run(ticket, 1, workflow.info().task_queue, _RETRIES, None)

    @workflow.signal
    def close(self) -> None:
        self._is_closed = True

    def _is_over(self) -> bool:
        return workflow.all_handlers_finished() and (self._is_closed or len(self._epochs) >= MOST_TURNS)


async def _run(ticket: Ticket, earlier_attempts: int, queue: str, retries: RetryPolicy, wait: timedelta | None) -> None:
    await workflow.execute_activity(
        ACTIVITY,
        args=[ticket, earlier_attempts],
        task_queue=queue,
        schedule_to_start_timeout=wait,
        start_to_close_timeout=_LONGEST_TURN,
        heartbeat_timeout=timedelta(seconds=ticket.silence),
        retry_policy=retries,
    )
