"""Hands one open session to workers, time after time, and takes it back."""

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
from seamline._util import logger
from seamline.agent import Validator
from seamline.sessions import Loan, Session
from seamline_plugins.agent.temporal.caller.relay import Attendant
from seamline_plugins.agent.temporal.connection import Temporal
from seamline_plugins.agent.temporal.protocol import ARRIVAL
from seamline_plugins.agent.temporal.race import first_of
from seamline_plugins.agent.temporal.workflow import SessionWorkflow, Ticket

PARTING_SECONDS = 2  # For a worker to stop, and log what it has. A signal leaves the process only 3.
PATIENCE_SECONDS = 60  # For a Temporal that is restarting.
QUIET_SECONDS = 60  # The least time between two explanations of a wait.
UNWATCHED_SECONDS = 2  # A turn that is over by then costs Temporal no further request.

# A worker that dies in the middle of a workflow's task holds the turn up for this long.
_TASK_TIMEOUT = timedelta(seconds=3)
_TRANSIENT = {
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
}


class Dispatch:
    def __init__(self, ctx: Context, silence: float, lookout: "Lookout", session: Session) -> None:
        self._ctx, self._session, self._silence, self._lookout = ctx, session, silence, lookout
        self._temporal: Temporal = ctx.temporal
        self._workflow: WorkflowHandle[SessionWorkflow, None] | None = None
        self._loan: Loan | None = None
        self._worker: str | None = None  # The latest to have had the session since it was opened here.
        self._has_arrived = False

    async def aclose(self) -> None:
        if self._workflow:
            with suppress(RPCError):  # The workflow would end by itself later.
                await self._workflow.signal(SessionWorkflow.close, rpc_timeout=timedelta(seconds=1))

    async def hand_over(
        self, work: Literal["turn", "command"], seq: int, until: str, validate: Validator | None = None
    ) -> dict[str, Any]:
        """Gives the data of the event that ends the work. On any exit, the session is this process's again."""
        self._loan = loan = await self._ctx.sessions.lend(self._session)
        ticket = Ticket(self._session.id, loan.epoch, work, seq, self._silence, self._worker)
        self._has_arrived = False
        attendant = Attendant(self._ctx, self._session, loan, validate)
        try:
            with self._session.waiting():
                return await first_of(self._follow(loan, attendant, until), self._entrust(ticket), attendant.serve())
        except BaseException:
            await self._call_off(loan)
            raise
        finally:
            await self.take_back()

    async def take_back(self) -> None:
        if self._loan:
            for event in await self._loan.end(PARTING_SECONDS):
                if event.type == ARRIVAL:
                    self._worker = event.data["worker"]
            self._loan = None

    async def end_any_turn(self, outcome: Literal["failed", "aborted"], error: SeamlineError) -> None:
        """For one that no worker has ended."""
        if self._session.history.turn_start and not self._loan:
            self._session.replace_task()
            await self._session.end_turn(outcome, error)

    def error_in(self, ending: dict[str, Any]) -> SeamlineError | None:
        if not (error := ending.get("error")):
            return None
        code, message = error["code"], error["message"]
        if code == "AUTH":  # Its other lines advise what would work only without the fleet.
            cause = message.partition("\n")[0].partition(" Any of these")[0]
            message = f"{cause} Give the key to the workers, where they run, and restart them. One here is not used."
        if code in ("AUTH", "MODEL_NOT_FOUND", "INTERNAL"):
            message = f"on the worker {self._worker}, {message}"
        return SeamlineError(code, message)

    async def _call_off(self, loan: Loan) -> None:
        try:
            async with asyncio.timeout(1):
                await loan.send({"cancel": True})
        except (SeamlineError, TimeoutError):  # The database is away. The worker hears of this at its next heartbeat.
            try:
                if self._workflow:
                    async with asyncio.timeout(1):
                        await self._workflow.terminate()
            except (RPCError, TimeoutError):
                logger.warning("The worker could not be told to stop, so the turn of %s may go on.", self._session.id)

    async def _follow(self, loan: Loan, attendant: Attendant, until: str) -> dict[str, Any]:
        async with aclosing(loan.events()) as events:
            while (event := await anext(events)).type != until:
                if event.type == ARRIVAL:
                    self._worker, self._has_arrived = event.data["worker"], True
                    self._lookout.note_lack(event.data["lacks"])
                attendant.hear(event)
        return event.data

    async def _entrust(self, ticket: Ticket) -> Any:
        """Never returns. It raises if Temporal does not take the ticket, or gives it up."""
        loop = asyncio.get_running_loop()
        reminder = loop.call_later(2 * UNWATCHED_SECONDS, self._lookout.explain_the_silence, PATIENCE_SECONDS)
        try:
            self._workflow = workflow = await self._submit(ticket)
        finally:
            reminder.cancel()
        await asyncio.sleep(UNWATCHED_SECONDS)
        if not self._has_arrived:
            await self._lookout.explain_the_wait()
        while True:
            try:
                await workflow.result()
                await asyncio.sleep(PATIENCE_SECONDS)  # The last events are on their way.
                raise _given_up(ticket, "it has ended")
            except WorkflowFailureError as failure:
                raise _given_up(ticket, _cause_of(failure)) from None
            except RPCError as error:  # A turn that has a worker needs no Temporal.
                if error.status == RPCStatusCode.NOT_FOUND:
                    raise _given_up(ticket, "Temporal has lost it") from None
                await asyncio.sleep(1)

    async def _submit(self, ticket: Ticket) -> WorkflowHandle[SessionWorkflow, None]:
        deadline = time.monotonic() + PATIENCE_SECONDS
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
                    message = f"Temporal at {self._temporal.address} did not take the turn: {error}. Mend that."
                    raise SeamlineError("UNREACHABLE", message) from None
            await asyncio.sleep(1)


class Lookout:
    """Tells the user what is amiss with the workers, once for all the turns that it concerns."""

    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._quiet_until = 0.0
        self._lacking: set[str] = set()

    def note_lack(self, tools: list[str]) -> None:
        if news := [tool for tool in tools if tool not in self._lacking]:
            self._lacking.update(news)
            logger.warning("The worker lacks these tools, so add them to its profile: %s.", ", ".join(news))

    async def explain_the_wait(self) -> None:
        if not self._is_due():
            return
        with suppress(RPCError):
            why = "They may be busy, or have just gone." if await self._temporal.workers() else "None is running."
            command = f"seamline --profile worker --set temporal.queue={shlex.quote(self._temporal.queue)}"
            logger.info("Waiting for a worker. %s To start one: %s", why, command)

    def explain_the_silence(self, patience: int) -> None:
        if self._is_due():
            logger.warning("Waiting up to %d s for Temporal at %s.", patience, self._temporal.address)

    def _is_due(self) -> bool:
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + QUIET_SECONDS
        return True


def _cause_of(failure: BaseException) -> str:
    while failure.__cause__ and not isinstance(failure, ApplicationError):
        failure = failure.__cause__
    if not isinstance(failure, ApplicationError):
        return f"it was stopped ({failure})"
    if failure.type == "NO_SESSION":
        return "a worker did not find the session. Give the workers the same database"
    return f"a worker failed with {failure.type}, and its own output says more"


def _given_up(ticket: Ticket, cause: str) -> SeamlineError:
    advice = f"Nothing is lost. To go on: --resume {ticket.session}"
    return SeamlineError("WORKER_LOST", f"the session's workflow gave the turn up: {cause}. {advice}")
