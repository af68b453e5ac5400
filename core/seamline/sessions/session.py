"""An open session, and the permits that its tools ask for."""

from __future__ import annotations

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from dataclasses import KW_ONLY, dataclass, replace
from time import time_ns
from typing import Any, Literal, TypeVar

from seamline._util import event_types, logger
from seamline._util.closing import close_with_timeout
from seamline._util.errors import PluginCode, SeamlineError, explain
from seamline._util.secrets import SESSION_MASK, Secrets
from seamline.llm import Input, Message, Request, Source, ToolCall, ToolResult, Usage
from seamline.llm.idle import WaitCounter
from seamline.llm.messages import interrupted_result
from seamline.sessions.history import History
from seamline.sessions.masking import RequestMasker, StreamMasker, mask_event
from seamline.sessions.store import Event, Log
from seamline.text import one_line

Resource = TypeVar("Resource")
Listener = Callable[[Event], object]
DEPTH_VARIABLE = "SEAMLINE_SUBAGENT_DEPTH"  # Set for a subagent program, which may be Seamline itself.


@dataclass(frozen=True)
class Permit:
    """A request for permission to do something, which a tool passes to `Session.permit`.

    `sessions/permit` middleware returns True to grant the permit, raises `Denied` to refuse it, or abstains by
    returning `await next(permit)`. If all middleware abstains, the permit is granted only if `concern` is None.
    """

    action: Literal["read", "write", "command", "tool", "network"]
    target: str  # A real, absolute path; a command line; a tool's name; or HOST:PORT.
    concern: str | None = "it needs approval"  # Why to ask the user. None means routine, though a rule may deny it.
    _: KW_ONLY
    world: str | None = None  # For a path or a command: the id of the isolated branch, if any.
    confined: bool = False  # For a command: the `subprocess` provider keeps the command inside a sandbox.
    syntax: str = "sh"  # For a command: "sh", "powershell", or "keys" for typed input, perhaps part of a line.
    is_on_terminal: bool = False  # For a command: the shell may keep its directory from one line to the next.
    workspace: str | None = None  # For a path: the workspace in the path's world.
    requested: str | None = None  # For a path: the absolute path before symlinks were followed.
    is_remote: bool = False  # For a path: the file is on another machine.
    detail: str = ""  # Shown to the user with the question, such as a tool's arguments. Rules ignore it.
    is_unforeseen: bool = False  # The call's arguments do not show the target, as with a redirect.
    agent: str | None = None  # The name of the subagent that asks, if any.
    may_ask: bool = True  # If False, decide without asking the user, as a search does for each file.
    session: Session | None = None  # Filled in by the session.


class Denied(SeamlineError):
    """A permit was refused. The model reads the message as the tool's result."""

    def __init__(self, message: str) -> None:
        super().__init__("DENIED", message)


