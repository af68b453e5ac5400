"""A worker's main loop: it polls Temporal for turns, sends heartbeats, and drains on SIGTERM."""

import asyncio
import logging
import os
import platform
import secrets
import signal
import time
from datetime import datetime, timedelta
from typing import Any, TextIO

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from seamline import Context, SeamlineError
from seamline._util import logger
from seamline.serving import allow_many_files
from seamline_plugins._shared.race import first_of
from seamline_plugins.agent.temporal.worker.attempt import Attempt, BorrowedSessions
from seamline_plugins.agent.temporal.workflow import ACTIVITY, SessionWorkflow, Ticket

HEARTBEATS_PER_SILENCE = 4
_RETRYABLE_CODES = ("STORAGE", "SESSION_LOST", "WORKER_LOST")


class WorkerLoop:
    def __init__(self, ctx: Context, concurrency: int, drain: float, check_files: bool) -> None:
        self._ctx, self._concurrency, self._drain, self._check_files = ctx, concurrency, drain, check_files
        self._name = f"{platform.node()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._sessions = BorrowedSessions(ctx.sessions)
        self._attempts: set[Attempt] = set()
        self._draining = asyncio.Event()

    async def run(self, out: TextIO) -> int:
        allow_many_files()
        logger.addFilter(_add_timestamp)
        logging.getLogger("temporalio").addHandler(logging.NullHandler())  # Otherwise moves print tracebacks.
        queue = self._ctx.temporal.queue
        workers = [self._make_worker(queue, workflows=[SessionWorkflow]), self._make_worker(self._name)]
        running = asyncio.gather(*(worker.run() for worker in workers))
        loop = asyncio.get_running_loop()
        old_handler = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(self._draining.set))
        print(f'The worker {self._name} takes turns from the queue "{queue}".', file=out, flush=True)
        logger.info("Callers choose the model, approval mode and limits. Only this worker's approvals.deny is fixed.")
        try:
            await first_of(self._draining.wait(), _wait_for_failure(running))
            signal.signal(signal.SIGTERM, old_handler)  # A second signal stops the worker at once.
            logger.info("Draining. Each turn moves to another worker after its step, or in %g s.", self._drain)
            await asyncio.gather(*(worker.shutdown() for worker in workers))
        finally:
            self._draining.set()  # Also stops the turns that are just starting.
            for attempt in self._attempts:
                attempt.leave("the worker was stopped")
            await asyncio.gather(*(worker.shutdown() for worker in workers), running)
            await self._sessions.close()
        return 128 + signal.SIGTERM

    def _make_worker(self, queue: str, **more: Any) -> Worker:
        return Worker(
            self._ctx.temporal.client,
            task_queue=queue,
            identity=self._name,
            activities=[self._run_ticket],
            max_concurrent_activities=self._concurrency,
            max_heartbeat_throttle_interval=timedelta(seconds=0.2),
            graceful_shutdown_timeout=timedelta(seconds=self._drain),
            # Each open poll of a frozen worker takes a task, and holds the task until a timeout.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_cached_workflows=0,  # A cached workflow would wait for its worker, even for a dead worker.
            workflow_runner=UnsandboxedWorkflowRunner(),
            debug_mode=True,  # Otherwise a freeze during a workflow task is reported as a deadlock.
            **more,
        )

    @activity.defn(name=ACTIVITY)
    async def _run_ticket(self, ticket: Ticket, earlier_attempts: int) -> None:
        attempt = Attempt(self._ctx, self._check_files, self._name, ticket, self._draining)
        self._attempts.add(attempt)
        heartbeat = _Heartbeat(attempt, ticket.silence)
        try:
            return await attempt.run(self._sessions, earlier_attempts + activity.info().attempt)
        except Exception as cause:
            logger.debug("an attempt failed", exc_info=True)
            error = SeamlineError.of(cause)
            logger.warning("%s: %s", ticket.session, error)
        finally:
            heartbeat.stop()
            self._attempts.discard(attempt)
        # Send only the code, because Temporal stores failures, and a message could quote private data.
        raise ApplicationError(error.code, type=error.code, non_retryable=error.code not in _RETRYABLE_CODES)


class _Heartbeat:
    """Sends heartbeats from a timer. After a freeze, the timer stops the turn before the turn can take another step."""

    def __init__(self, attempt: Attempt, silence: float) -> None:
        self._attempt, self._silence = attempt, silence
        self._schedule()

    def stop(self) -> None:
        self._timer.cancel()

    def _schedule(self) -> None:
        self._last = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(self._silence / HEARTBEATS_PER_SILENCE, self._beat)

    def _beat(self) -> None:
        if (gap := time.monotonic() - self._last) > self._silence:
            self._attempt.leave(f"this worker was frozen for {gap:.0f} s")
        else:
            activity.heartbeat()
            self._schedule()


def _add_timestamp(record: logging.LogRecord) -> bool:
    """Prefix the time, so that an operator can compare the logs of several machines."""
    timestamp = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
    record.msg = f"{timestamp} {record.msg}"
    return True


async def _wait_for_failure(running: asyncio.Future[Any]) -> bool:
    """Temporal's workers end by themselves only if the server refuses them permanently."""
    try:
        await asyncio.shield(running)
    except RuntimeError as error:
        raise SeamlineError("UNREACHABLE", f"Temporal gives this worker no more work: {error}") from error
    return True
