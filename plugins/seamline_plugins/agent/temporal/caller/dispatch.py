"""Lends a session to a worker for each turn or command, and takes the session back afterwards."""

from __future__ import annotations

import asyncio
import shlex
import time
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any, Literal

from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from seamline import Context, SeamlineError
from seamline._util import event_types, logger
from seamline.agent import Validator
from seamline.sessions import Loan, Session
from seamline_plugins._shared.race import first_of
from seamline_plugins.agent.temporal.caller.relay import QuestionRelay
from seamline_plugins.agent.temporal.connection import Temporal
from seamline_plugins.agent.temporal.workflow import SessionWorkflow, Ticket

STOP_SECONDS = 2  # How long a worker gets to stop and finish its log. After a signal, this process has only 3.
RESTART_SECONDS = 60  # How long to wait for Temporal, which may be restarting.
WARNING_INTERVAL_SECONDS = 60  # The least time between two messages about a wait.
WATCH_DELAY_SECONDS = 2  # A turn that ends sooner needs no further request to Temporal.

# If a worker dies during a workflow task, the turn is delayed by this long.
_TASK_TIMEOUT = timedelta(seconds=3)
_TRANSIENT = {
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
}


class Dispatcher:
    """Runs the turns and commands of one open session on workers."""

    def __init__(self, ctx: Context, silence: float, warnings: WorkerWarnings, session: Session) -> None:
        self._ctx, self._session, self._silence, self._warnings = ctx, session, silence, warnings
        self._temporal: Temporal = ctx.temporal
        self._workflow: WorkflowHandle[SessionWorkflow, None] | None = None
        self._loan: Loan | None = None
        self._worker: str | None = None  # The last worker that had the session since the caller opened it.
        self._has_started = False

    async def aclose(self) -> None:
        if self._workflow:
            with suppress(RPCError):  # The workflow would end by itself later.
                await self._workflow.signal(SessionWorkflow.close, rpc_timeout=timedelta(seconds=1))

    async def run_on_worker(
        self, work: Literal["turn", "command"], seq: int, until: str, validate: Validator | None = None
    ) -> dict[str, Any]:
        """Lend the session until an event of the type `until`, and return its data. Always take the session back."""
        self._loan = loan = await self._ctx.sessions.lend(self._session)
        ticket = Ticket(self._session.id, loan.epoch, work, seq, self._silence, self._worker)
        self._has_started = False
        relay = QuestionRelay(self._ctx, self._session, loan, validate)
        try:
            with self._session.waiting():
                return await first_of(self._follow(loan, relay, until), self._watch_workflow(ticket), relay.serve())
        except BaseException:
            await self._cancel(loan)
            raise
        finally:
            await self.take_back()

    async def take_back(self) -> None:
        if self._loan:
            for event in await self._loan.end(STOP_SECONDS):
                if event.type == event_types.WORKER_START:
                    self._worker = event.data["worker"]
            self._loan = None

    async def end_open_turn(self, outcome: Literal["failed", "aborted"], error: SeamlineError) -> None:
        """End the current turn, if no worker has ended it."""
        if self._session.history.turn_start and not self._loan:
            self._session.replace_task()
            await self._session.end_turn(outcome, error)

    def read_error(self, end_data: dict[str, Any]) -> SeamlineError | None:
        if not (error := end_data.get("error")):
            return None
        code, message = error["code"], error["message"]
        if code == "AUTH":  # The rest of the message gives advice that does not apply to a fleet.
            cause = message.partition("\n")[0].partition(" Any of these")[0]
            message = (
                f"{cause} Give the key to the workers, where they run, and restart them. The caller's key is not used."
            )
        if code in ("AUTH", "MODEL_NOT_FOUND", "INTERNAL"):
            message = f"on the worker {self._worker}, {message}"
        return SeamlineError(code, message)

    async def _cancel(self, loan: Loan) -> None:
        try:
            async with asyncio.timeout(1):
                await loan.send({"cancel": True})
        except (SeamlineError, TimeoutError):  # The database is down, so stop the worker through Temporal.
            try:
                if self._workflow:
                    async with asyncio.timeout(1):
                        await self._workflow.terminate()
            except (RPCError, TimeoutError):
                logger.warning("Could not tell the worker to stop, so the turn of %s may continue.", self._session.id)

    async def _follow(self, loan: Loan, relay: QuestionRelay, until: str) -> dict[str, Any]:
        async with aclosing(loan.events()) as events:
            while (event := await anext(events)).type != until:
                if event.type == event_types.WORKER_START:
                    self._worker, self._has_started = event.data["worker"], True
                    self._warnings.report_missing_tools(event.data["lacks"])
                relay.handle(event)
        return event.data

    async def _watch_workflow(self, ticket: Ticket) -> Any:
        """Submit the ticket, and never return. Raise if Temporal rejects the ticket or gives up on it."""
        loop = asyncio.get_running_loop()
        reminder = loop.call_later(2 * WATCH_DELAY_SECONDS, self._warnings.report_no_temporal)
        try:
            self._workflow = workflow = await self._submit(ticket)
        finally:
            reminder.cancel()
        await asyncio.sleep(WATCH_DELAY_SECONDS)
        if not self._has_started:
            await self._warnings.report_no_worker()
        while True:
            try:
                await workflow.result()
                await asyncio.sleep(RESTART_SECONDS)  # The last events are on their way.
                raise _lost_turn_error(ticket, "it has ended")
            except WorkflowFailureError as failure:
                raise _lost_turn_error(ticket, _describe_failure(failure)) from None
            except RPCError as error:  # A turn that is already running does not need Temporal.
                if error.status == RPCStatusCode.NOT_FOUND:
                    raise _lost_turn_error(ticket, "Temporal has lost it") from None
                await asyncio.sleep(1)

    async def _submit(self, ticket: Ticket) -> WorkflowHandle[SessionWorkflow, None]:
        deadline = time.monotonic() + RESTART_SECONDS
        while True:
            try:
                return await self._temporal.client.start_workflow(
                    SessionWorkflow.run,
                    id=ticket.session,
                    task_queue=self._temporal.queue,
                    task_timeout=_TASK_TIMEOUT,
                    start_signal="take",
                    start_signal_args=[ticket],
                )
            except RPCError as error:
                if error.status not in _TRANSIENT or time.monotonic() > deadline:
                    message = f"Temporal at {self._temporal.address} did not take the turn: {error}. Check Temporal."
                    raise SeamlineError("UNREACHABLE", message) from None
            await asyncio.sleep(1)