class Session:
    """An open session: its log, its history, its live resources and its permit checks. See `Sessions.open`."""

    id: str
    history: History

    def __init__(
        self,
        id: str,
        log: Log,
        check_permit: Callable[[Permit], Awaitable[bool]],
        listener: Listener | None,
        secrets: Secrets,
    ) -> None:
        self.id = id
        self.history = History()
        self.agent: str | None = None  # For a subagent: its name.
        self.ancestors: tuple[Session, ...] = ()  # For a subagent: the sessions that wait for it, nearest first.
        self._log = log
        self._is_lent = False  # Another process is writing the log.
        self._started_by: str | None = None  # Who starts its turns, if the user does not: "batch" or "program".
        self._check_permit = check_permit
        self._listener = listener
        self._secrets = secrets._for_session()
        self._request_masker = RequestMasker()
        self._stream_masker = StreamMasker()
        self._resources: dict[Hashable, Any] = {}
        self._opening: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waits = WaitCounter()
        self._exits = AsyncExitStack()
        self._exits.push_async_callback(log.close)

    @property
    def cwd(self) -> str:
        return self.history.cwd

    @property
    def parent(self) -> str | None:
        return self.history.parent

    @property
    def root(self) -> Session:
        """The user's own session: the topmost ancestor of a subagent's session, and otherwise this session."""
        return self.ancestors[-1] if self.ancestors else self

    @property
    def lead(self) -> Session:
        """The topmost ancestor that is in a turn, or else this session. Its turn's limits also apply to subagents."""
        return next((each for each in reversed(self.ancestors) if each.history.turn_start), self)

    @property
    def host(self) -> Session:
        """The session that owns the files and processes. A subagent in its caller's folder uses the caller's host."""
        return self.ancestors[0].host if self.ancestors and self.ancestors[0].cwd == self.cwd else self

    @property
    def secrets(self) -> Secrets:
        """The secrets of the run and of the workspace. A subagent shares its caller's secrets."""
        return self.root._secrets

    def masked(self, text: str) -> str:
        """Return `text` with secrets masked as in the log."""
        return self.secrets.masked(text, SESSION_MASK) if self.secrets.masks_sessions else text

    def append(self, type: str, data: dict[str, Any]) -> Event:
        """Mask an event's secrets and log it. A plugin may use its own types, such as `notes/added`, with any JSON."""
        if not (isinstance(type, str) and isinstance(data, dict)):
            raise TypeError("an event's type must be a str, and its data must be a dict")
        if self._is_lent:
            raise SeamlineError("SESSION_BUSY", f"another process is writing the session {self.id}. Wait for it.")
        secrets = self.secrets if self.ancestors else self._secrets  # This runs for each chunk, so avoid the calls.
        if not secrets.masks_sessions or (type == event_types.ASSISTANT_CHUNK and self._stream_masker.can_skip(data)):
            return self._record(Event(self.history.seq + 1, time_ns() // 1_000_000, type, data))
        if type == event_types.ASSISTANT_CHUNK:
            events = [self._record(self._event(type, each)) for each in self._stream_masker.feed(secrets, data)]
            return events[-1] if events else self._event(type, data)  # A held chunk is logged later.
        for each in self._stream_masker.release(secrets):
            self._record(self._event(event_types.ASSISTANT_CHUNK, each))
        event = self._record(self._event(type, masked := mask_event(secrets, type, data)))
        if masked is not data and type in (
            event_types.USER_MESSAGE,
            event_types.ASSISTANT_MESSAGE,
            event_types.TOOL_RESULT,
        ):
            self._note_mask(data.get("id") if type == event_types.TOOL_RESULT else None)
            if type == event_types.USER_MESSAGE and not self.ancestors:
                logger.warning("Your message holds a secret, so the model reads %s in its place.", SESSION_MASK)
        return event

    async def flush(self) -> None:
        """Write the log out, so that it survives a crash of the process."""
        await self._log.flush()

    async def sync(self) -> None:
        """Write the log out, so that it survives a crash of the machine."""
        await self._log.sync()
        if self.ancestors:  # This raises if another worker has taken over the caller's turn.
            await self.root.flush()

    async def log_request(self, request: Request, source: Source) -> int:
        """Log a model request, and return its seq. The `llm` seam calls this for every request."""
        for type, data in self.history.request_events(request, source):
            sent = self.append(type, data)
        await self.flush()
        return sent.seq

    def log_call(self, call: ToolCall) -> None:
        self.append(event_types.TOOL_CALL, {"id": call.id, "name": call.name, "arguments": call.arguments})

    def log_result(self, result: ToolResult) -> None:
        content = [block.as_json() for block in result.content]
        spent = {"usage": result.usage.figures()} if result.usage else {}
        data = {"id": result.id, "content": content, "is_error": bool(result.is_error)}
        self.append(event_types.TOOL_RESULT, data | spent)

    def log_usage(self, usage: Usage, purpose: str) -> None:
        """Add usage from outside the steps, such as for a summary, to the turn's total."""
        self.append(event_types.USAGE_EXTRA, {"purpose": purpose, "usage": usage.figures()})

    def log_interruption(self, call_id: str, *notes: str) -> None:
        """Log an "interrupted" result for a call. The model also reads `notes`."""
        self.log_result(interrupted_result(call_id, *notes))

    async def begin_turn(self, content: Sequence[Input], data: dict[str, Any]) -> None:
        """Log `turn/start` with `data`, and the user's message. A turn that a crash left open is ended first."""
        if self.history.turn_start:
            self.replace_task()
            await self.end_turn("aborted", SeamlineError("INTERRUPTED", "the process ended during this turn."))
        self._secrets._refresh()
        by = self._started_by or ("subagent" if self.parent or is_subagent() else "user")
        self.append(event_types.TURN_START, {"turn": self.history.turn + 1, "by": by, **data})
        self.append(event_types.USER_MESSAGE, {"content": [block.as_json() for block in content]})

    async def end_turn(
        self, outcome: Literal["completed", "failed", "aborted"], error: SeamlineError | None = None
    ) -> None:
        """Interrupt the calls that have no result, log `turn/end`, and sync the log."""
        self.interrupt_calls()
        failure = {"error": {"code": error.code, "message": error.message}} if error else {}
        spent = {"usage": self.history.turn_usage.figures(), "session_usage": self.history.usage.figures()}
        self.append(event_types.TURN_END, {"outcome": outcome, **failure, **spent})
        await self.sync()

    def replace_task(self, content: Sequence[Input] = ()) -> None:
        """Replace the open turn's user message, unless the model has already been asked.

        With no `content` the message is removed. Do that when guards may not have checked the message.
        """
        start = self.history.turn_start
        if start and start.seq < self.history.seq and not self.history.has_asked_model:
            at, messages = start.seq + 1, [Message("user", tuple(content)).as_json()] if content else []
            self.append(event_types.HISTORY_REPLACE, {"start": at, "end": at, "reason": "guard", "messages": messages})

    def interrupt_calls(self) -> None:
        """Log an "interrupted" result for each call without a result. Such a call may have run, and is not rerun."""
        for call_id in list(self.history.open_calls):
            self.log_interruption(call_id)

    async def resource(self, key: Hashable, open: Callable[[], AbstractAsyncContextManager[Resource]]) -> Resource:
        """Return the session's live object for `key`. It is opened on first use, and closed with the session."""
        if key not in self._resources:
            async with self._opening[key]:
                if key not in self._resources:
                    self._resources[key] = await (manager := open()).__aenter__()
                    self._exits.push_async_callback(close_with_timeout, manager, f"A resource of the session {self.id}")
        resource: Resource = self._resources[key]
        return resource

    def memo(self, key: Hashable, make: Callable[[], Resource]) -> Resource:
        """Like `resource`, for a plain value that needs no closing. The value does not survive a resume."""
        if key not in self._resources:
            self._resources[key] = make()
        value: Resource = self._resources[key]
        return value

    def waiting(self) -> AbstractContextManager[None]:
        """Mark a wait for a person, or for work that has a timeout, so that `limits.stall` does not count the wait."""
        self._waits.outer = self.ancestors[0].waiting() if self.ancestors else None
        return self._waits

    @property
    def idle_seconds(self) -> float:
        """The time since the session last waited for a model, a tool or a person, or was inside `waiting`."""
        return self._waits.idle_seconds()

    async def permit(self, permit: Permit) -> None:
        """Return if the permit is granted, perhaps after asking the user. Otherwise raise `Denied`."""
        await self._require(replace(permit, agent=permit.agent or self.agent, session=self))

    async def _require(self, permit: Permit) -> None:
        try:
            with self._waits.in_middleware(), PluginCode():
                for ancestor in self.ancestors:  # Whatever is denied to a session is denied to its subagents.
                    # The ancestor's path rules are relative to the ancestor's folder.
                    is_elsewhere = permit.workspace and ancestor.cwd != self.cwd
                    workspace = os.path.realpath(ancestor.cwd) if is_elsewhere else permit.workspace
                    await ancestor._check_permit(replace(permit, session=ancestor, workspace=workspace, may_ask=False))
                granted = await self._check_permit(permit)
            if not isinstance(granted, bool):
                raise TypeError(f"it answered {granted!r}, not True or False")
        except Denied:
            raise
        except Exception as error:
            raise Denied(self._note_broken_guard(f"Not done: guard broken. {explain(error)}")) from error
        if not granted:
            refusal = f"{one_line(permit.target)} ({permit.action}): {permit.concern}"
            if permit.may_ask:
                hint = 'This profile has no approval policy. Add or enable the row "approvals".'
                logger.warning("Refused %s. %s", refusal, hint)
            raise Denied(f"Not allowed: {refusal}.")

    async def allows(self, permit: Permit) -> bool:
        """Return whether the permit is granted without asking the user."""
        try:
            await self._require(replace(permit, agent=permit.agent or self.agent, session=self, may_ask=False))
        except Denied:
            return False
        return True

    def _waiting_for_tool(self) -> AbstractContextManager[None]:
        self.waiting()  # Links this session's waits to the caller's waits.
        return self._waits.for_tool()

    def _masked_request(self, request: Request) -> Request:
        """Mask a request's secrets. The `llm` seam calls this after all middleware."""
        if not self.secrets.masks_sessions:
            return request
        masked = self._request_masker.mask(self.secrets, request, self.history.messages)
        if masked is not request:
            self._note_mask()
        return masked

    def _note_broken_guard(self, message: str) -> str:
        """Log the first broken guard of a turn in the user's session, and return the message."""
        root = self.root
        logged = root.history.recall(event_types.GUARD_BROKEN)
        if not logged or logged[-1]["turn"] != root.history.turn:
            with suppress(SeamlineError):  # The guard's refusal matters more than a log that cannot be written.
                root.append(event_types.GUARD_BROKEN, {"format": 1, "turn": root.history.turn, "message": message})
        return message

    def _note_mask(self, call_id: str | None = None) -> None:
        if not self._has_shown_mask:
            self.root.append(event_types.TOOL_MASKED, {"id": call_id})

    @property
    def _has_shown_mask(self) -> bool:
        """Whether a model has read the mask. The root records this, since a mask can pass between sessions."""
        return bool(self.root.history.recall(event_types.TOOL_MASKED))

    def _event(self, type: str, data: dict[str, Any]) -> Event:
        return Event(self.history.seq + 1, time_ns() // 1_000_000, type, data)

    def _record(self, event: Event) -> Event:
        self.history.apply(event)
        try:
            self._log.append(event)
        except BaseException:
            self.history.seq -= 1  # A gap in the numbers would read as damage.
            raise
        if self._listener:
            self._listener(event)
        return event

    def _apply_remote(self, event: Event) -> None:
        """Apply an event that another process has logged."""
        self.history.apply(event)
        if self._listener:
            self._listener(event)

    async def _close(self) -> None:
        await self._exits.aclose()


def is_subagent() -> bool:
    return os.environ.get(DEPTH_VARIABLE, "0") not in ("", "0")
