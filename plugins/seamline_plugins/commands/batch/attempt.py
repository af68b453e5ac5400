"""Runs a task's turn within the budget, and keeps what the task's result needs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from typing import Literal

from seamline import SeamlineError
from seamline._util import Json, event_types, logger
from seamline.agent import Agent, Result
from seamline.llm import Thinking, Usage
from seamline.sessions import Event, Session, Sessions
from seamline_plugins.commands.batch.budget import Budget
from seamline_plugins.commands.batch.ledger import Entry, Ledger, State
from seamline_plugins.commands.batch.progress import report
from seamline_plugins.commands.batch.settings import Settings
from seamline_plugins.commands.batch.tasks import Task

POLL_SECONDS = 1
LOST_SESSION = ("NO_SESSION", "SESSION_DAMAGED")
_LIMIT_ERRORS = ("BUDGET", "MAX_STEPS", "MAX_TOKENS", "REPEATED_CALL")
_REPLY_ERRORS = ("BAD_CALL", "BAD_OUTPUT", "NO_ANSWER", "GAVE_UP")
AGENT_ERRORS = (*_LIMIT_ERRORS, *_REPLY_ERRORS, "CONTENT_FILTER", "CONTEXT_OVERFLOW", "DENIED")  # Never an outage.
_BUSY = "Waiting for sessions that are in use elsewhere. A worker may still be running a turn of an earlier run."
_report_once = cache(report)


class SessionStats:
    """The totals that a session's history does not keep, added up from the session's events."""

    def __init__(self) -> None:
        self.cost = 0.0  # Unknown costs are left out.
        self.calls = 0
        self.refused = 0
        self.ending: Json = {}  # How the last turn ended. Empty while a turn is open.

    @staticmethod
    async def of(sessions: Sessions, id: str) -> "SessionStats":
        stats = SessionStats()
        async for event in sessions.read(id):
            stats.add(event)
        return stats

    def add(self, event: Event) -> None:
        self.cost += _cost_of(event) or 0
        match event.type:
            case event_types.TOOL_CALL:
                self.calls += 1
            case event_types.TOOL_DENIED:
                self.refused += 1
            case event_types.TURN_START:
                self.ending = {}
            case event_types.TURN_END:
                self.ending = event.data


def _cost_of(event: Event) -> float | None:
    """Return what the event cost, or None if the cost is unknown."""
    is_paid_tool = event.type == event_types.TOOL_RESULT and "usage" in event.data
    if is_paid_tool or event.type in (event_types.ASSISTANT_MESSAGE, event_types.USAGE_EXTRA):
        cost: float | None = event.data.get("usage", {}).get("cost")
        return cost
    return 0


class Attempt:
    """One try at a task. A subclass says where the turn runs, and what the result is."""

    def __init__(self, task: Task, ledger: Ledger, budget: Budget, settings: Settings | None = None) -> None:
        self.task, self.settings = task, settings
        self.session_id: str | None = None
        self.stats = SessionStats()
        self.error: SeamlineError | None = None
        self._ledger, self._budget = ledger, budget
        self._text = ""
        self._citations: list[Json] = []
        self._model: str | None = None
        self._usage = Usage(cost=0.0)
        self._turn: asyncio.Task[Result] | None = None

    @property
    def label(self) -> str:
        """What a message about this attempt starts with."""
        raise NotImplementedError

    async def run(self) -> bool:
        """Return True if the task ended, perhaps with an `error`, and False if the budget stopped it."""
        try:
            return await self._run()
        except Exception as cause:
            logger.debug("the task failed", exc_info=True)
            self.error = SeamlineError.of(cause)
            return True

    def result(self) -> Json:
        return {
            "outcome": "failed" if self.error else "completed",
            "text": self._text,
            **({"citations": self._citations} if self._citations else {}),
            "error": self.error and {"code": self.error.code, "message": self.error.message},
            "refused": self.stats.refused,
            "usage": self._usage.figures(),
            "model": self._model,
            "session": self.session_id,
            "fingerprint": self.task.fingerprint,
        }

    def entry(self, state: State, turns: int = 0) -> Entry:
        return Entry(state, self.task.fingerprint, self.session_id, turns, self.stats.cost, self.settings)

    async def _run(self) -> bool:
        raise NotImplementedError

    async def _run_turn(self, agent: Agent, session: Session, message: str, model: str | None = None) -> bool:
        task = self.task
        self._text, self.error = "", None
        if self._budget.is_used_up:
            return False
        await self._ledger.add_entry(task.key, self.entry("started", session.history.turn))
        session._started_by = "batch"  # So that --continue skips this session.
        thinking: Thinking | Literal["profile"] = task.thinking or "profile"
        turn = agent.run(session, message, task.model or model, schema=task.schema, thinking=thinking)
        self._turn = asyncio.create_task(turn)
        self._budget.stoppers[session.id] = self._stop
        try:
            result = await self._turn
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            return self._use_logged_ending(session)  # The budget cancelled the turn, but the turn may have ended first.
        finally:
            self._turn = None
            del self._budget.stoppers[session.id]
        self._set_ending(result.text, result.error)
        return True

    def _use_logged_ending(self, session: Session) -> bool:
        """Take the result from the log. Return False if the last turn neither completed nor failed."""
        if self.stats.ending.get("outcome") not in ("completed", "failed"):
            return False
        messages, error = session.history.messages, self.stats.ending.get("error")
        text = messages[-1].text if messages and messages[-1].role == "assistant" else ""
        self._set_ending(text, SeamlineError(error["code"], error["message"]) if error else None)
        return True

    def _set_ending(self, text: str, error: SeamlineError | None) -> None:
        self._text, self.error = text, error

    def _on_event(self, event: Event) -> None:
        if event.type == event_types.ASSISTANT_CHUNK or not (self._turn and self.session_id):
            return
        budget = self._budget
        self.stats.add(event)
        budget.count(self.session_id, self.stats.cost)
        if _cost_of(event) is None:
            budget.has_unknown_cost = True
        # Stop only at a request, because a reply in progress is already paid for, and a command should finish.
        # A subagent's requests are in another log, and appear here only as extra usage.
        if event.type in (event_types.REQUEST_SENT, event_types.USAGE_EXTRA) and budget.is_used_up:
            self._stop()

    def _stop(self) -> None:
        if self._turn and not self._turn.cancelling():
            self._turn.cancel()

    @asynccontextmanager
    async def _open_session(self, sessions: Sessions, cwd: str, resume: str | None = None) -> AsyncIterator[Session]:
        """Open a session, waiting while it is busy. A worker may still be running the turn of a killed batch."""
        async with AsyncExitStack() as stack:
            while True:
                try:
                    opening = sessions.open(resume=resume, cwd=cwd, on_event=self._on_event)
                    session = await stack.enter_async_context(opening)
                    break
                except SeamlineError as error:
                    if error.code != "SESSION_BUSY":
                        raise
                _report_once(_BUSY)
                await asyncio.sleep(POLL_SECONDS)
            if not resume:
                await session.sync()  # The journal must not name a session that a crash could lose.
                self.session_id = session.id
            try:
                yield session
            finally:
                self._usage, self._model = session.history.usage, session.history.model
                self._citations = [vars(each) for each in session.history.citations]
