"""One task in the hands of a provider, and how it ended."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from seamline.errors import SeamlineError
from seamline.fs import Fs
from seamline.llm import TextDelta, Usage
from seamline.sessions import Denied, Permit, Session
from seamline.subagents.events import Progress, Started, ToolOutput, ToolUse
from seamline.subagents.options import Option, Options
from seamline.text import one_line

DEPTH_VARIABLE = "SEAMLINE_SUBAGENT_DEPTH"  # So that the count goes on in a Seamline that an agent CLI starts.

Status = Literal["completed", "failed", "timeout", "cancelled"]


@dataclass(frozen=True)
class Outcome:
    """How a task ended. Only the log ever sees one that was cancelled."""

    status: Status
    answer: str  # The text after its last tool call. After a failure, as far as it got.
    session_id: str | None
    usage: Usage
    _: KW_ONLY
    error: SeamlineError | None = None
    model: str | None = None
    ignored: Mapping[str, str] = field(default_factory=dict)  # The options that were not honoured, and why not.
    refused: Sequence[str] = ()  # What it was not allowed to do, and may have left undone.

    def as_json(self) -> dict[str, Any]:
        error = self.error and {"code": self.error.code, "message": self.error.message}
        return vars(self) | {"usage": self.usage.figures(), "error": error}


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
        self._has_worked = False

    def emit(self, event: Progress) -> None:
        """A `Usage` is what was spent since the last, and counts in the caller's turn at once."""
        self.touch()
        self._has_worked |= not isinstance(event, Started)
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
        self._log("subagent/event", event=event.as_json())
        if self._on_event:
            self._on_event(event)

    @property
    def answer(self) -> str:
        """The text that has been emitted since the last tool call."""
        return "".join(self._answer).strip()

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
                await self.session.permit(replace(permit, agent=self.agent))
        except Denied:
            self.note_refusal(f"{permit.action} {permit.target}")
            raise

    def note_refusal(self, deed: str) -> None:
        """For what was not allowed, which an agent may well pass over in its answer."""
        if (deed := one_line(deed)) not in self.refused:
            self.refused.append(deed)

    def ignore(self, option: Option, reason: str) -> None:
        """For an option that turns out not to be honoured. With `strict`, this raises."""
        if self.options.strict:
            raise SeamlineError(
                "UNSUPPORTED", f"{self.agent} cannot honour {option}: {reason}. Leave it out, or strict."
            )
        self._ignored[option] = reason
        logging.getLogger("seamline").warning("%s goes on without the option %s: %s.", self.agent, option, reason)

    async def _silence(self, seconds: float) -> None:
        """Returns once there has been that much."""
        self.touch()
        while (left := seconds if self._waits else self._heard_at + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def _outcome(self, status: Status, answer: str | None = None, error: SeamlineError | None = None) -> Outcome:
        return Outcome(
            status,
            self.answer if answer is None else answer,
            self._started.session_id,
            self._usage or Usage(),
            error=error,
            model=self._started.model,
            ignored=self._ignored,
            refused=self.refused,
        )

    def _log(self, type: str, /, **data: Any) -> None:
        self.session.append(type, {"id": self._id, "agent": self.agent, **data})
