"""A worker's life: asking Temporal for turns, showing it that they are alive, and draining."""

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
from seamline_plugins.agent.temporal.race import first_of
from seamline_plugins.agent.temporal.worker.attempt import Attempt, Guests
from seamline_plugins.agent.temporal.workflow import ACTIVITY, SessionWorkflow, Ticket

BEATS_IN_A_SILENCE = 4
_WORTH_ANOTHER_TRY = ("STORAGE", "SESSION_LOST", "WORKER_LOST")


class Shift:
    def __init__(self, ctx: Context, concurrency: int, drain: float, check_files: bool) -> None:
        self._ctx, self._concurrency, self._drain, self._check_files = ctx, concurrency, drain, check_files
        self._name = f"{platform.node()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._guests = Guests(ctx.sessions)
        self._attempts: set[Attempt] = set()
        self._draining = asyncio.Event()

    async def work(self, out: TextIO) -> int:
        allow_many_files()
        logger.addFilter(_add_the_time)
        logging.getLogger("temporalio").addHandler(logging.NullHandler())  # Or each move prints a traceback.
        queue = self._ctx.temporal.queue
        workers = [self._worker(queue, workflows=[SessionWorkflow]), self._worker(self._name)]
        running = asyncio.gather(*(worker.run() for worker in workers))
        loop = asyncio.get_running_loop()
        usual_handler = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(self._draining.set))
        print(f'The worker {self._name} takes turns from the queue "{queue}".', file=out, flush=True)
        logger.info("Each caller chooses its model, approval mode and limits. Only approvals.deny here overrules it.")
        try:
            await first_of(self._draining.wait(), _end_of(running))
            signal.signal(signal.SIGTERM, usual_handler)  # So a second signal stops it at once.
            logger.info("Draining. Each turn moves on after its step, or in %g s.", self._drain)
            await asyncio.gather(*(worker.shutdown() for worker in workers))
        finally:
            self._draining.set()  # For any that is just arriving.
            for attempt in self._attempts:
                attempt.leave("the worker was stopped")
            await asyncio.gather(*(worker.shutdown() for worker in workers), running)
            await self._guests.close()
        return 128 + signal.SIGTERM

    def _worker(self, queue: str, **more: Any) -> Worker:
        return Worker(
            self._ctx.temporal.client,
            task_queue=queue,
            identity=self._name,
            activities=[self._take],
            max_concurrent_activities=self._concurrency,
            max_heartbeat_throttle_interval=timedelta(seconds=0.2),
            graceful_shutdown_timeout=timedelta(seconds=self._drain),
            # Each request for work that a frozen worker has open swallows a task, until that times out.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_cached_workflows=0,  # Or a workflow would wait for the worker that has it cached, though that has died.
            workflow_runner=UnsandboxedWorkflowRunner(),
            debug_mode=True,  # Or a freeze in the middle of a workflow's task is reported as its deadlock.
            **more,
        )

    @activity.defn(name=ACTIVITY)
    async def _take(self, ticket: Ticket, earlier_attempts: int) -> None:
        attempt = Attempt(self._ctx, self._check_files, self._name, ticket, self._draining)
        self._attempts.add(attempt)
        pulse = _Pulse(attempt, ticket.silence)
        try:
            return await attempt.make(self._guests, earlier_attempts + activity.info().attempt)
        except Exception as cause:
            logger.debug("a turn was left", exc_info=True)
            error = SeamlineError.of(cause)
            logger.warning("%s: %s", ticket.session, error)
        finally:
            pulse.stop()
            self._attempts.discard(attempt)
        # Only its code, since Temporal keeps failures, and a message might quote anything.
        raise ApplicationError(error.code, type=error.code, non_retryable=error.code not in _WORTH_ANOTHER_TRY)


class _Pulse:
    """A timer, so that after a freeze it stops the turn before any task of that can take another step."""

    def __init__(self, attempt: Attempt, silence: float) -> None:
        self._attempt, self._silence, self._last = attempt, silence, time.monotonic()
        self._set()

    def stop(self) -> None:
        self._timer.cancel()

    def _set(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._silence / BEATS_IN_A_SILENCE, self._beat)

    def _beat(self) -> None:
        if (gap := time.monotonic() - self._last) > self._silence:
            self._attempt.leave(f"this worker stood still for {gap:.0f} s")
            return
        activity.heartbeat()
        self._last = time.monotonic()
        self._set()


def _add_the_time(record: logging.LogRecord) -> bool:
    """An operator reads a worker's lines later, and beside those of other machines."""
    time_of_day = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
    record.msg = f"{time_of_day} {record.msg}"
    return True


async def _end_of(running: asyncio.Future[Any]) -> bool:
    """They end by themselves only if Temporal refuses them for good."""
    try:
        await asyncio.shield(running)
    except RuntimeError as error:
        raise SeamlineError("UNREACHABLE", f"Temporal gives this worker no more work: {error}") from error
    return True