class WorkerWarnings:
    """Tells the user about problems with the workers, without repeating a warning for every turn."""

    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._quiet_until = 0.0
        self._missing_tools: set[str] = set()

    def report_missing_tools(self, tools: list[str]) -> None:
        if new := [tool for tool in tools if tool not in self._missing_tools]:
            self._missing_tools.update(new)
            logger.warning("The worker lacks these tools, so add them to its profile: %s.", ", ".join(new))

    async def report_no_worker(self) -> None:
        if not self._is_due():
            return
        with suppress(RPCError):
            count = await self._temporal.count_workers()
            why = "They may be busy, or have just stopped." if count else "None is running."
            command = f"seamline --profile worker --set temporal.queue={shlex.quote(self._temporal.queue)}"
            logger.info("Waiting for a worker. %s To start one: %s", why, command)

    def report_no_temporal(self) -> None:
        if self._is_due():
            logger.warning("Waiting up to %d s for Temporal at %s.", RESTART_SECONDS, self._temporal.address)

    def _is_due(self) -> bool:
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + WARNING_INTERVAL_SECONDS
        return True


def _describe_failure(failure: BaseException) -> str:
    while failure.__cause__ and not isinstance(failure, ApplicationError):
        failure = failure.__cause__
    if not isinstance(failure, ApplicationError):
        return f"it was stopped ({failure})"
    if failure.type == "NO_SESSION":
        return "a worker did not find the session. Give the workers the same database"
    return f"a worker failed with {failure.type}, and the worker's output has the details"


def _lost_turn_error(ticket: Ticket, cause: str) -> SeamlineError:
    advice = f"Nothing is lost. To continue: --resume {ticket.session}"
    return SeamlineError("WORKER_LOST", f"the session's workflow abandoned the turn: {cause}. {advice}")
