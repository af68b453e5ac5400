"""One task in the hands of a provider."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

from seamline._util import logger
from seamline._util.errors import SeamlineError, as_plugin_code
from seamline._util.events import EventType
from seamline._util.secrets import Secrets
from seamline.fs import Fs
from seamline.llm import TextDelta, Usage
from seamline.sessions import Denied, Permit, Session
from seamline.sessions.latest import DEPTH_VARIABLE as DEPTH_VARIABLE
from seamline.subagents.events import Outcome, Progress, Started, Status, ToolOutput, ToolUse
from seamline.subagents.options import Option, Options
from seamline.text import one_line

Value = TypeVar("Value")


class Job:
    """What a provider is given, and `subagents/run` middleware wraps."""

    agent: str  # The route.
    task: str
    options: Options  # Over the provider's defaults, and without those that it does not honour.
    session: Session  # The caller's.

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
        self._heard_at = time.monotonic()
        self._waits = 0
        self._trouble: str | None = None
        self._hidden: list[Secrets] = []
        self._has_worked = False

    def emit(self, event: Progress) -> None:
        """A `Usage` is what was spent since the last, and counts in the caller's turn at once."""
        self.touch()
        event = _masked_event(event, self.masked) if self._hidden else event
        if not isinstance(event, Started):
            self._has_worked, self._trouble = True, None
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
        self._log(EventType.SUBAGENT_EVENT, event=event.as_json())
        if self._on_event:
            self._on_event(_masked_event(event, self.session.secrets.masked))

    @property
    def answer(self) -> str:
        """The text that has been emitted since the last tool call."""
        return self.masked("".join(self._answer).strip())

    def hide(self, secrets: Mapping[str, str]) -> None:
        """Where one of these values turns up in an event or in the outcome, `$NAME` stands for it."""
        if secrets:
            self._hidden.append(Secrets(secrets))

    def masked(self, value: Value) -> Value:
        """Text or JSON, less those secrets."""
        for secrets in self._hidden:
            value = secrets.masked(value)
        return value

    @property
    def depth(self) -> int:
        """1 if its caller is no subagent."""
        inherited = os.environ.get(DEPTH_VARIABLE, "")
        return len(self.session.ancestors) + 1 + (int(inherited) if inherited.isdecimal() else 0)

    async def folder(self, fs: Fs) -> str:
        """The real path of its working directory. One outside the workspace needs approval."""
        place = await fs.resolve(self.session, self.options.cwd or ".")
        if self.options.cwd:
            found = await fs.stat(self.session, place.path)
            if not found or found.kind != "folder":
                raise SeamlineError("USAGE", f"there is no folder {place.path} for {self.agent}. Check its cwd.")
            await self.permit(place.permit("write" if place.zone == "outside" else "read"))
        return place.path

    def touch(self) -> None:
        """A sign of life, for the idle timeout. An event is one too."""
        self._heard_at = time.monotonic()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The idle timeout stands still in here, as it must while a person decides."""
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            self.touch()

    async def permit(self, permit: Permit) -> None:
        """Ask the caller's policy, and so perhaps the user, on the agent's behalf. Raises `Denied`."""
        try:
            with self.waiting():
                await self.session.permit(replace(permit, agent=self.agent, is_unforeseen=True))
        except Denied:
            self.note_refusal(f"{permit.action} {permit.target}")
            raise

    def note_refusal(self, deed: str) -> None:
        """For what was not allowed, which an agent may well pass over in its answer."""
        if (deed := one_line(self.session.masked(self.masked(deed)))) not in self.refused:
            self.refused.append(deed)

    def note_trouble(self, words: str) -> None:
        """For what the agent is trying to get over, as with a retry. The user is told, and a timeout repeats it."""
        self._trouble = one_line(self.masked(words), 500)
        logger.warning("%s: %s", self.agent, self._trouble)

    def ignore(self, option: Option, reason: str) -> None:
        """For an option that turns out not to be honoured. With `strict`, this raises."""
        if self.options.strict:
            raise SeamlineError(
                "UNSUPPORTED", f"{self.agent} cannot honour {option}: {reason}. Leave that option out, or drop strict."
            )
        self._ignored[option] = reason
        logger.warning("%s goes on without the option %s: %s.", self.agent, option, reason)

    async def _timed(self, doing: Coroutine[Any, Any, str | None]) -> str | None:
        options = self.options
        work = asyncio.create_task(as_plugin_code(doing))
        work.add_done_callback(lambda _: doing.close())  # It may never have been started.
        silence = [asyncio.create_task(self._silence(options.idle_timeout))] if options.idle_timeout else []
        try:
            with self.session._waiting_for_tool():
                done, _ = await asyncio.wait([work, *silence], timeout=options.timeout, return_when="FIRST_COMPLETED")
            was_waiting = self._waits > 0
        finally:
            await _stop(work, *silence)
            has_succeeded = not (work.cancelled() or work.exception())
            if self._usage is None and (self._has_worked or has_succeeded):
                self.emit(Usage())  # It did work, at a cost that is unknown.
        if work in done:
            return work.result()
        if done:
            cause, advice = f"was silent for {options.idle_timeout:g} s", "Raise its idle_timeout."
        else:
            cause, advice = f"was not done in {options.timeout:g} s", "Raise its timeout."
        if was_waiting:
            advice = "It was waiting for your answer."
        elif self._trouble:
            advice = f"It last said: {self._trouble}"
        raise SeamlineError("TIMEOUT", f"{self.agent} {cause}. {advice}")

    async def _silence(self, seconds: float) -> None:
        """Returns once there has been that much."""
        self.touch()
        while (left := seconds if self._waits else self._heard_at + seconds - time.monotonic()) > 0:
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


def _masked_event(event: Progress, masked: Callable[[Any], Any]) -> Progress:
    if isinstance(event, Usage):
        return event
    return replace(event, **{each.name: masked(getattr(event, each.name)) for each in fields(event)})


async def _stop(*tasks: asyncio.Task[str | None]) -> None:
    """A cancellation that comes meanwhile waits too, or it would cut their cleaning up short."""
    for task in tasks:
        task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)
    try:
        await asyncio.shield(ended)
    finally:
        await ended
