"""`Job`: one task while a provider runs it."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

from seamline._util import event_types, logger
from seamline._util.errors import SeamlineError, as_plugin_code
from seamline._util.secrets import Secrets
from seamline.fs import Fs
from seamline.llm import TextDelta, Usage
from seamline.sessions import Denied, Permit, Session
from seamline.sessions.session import DEPTH_VARIABLE
from seamline.subagents.events import Outcome, Progress, Started, Status, ToolOutput, ToolUse
from seamline.subagents.options import Option, Options
from seamline.text import one_line

Value = TypeVar("Value")


class Job:
    """One task. A provider's `run` receives the job, and reports its progress through the job's methods."""

    agent: str  # The agent's name, which is its route.
    task: str
    options: Options  # Merged with the provider's defaults. Unsupported options are removed.
    session: Session  # The caller's session.

    def __init__(
        self, agent: str, task: str, options: Options, session: Session, on_event: Callable[[Progress], object] | None
    ) -> None:
        self.agent, self.task, self.options, self.session = agent, task, options, session
        self.refused: list[str] = []
        self._id = os.urandom(4).hex()
        self._on_event = on_event
        self._started = Started()
        self._answer: list[str] = []
        self._usage: Usage | None = None
        self._ignored: dict[str, str] = {}
        self._last_activity = time.monotonic()
        self._pauses = 0
        self._last_problem: str | None = None
        self._secrets: list[Secrets] = []
        self._has_worked = False

    def emit(self, event: Progress) -> None:
        """Log an event, and pass it to the caller. A `Usage` adds to earlier usage, and counts in the turn at once."""
        self.touch()
        event = _mask_event(event, self.masked) if self._secrets else event
        if not isinstance(event, Started):
            self._has_worked, self._last_problem = True, None
        if isinstance(event, TextDelta):
            self._answer.append(event.text)
        elif isinstance(event, ToolUse | ToolOutput):
            self._answer.clear()
        elif isinstance(event, Usage):
            self._usage = self._usage + event if self._usage else event
            self.session.log_usage(event, "subagent")
        elif isinstance(event, Started):
            known = Started(event.session_id or self._started.session_id, event.model or self._started.model)
            if known == self._started:
                return
            self._started = known
        self._log(event_types.SUBAGENT_EVENT, event=event.as_json())
        if self._on_event:
            self._on_event(_mask_event(event, self.session.secrets.masked))

    @property
    def answer(self) -> str:
        """The text that has been emitted since the last tool call."""
        return self.masked("".join(self._answer).strip())

    def hide(self, secrets: Mapping[str, str]) -> None:
        """Replace each of these values with `$NAME` in later events and in the outcome."""
        if secrets:
            self._secrets.append(Secrets(secrets))

    def masked(self, value: Value) -> Value:
        """Return text or JSON with the secrets from `hide` replaced."""
        for secrets in self._secrets:
            value = secrets.masked(value)
        return value

    @property
    def depth(self) -> int:
        """The nesting level, which is 1 if the caller is not a subagent."""
        inherited = os.environ.get(DEPTH_VARIABLE, "")
        return len(self.session.ancestors) + 1 + (int(inherited) if inherited.isdecimal() else 0)

    async def folder(self, fs: Fs) -> str:
        """Return the real path of the task's working directory. A folder outside the workspace needs approval."""
        place = await fs.resolve(self.session, self.options.cwd or ".")
        if self.options.cwd:
            found = await fs.stat(self.session, place.path)
            if not found or found.kind != "folder":
                raise SeamlineError("USAGE", f"there is no folder {place.path} for {self.agent}. Check its cwd.")
            await self.permit(place.permit("write" if place.zone == "outside" else "read"))
        return place.path

    def touch(self) -> None:
        """Reset the idle timeout. `emit` does this too."""
        self._last_activity = time.monotonic()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Pause the idle timeout inside this block, for example while a person decides."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.touch()

    async def permit(self, permit: Permit) -> None:
        """Ask the caller's approval policy on the agent's behalf. The policy may ask the user. Raises `Denied`."""
        try:
            with self.waiting():
                await self.session.permit(replace(permit, agent=self.agent, is_unforeseen=True))
        except Denied:
            self.note_refusal(f"{permit.action} {permit.target}")
            raise

    def note_refusal(self, deed: str) -> None:
        """Add an action to `Outcome.refused`, because the agent's answer may not mention the refusal."""
        if (deed := one_line(self.session.masked(self.masked(deed)))) not in self.refused:
            self.refused.append(deed)

    def note_trouble(self, words: str) -> None:
        """Warn the user of a problem that the agent is retrying. A later timeout error repeats the warning."""
        self._last_problem = one_line(self.masked(words), 500)
        logger.warning("%s: %s", self.agent, self._last_problem)

    def ignore(self, option: Option, reason: str) -> None:
        """Report that an option cannot be honoured after all. With the option `strict`, this raises."""
        if self.options.strict:
            raise SeamlineError(
                "UNSUPPORTED", f"{self.agent} cannot honour {option}: {reason}. Leave that option out, or drop strict."
            )
        self._ignored[option] = reason
        logger.warning("%s goes on without the option %s: %s.", self.agent, option, reason)

    async def _run_with_timeouts(self, coroutine: Coroutine[Any, Any, str | None]) -> str | None:
        options = self.options
        work = asyncio.create_task(as_plugin_code(coroutine))
        work.add_done_callback(lambda _: coroutine.close())  # The coroutine may never have started.
        idle = [asyncio.create_task(self._wait_until_idle(options.idle_timeout))] if options.idle_timeout else []
        try:
            with self.session._waiting_for_tool():
                done, _ = await asyncio.wait([work, *idle], timeout=options.timeout, return_when="FIRST_COMPLETED")
            was_waiting = self._pauses > 0
        finally:
            await _cancel_and_wait(work, *idle)
            has_succeeded = not (work.cancelled() or work.exception())
            if self._usage is None and (self._has_worked or has_succeeded):
                self.emit(Usage())  # The agent did some work, at an unknown cost.
        if work in done:
            return work.result()
        if done:
            cause, advice = f"was silent for {options.idle_timeout:g} s", "Raise its idle_timeout."
        else:
            cause, advice = f"was not done in {options.timeout:g} s", "Raise its timeout."
        if was_waiting:
            advice = "It was waiting for your answer."
        elif self._last_problem:
            advice = f"It last said: {self._last_problem}"
        raise SeamlineError("TIMEOUT", f"{self.agent} {cause}. {advice}")

    async def _wait_until_idle(self, seconds: float) -> None:
        self.touch()
        while (left := seconds if self._pauses else self._last_activity + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def _outcome(self, status: Status, answer: str | None = None, error: SeamlineError | None = None) -> Outcome:
        return Outcome(
            status,
            self.session.masked(self.answer if answer is None else self.masked(answer)),
            self._started.session_id,
            self._usage or Usage(),
            error=error,
            model=self._started.model,
            ignored=self._ignored,
            refused=self.refused,
        )

    def _log(self, type: str, /, **data: Any) -> None:
        self.session.append(type, {"id": self._id, "agent": self.agent, **data})


def _mask_event(event: Progress, masked: Callable[[Any], Any]) -> Progress:
    if isinstance(event, Usage):
        return event
    return replace(event, **{each.name: masked(getattr(event, each.name)) for each in fields(event)})


async def _cancel_and_wait(*tasks: asyncio.Task[str | None]) -> None:
    """Cancel the tasks, and wait for their cleanup even if this task is cancelled too."""
    for task in tasks:
        task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)
    try:
        await asyncio.shield(ended)
    finally:
        await ended
