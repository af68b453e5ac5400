"""Runs one trial: a fresh workspace and world, the agent's turn, and then the task's check."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from seamline import SeamlineError, cli
from seamline._util import Json, event_types
from seamline.llm import ErrorCode
from seamline.sessions import Event, Session
from seamline.text import one_line
from seamline_plugins.commands.batch.attempt import AGENT_ERRORS, Attempt
from seamline_plugins.commands.batch.budget import Budget
from seamline_plugins.commands.batch.ledger import Ledger
from seamline_plugins.commands.batch.tasks import Task, digest
from seamline_plugins.commands.eval.arms import Arm
from seamline_plugins.commands.eval.task import EvalTask, Grade, TrialWorld
from seamline_plugins.commands.eval.workspace import fresh_session

MAX_ENTRIES, MAX_CHARACTERS = 200, 4000  # Of a transcript, and of each entry. The session's log has everything.
MAX_SILENCE = 60  # At a task's timeout, a request that has been silent for this many seconds is the server's fault.
_OUTAGES = {*get_args(ErrorCode), "UNREACHABLE", "UNAVAILABLE", "STORAGE"} - {*AGENT_ERRORS}


@dataclass(frozen=True, slots=True)
class Trial(Task):
    arm: Arm
    spec: EvalTask
    number: int

    @property
    def group(self) -> str:
        return self.arm.name


def make_trials(arms: Sequence[Arm], tasks: Sequence[EvalTask], count: int) -> Iterator[Trial]:
    """The arms take turns, so that a run which stops early has whole pairs, and a slow hour affects all arms alike."""
    for number in range(1, count + 1):
        for task in tasks:
            for arm in arms:
                fingerprint = digest([arm.fingerprint(task), task.fingerprint])
                id = digest([arm.name, task.name, number, fingerprint])
                yield Trial(id, 0, fingerprint, task.ask, None, None, None, None, None, arm, task, number)


class TrialAttempt(Attempt):
    """`error` is a failure of the model's server or of the world. The agent's own failure is only a `stop`."""

    task: Trial

    def __init__(self, ledger: Ledger, budget: Budget, task: Task) -> None:
        super().__init__(task, ledger, budget)
        self._grade: Grade | None = None
        self._stop_reason: SeamlineError | None = None
        self._transcript: deque[tuple[str, str]] = deque(maxlen=MAX_ENTRIES)
        self._entries = 0
        self._outside_error: SeamlineError | None = None  # This becomes `error` when the turn has ended.
        self._silent_since: float | None = None
        self._is_retrying = False

    @property
    def label(self) -> str:
        trial = self.task
        return f"{trial.spec.name}, {trial.arm.name}" + (f", session {self.session_id}" if self.session_id else "")

    def result(self) -> Json:
        trial, stop = self.task, self._stop_reason
        grade = None if self.error else self._grade
        skipped = [("note", f"{self._entries - MAX_ENTRIES:,} earlier entries are left out.")]
        transcript = skipped * (self._entries > MAX_ENTRIES) + list(self._transcript)
        return {
            "id": trial.id,
            "arm": trial.arm.name,
            "task": trial.spec.name,
            "trial": trial.number,
            "done": grade and grade.is_done,
            "reward": grade and grade.reward,
            **super().result(),
            "stop": stop and {"code": stop.code, "message": stop.message},
            "check": grade and _shorten(grade.report),
            "transcript": None if grade and grade.is_done else transcript,
        }

    async def _run(self) -> bool:
        task = self.task.spec
        async with fresh_session(self.task.arm, task, self._open_session) as (profile, session):
            world, fs = TrialWorld(profile.service("subprocess"), session), profile.service("fs")
            scratch = await fs.scratch(session)
            await task.set_up(world)
            if not await self._ask_agent(profile, session):
                return False
            if self.error and self.error.code not in AGENT_ERRORS:
                return True
            # An error must not depend on the grade. If only failed trials ran again, every arm would end at 100%.
            self._stop_reason, self.error = self._stop_reason or self.error, self._outside_error
            if not self.error:
                grade = await task.check(world, self._text)
                self._grade = grade._replace(report=session.masked(grade.report))
            if await fs.scratch(session) != scratch:  # A lost world starts again, with another scratch folder.
                self.error = SeamlineError("UNREACHABLE", "the world was lost during the trial.")
        return True

    async def _ask_agent(self, profile: cli.Composition, session: Session) -> bool:
        seconds = self.task.spec.timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                return await self._run_turn(profile.service("agent"), session, self.task.text)
        except TimeoutError:
            if not (timeout.expired() and seconds):
                raise
        silence = time.monotonic() - self._silent_since if self._silent_since else 0
        if self._is_retrying or silence >= min(MAX_SILENCE, seconds / 2):
            self._outside_error = SeamlineError(
                "TIMEOUT", "the task's time ran out while the model's server gave no reply."
            )
        self._stop_reason = SeamlineError("TIMEOUT", f"the task allows {seconds:g} s.")
        return True

    def _on_event(self, event: Event) -> None:
        cost = self.stats.cost
        super()._on_event(event)
        if self.stats.cost != cost:  # An interrupted trial starts again, but what it has cost still counts.
            self._ledger.append_entry(self.task.key, self.entry("started"))
        self._watch_for_outside_errors(event)
        for role, text in _entries_of(event):
            self._entries += 1
            self._transcript.append((role, _shorten(text)))

    def _watch_for_outside_errors(self, event: Event) -> None:
        """Notice the failures that do not end the turn, and that are not the agent's fault."""
        match event.type, event.data:
            case event_types.REQUEST_SENT, _:
                self._silent_since = self._silent_since or time.monotonic()
            case event_types.REQUEST_RETRY, _:
                self._is_retrying = True
            case (event_types.ASSISTANT_CHUNK | event_types.ASSISTANT_MESSAGE | event_types.TOOL_CALL, _):
                self._silent_since, self._is_retrying = None, False
            case event_types.SUBAGENT_END, {"error": {"code": code, "message": message}} if code in _OUTAGES:
                self._outside_error = SeamlineError(code, f"a subagent failed: {message}")
            case event_types.GUARD_BROKEN, {"message": message}:
                self._outside_error = SeamlineError("BAD_PLUGIN", one_line(message, 500))


def _entries_of(event: Event) -> Iterator[tuple[str, str]]:
    roles = {
        event_types.USER_MESSAGE: "user",
        event_types.ASSISTANT_MESSAGE: "model",
        event_types.TOOL_RESULT: "result",
    }
    if event.type == event_types.TOOL_CALL:
        yield "call", f"{event.data['name']} {event.data['arguments']}"
    elif role := roles.get(event.type):
        text = "".join(block["text"] for block in event.data["content"] if block["type"] == "text")
        if text or role == "result":
            yield role, text


def _shorten(text: str) -> str:
    half, excess = MAX_CHARACTERS // 2, len(text) - MAX_CHARACTERS
    return f"{text[:half]}\n[{excess:,} characters are left out.]\n{text[-half:]}" if excess > 0 else text
