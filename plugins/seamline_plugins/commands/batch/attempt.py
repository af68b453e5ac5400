"""Runs one task to its result, in a new session or in the session that an earlier run left."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from seamline import SeamlineError
from seamline._util import Json, event_types, logger
from seamline._util.output import Output
from seamline._util.secrets import without_secrets
from seamline.agent import Agent, Result
from seamline.llm import Thinking, Usage
from seamline.sessions import Event, Session, Sessions
from seamline_plugins.commands.batch.budget import Budget
from seamline_plugins.commands.batch.ledger import Entry, Ledger, State
from seamline_plugins.commands.batch.progress import report
from seamline_plugins.commands.batch.settings import Settings, describe_difference
from seamline_plugins.commands.batch.tasks import Task

RESUME_PROMPT = (
    "You were interrupted. Go on with the task from where you stopped, and do not repeat what is already done."
)
POLL_SECONDS = 1
LOST_SESSION = ("NO_SESSION", "SESSION_DAMAGED")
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


@dataclass(frozen=True)
class BatchContext:
    """What all the attempts of a run share."""

    agent: Agent
    sessions: Sessions
    ledger: Ledger
    budget: Budget
    settings: dict[str, Settings]  # By the key of each task.


class Attempt:
    def __init__(self, task: Task, batch: BatchContext) -> None:
        self.task = task
        self.session_id: str | None = None
        self.settings = batch.settings[task.key]
        self.stats = SessionStats()
        self.error: SeamlineError | None = None
        self._batch = batch
        self._text = ""
        self._output: Any = None
        self._model: str | None = None
        self._usage = Usage(cost=0.0)
        self._turn: asyncio.Task[Result] | None = None

    async def run(self) -> bool:
        """Return True if the task ended, perhaps with an `error`, and False if the budget stopped it."""
        try:
            if earlier := self._batch.ledger.unfinished_entry(self.task):
                return await self._resume(earlier)
            return await self._start()
        except Exception as cause:
            logger.debug("the task failed", exc_info=True)
            self.error = SeamlineError.of(cause)
            return True

    def result(self) -> Json:
        task, error = self.task, self.error
        return {
            "id": task.id,
            "line": task.line,
            "outcome": "failed" if error else "completed",
            "text": self._text,
            **({"output": self._output} if task.schema else {}),
            "error": error and {"code": error.code, "message": error.message},
            "refused": self.stats.refused,
            "usage": self._usage.figures(),
            "model": self._model,
            "session": self.session_id,
            "task": without_secrets(task.text),
            "meta": task.meta,
            "fingerprint": task.fingerprint,
        }

    def entry(self, state: State, turns: int = 0) -> Entry:
        return Entry(state, self.task.fingerprint, self.session_id, turns, self.stats.cost, self.settings)

    async def _start(self) -> bool:
        self.session_id, self.stats = None, SessionStats()
        async with self._open_session(None) as session:
            await session.sync()  # The journal must not name a session that a crash could lose.
            self.session_id = session.id
            return await self._run_turn(session)

    async def _resume(self, earlier: Entry) -> bool:
        self.session_id, has_stalled = earlier.session, earlier.state == "stalled"
        before = earlier.settings or {}
        if not earlier.session or before.get("folder") not in (None, self.settings["folder"]):
            return await self._start()
        try:
            async with self._open_session(earlier.session) as session:
                self.stats = await SessionStats.of(self._batch.sessions, session.id)
                self._batch.budget.count(session.id, self.stats.cost)
                has_new_turn = not has_stalled and session.history.turn > earlier.turns
                # An answer in the log does not count if the settings have changed.
                has_changed = describe_difference({"model": session.history.model} | before, self.settings, False)
                if not has_changed and self._use_logged_ending(session) and (has_new_turn or not self.error):
                    return True
                if self.stats.calls or not (has_stalled or has_changed):
                    return await self._run_turn(session, self.settings["model"] if has_changed else None)
        except SeamlineError as error:
            if not (has_stalled and error.code in LOST_SESSION):
                raise
        # Starting again repeats no tool call, and a new session shows the model the task exactly as it was written.
        return await self._start()

    async def _run_turn(self, session: Session, model: str | None = None) -> bool:
        task, batch = self.task, self._batch
        self._text, self._output, self.error = "", None, None
        if batch.budget.is_used_up:
            return False
        await batch.ledger.add_entry(task.key, self.entry("started", session.history.turn))
        message = RESUME_PROMPT if session.history.messages else task.text
        session._started_by = "batch"  # So that --continue skips this session.
        thinking: Thinking | Literal["profile"] = task.thinking or "profile"
        turn = batch.agent.run(session, message, task.model or model, schema=task.schema, thinking=thinking)
        self._turn = asyncio.create_task(turn)
        batch.budget.stoppers[session.id] = self._stop
        try:
            result = await self._turn
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            return self._use_logged_ending(session)  # The budget cancelled the turn, but the turn may have ended first.
        finally:
            self._turn = None
            del batch.budget.stoppers[session.id]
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
        if self.task.schema and not error:
            try:
                self._output = Output(self.task.schema).parse(text)
            except SeamlineError as bad_output:
                self.error = bad_output

    def _on_event(self, event: Event) -> None:
        if event.type == event_types.ASSISTANT_CHUNK or not (self._turn and self.session_id):
            return
        budget = self._batch.budget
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
    async def _open_session(self, resume: str | None) -> AsyncIterator[Session]:
        """Open a session, waiting while it is busy. A worker may still be running the turn of a killed batch."""
        cwd = os.path.realpath(self.task.folder)
        async with AsyncExitStack() as stack:
            while True:
                try:
                    opening = self._batch.sessions.open(resume=resume, cwd=cwd, on_event=self._on_event)
                    session = await stack.enter_async_context(opening)
                    break
                except SeamlineError as error:
                    if error.code != "SESSION_BUSY":
                        raise
                _report_once(_BUSY)
                await asyncio.sleep(POLL_SECONDS)
            try:
                yield session
            finally:
                self._usage, self._model = session.history.usage, session.history.model
