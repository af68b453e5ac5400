"""Takes one task to its result: in a new session, or in the one that an earlier run left."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal

from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline._util.events import EventType
from seamline._util.output import Output
from seamline._util.secrets import without_secrets
from seamline.agent import Agent, Result
from seamline.cli.batch.budget import Budget
from seamline.cli.batch.ledger import Entry, Ledger, earlier_try
from seamline.cli.batch.records import Record
from seamline.cli.batch.settings import Settings, difference
from seamline.cli.batch.tasks import Task
from seamline.llm import Thinking, Usage
from seamline.sessions import Event, Session, Sessions

GO_ON = "You were interrupted. Go on with the task from where you stopped, and do not repeat what is already done."
POLL_SECONDS = 1
LOST_SESSION = ("NO_SESSION", "SESSION_DAMAGED")


class Tally:
    def __init__(self) -> None:
        self.cost = 0.0  # Without what is unknown.
        self.calls = 0
        self.refused = 0
        self.ending: dict[str, Any] = {}  # How the last turn ended, if it has.

    @staticmethod
    async def of(sessions: Sessions, id: str) -> "Tally":
        tally = Tally()
        async for event in sessions.read(id):
            tally.add(event)
        return tally

    def add(self, event: Event) -> None:
        self.cost += cost_of(event) or 0
        match event.type:
            case EventType.TOOL_CALL:
                self.calls += 1
            case EventType.TOOL_DENIED:
                self.refused += 1
            case EventType.TURN_START:
                self.ending = {}
            case EventType.TURN_END:
                self.ending = event.data


def cost_of(event: Event) -> float | None:
    """None is unknown."""
    if event.type in (EventType.ASSISTANT_MESSAGE, EventType.USAGE_EXTRA) or (
        event.type == EventType.TOOL_RESULT and "usage" in event.data
    ):
        cost: float | None = event.data.get("usage", {}).get("cost")
        return cost
    return 0


@dataclass(frozen=True)
class Means:
    """What all attempts share."""

    agent: Agent
    sessions: Sessions
    ledger: Ledger
    budget: Budget
    settings: dict[str, Settings]  # By the key of each task.
    on_busy: Callable[[], None]


class Attempt:
    def __init__(self, task: Task, means: Means) -> None:
        self.task = task
        self.session_id: str | None = None
        self.settings = means.settings[task.key]
        self.tally = Tally()
        self.error: SeamlineError | None = None
        self._means = means
        self._text = ""
        self._output: Any = None
        self._model: str | None = None
        self._usage = Usage(cost=0.0)
        self._turn: asyncio.Task[Result] | None = None

    async def run(self) -> bool:
        """Whether it came to an end, which may be an `error`. It does not if the budget stops it."""
        try:
            if earlier := earlier_try(self.task, self._means.ledger):
                return await self._go_on(earlier)
            return await self._start()
        except Exception as cause:
            logger.debug("the task failed", exc_info=True)
            self.error = SeamlineError.of(cause)
            return True

    def result(self) -> Record:
        task, error = self.task, self.error
        return {
            "id": task.id,
            "line": task.line,
            "outcome": "failed" if error else "completed",
            "text": self._text,
            **({"output": self._output} if task.schema else {}),
            "error": error and {"code": error.code, "message": error.message},
            "refused": self.tally.refused,
            "usage": self._usage.figures(),
            "model": self._model,
            "session": self.session_id,
            "task": without_secrets(task.text),
            "meta": task.meta,
            "fingerprint": task.fingerprint,
        }

    async def _start(self) -> bool:
        self.session_id, self.tally = None, Tally()
        async with self._opened(None) as session:
            await session.sync()  # The journal must not name a session that a crash could take back.
            self.session_id = session.id
            return await self._take_turn(session)

    async def _go_on(self, earlier: Entry) -> bool:
        self.session_id, has_stalled = earlier.session, earlier.state == "stalled"
        before = earlier.settings or {}
        if not earlier.session or before.get("folder") not in (None, self.settings["folder"]):
            return await self._start()
        try:
            async with self._opened(earlier.session) as session:
                self.tally = await Tally.of(self._means.sessions, session.id)
                self._means.budget.count(session.id, self.tally.cost)
                is_news = not has_stalled and session.history.turn > earlier.turns
                # What the log holds is no answer under other settings.
                has_changed = difference({"model": session.history.model} | before, self.settings, False)
                if not has_changed and self._take_logged_ending(session) and (is_news or not self.error):
                    return True
                if self.tally.calls or not (has_stalled or has_changed):
                    return await self._take_turn(session, self.settings["model"] if has_changed else None)
        except SeamlineError as error:
            if not (has_stalled and error.code in LOST_SESSION):
                raise
        # With nothing that could be done twice, the model had better see the task just as it was written.
        return await self._start()

    async def _take_turn(self, session: Session, model: str | None = None) -> bool:
        task, means = self.task, self._means
        self._text, self._output, self.error = "", None, None
        if means.budget.is_used_up:
            return False
        started = Entry("started", task.fingerprint, session.id, session.history.turn, self.tally.cost, self.settings)
        await means.ledger.note(task.key, started)
        message = GO_ON if session.history.messages else task.text
        session._started_by = "batch"
        thinking: Thinking | Literal["profile"] = task.thinking or "profile"
        turn = means.agent.run(session, message, task.model or model, schema=task.schema, thinking=thinking)
        self._turn = asyncio.create_task(turn)
        means.budget.stoppers[session.id] = self._stop
        try:
            result = await self._turn
        except asyncio.CancelledError:
            this = asyncio.current_task()
            if this and this.cancelling():
                raise
            return self._take_logged_ending(session)  # The budget stopped it, but perhaps too late.
        finally:
            self._turn = None
            del means.budget.stoppers[session.id]
        self._take_ending(result.text, result.error)
        return True

    def _take_logged_ending(self, session: Session) -> bool:
        if self.tally.ending.get("outcome") not in ("completed", "failed"):
            return False
        messages, error = session.history.messages, self.tally.ending.get("error")
        text = messages[-1].text if messages and messages[-1].role == "assistant" else ""
        self._take_ending(text, SeamlineError(error["code"], error["message"]) if error else None)
        return True

    def _take_ending(self, text: str, error: SeamlineError | None) -> None:
        self._text, self.error = text, error
        if self.task.schema and not error:
            try:
                self._output = Output(self.task.schema).parse(text)
            except SeamlineError as bad_output:
                self.error = bad_output

    def _on_event(self, event: Event) -> None:
        if event.type == EventType.ASSISTANT_CHUNK or not (self._turn and self.session_id):
            return
        budget = self._means.budget
        self.tally.add(event)
        budget.count(self.session_id, self.tally.cost)
        if cost_of(event) is None:
            budget.has_met_unknown_cost = True
        # Not at once: a reply on its way is paid for anyway, and a command should not be left half done.
        # Subagents' requests are in other logs, and show here only as extra usage.
        if event.type in (EventType.REQUEST_SENT, EventType.USAGE_EXTRA) and budget.is_used_up:
            self._stop()

    def _stop(self) -> None:
        if self._turn and not self._turn.cancelling():
            self._turn.cancel()

    @asynccontextmanager
    async def _opened(self, resume: str | None) -> AsyncIterator[Session]:
        """Waits while the session is busy, as when a worker goes on with the turn of a batch that was killed."""
        cwd = os.path.realpath(self.task.folder)
        async with AsyncExitStack() as stack:
            while True:
                try:
                    opening = self._means.sessions.open(resume=resume, cwd=cwd, on_event=self._on_event)
                    session = await stack.enter_async_context(opening)
                    break
                except SeamlineError as error:
                    if error.code != "SESSION_BUSY":
                        raise
                self._means.on_busy()
                await asyncio.sleep(POLL_SECONDS)
            try:
                yield session
            finally:
                self._usage, self._model = session.history.usage, session.history.model
