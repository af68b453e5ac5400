"""`ctx.sessions`, and the path rules that it passes from an approval policy to sandboxes."""

import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, cast

from seamline._kernel.registry import Next, Seam
from seamline._util import event_types, logger
from seamline._util.errors import SeamlineError
from seamline.llm import Request
from seamline.sessions.history import FORMAT, History
from seamline.sessions.recording import Recording
from seamline.sessions.session import Denied, Listener, Permit, Session, is_subagent
from seamline.sessions.sharing import Loan, SharedStore, Visit
from seamline.sessions.store import Damage, Event, Log, SessionStore, Summary, damage_error

_CLOCK_SLACK = 2000  # Milliseconds by which a file's time may lag behind the time of its last event.


class DeniedPath(NamedTuple):
    """One rule that denies the reading or the writing of paths."""

    action: Literal["read", "write"]
    text: str  # The rule as the user wrote it.
    globs: Sequence[str]  # Absolute. Each glob also covers everything beneath the paths that it matches.
    matches: Callable[[str], bool]  # Takes an absolute path.


class DeniedPaths(tuple[DeniedPath, ...]):
    """The path rules of one session, for a sandbox to enforce."""

    def rule(self, action: Literal["read", "write"], path: str) -> str | None:
        """Return the text of the first rule that denies `action` on an absolute path, or None."""
        return next((each.text for each in self if each.action == action and each.matches(path)), None)

    def globs(self, action: Literal["read", "write"]) -> list[str]:
        return [glob for each in self if each.action == action for glob in each.globs]


class Sessions(Seam[SessionStore]):
    """Opens, reads, lends and repairs sessions. `sessions/permit` middleware decides on their permits."""

    requires = ("create", "open", "read", "summaries")
    events = guarded = ("permit",)

    @asynccontextmanager
    async def open(
        self,
        *,
        resume: str | None = None,
        fork: str | None = None,
        cwd: str | None = None,
        parent: Session | str | None = None,
        on_event: Listener | None = None,
        stored: bool = True,
    ) -> AsyncIterator[Session]:
        """Open a new session in `cwd`, the session with the id `resume`, or a copy of the session `fork`.

        An existing session keeps its workspace, and moves to `cwd` only if the workspace is gone. With `stored=False`,
        a new session or a copy is not saved. If `parent` is an open session, the new session shares the parent's budget
        and user, and has no more rights than the parent. `on_event` is called with each event that is logged.
        """
        if resume is not None and fork is not None:
            raise SeamlineError("USAGE", "a session is either resumed or forked. Give one of the two.")
        cwd = os.path.abspath(cwd or os.getcwd())
        if fork is not None:
            await self._load(fork, History())  # Check first, so that a failure leaves no partial copy.
        id = _new_id() if resume is None else resume
        if resume is not None:
            log = await self.adapter().open(id)
        else:
            log = await self.adapter().create(id) if stored else _NullLog()
        session = self._new_session(id, log, on_event)
        if isinstance(parent, Session):
            session.ancestors, parent = (parent, *parent.ancestors), parent.id
        try:
            if resume is not None:
                await self._load(resume, session.history)
            elif fork is not None:
                async for event in self.read(fork):
                    session._record(_with_start_data(event, id=id, forked_from=fork))
            if not session.history.seq:
                session.append(event_types.SESSION_START, self._start_data(id, cwd) | {"parent": parent})
            elif session.cwd != cwd and not os.path.isdir(session.cwd):
                if stored:
                    logger.warning("The session's folder, %s, is gone. It moves to %s.", session.cwd, cwd)
                session.append(event_types.SESSION_MOVE, {"cwd": cwd})
            yield session
        finally:
            await session._close()

    async def read(self, id: str, history: History | None = None) -> AsyncGenerator[Event, None]:
        """Yield a session's events, and apply each to `history`. A damaged log raises `SESSION_DAMAGED`."""
        history = history or History()
        async for event in self.adapter().read(id):
            if isinstance(event, Damage):
                raise damage_error(id, event)
            try:
                history.apply(event)
            except ValueError as error:
                raise damage_error(id, Damage(f"event {event.seq}", str(error))) from None
            yield event

    async def follow(self, id: str) -> AsyncGenerator[Event, None]:
        """Yield a session's events, and then each new event that any process writes. Needs a shared store."""
        async with aclosing(self._shared_store().follow(id, 0)) as events:
            async for event in events:
                if isinstance(event, Damage):
                    raise damage_error(id, event)
                yield event

    @property
    def is_shared(self) -> bool:
        """Whether several processes can use the store at once, as `follow`, `lend` and `visit` require."""
        return hasattr(self.adapter(), "borrow")

    async def lend(self, session: Session) -> Loan:
        """Let another process write an open session, until the loan is ended."""
        if isinstance(session._log, _NullLog):
            raise SeamlineError("USAGE", "this session is not stored, so no worker can run it. Use --patch postgres.")
        await session.sync()
        return Loan(self._shared_store(), session)

    @asynccontextmanager
    async def visit(self, id: str) -> AsyncIterator[Visit]:
        """Yield a `Visit`, through which this process can borrow a session that another process has open."""
        visit = Visit(self._shared_store(), self._new_session(id, _NullLog(), None))
        try:
            yield visit
        finally:
            try:
                await visit.session._close()
            finally:
                await visit.give_back()

    async def requests(self, id: str) -> AsyncIterator[Request]:
        """Yield each model request of a session as the adapter received it, rebuilt from the log."""
        history = History()
        async for event in self.read(id, history):
            if event.type == event_types.REQUEST_SENT:
                try:
                    yield history.rebuild(event)
                except (LookupError, TypeError, ValueError):
                    message = f"the request at event {event.seq} cannot be rebuilt, since part of the log was lost."
                    raise SeamlineError("SESSION_DAMAGED", message) from None

    async def recording(self, id: str) -> Recording:
        return Recording([event async for event in self.read(id)])

    def summaries(self) -> AsyncIterator[Summary]:
        return self.adapter().summaries()

    async def latest(self, cwd: str) -> str:
        """Return the id of the session of the user's latest turn in `cwd`. Batches and subagents do not count."""
        store, latest, latest_time = self.adapter(), None, -1
        # Compare the times of turns and not of files, because an undo, a repair or a copy also writes to a log.
        async for summary in store.summaries():
            if summary.updated < latest_time - _CLOCK_SLACK:
                break
            is_candidate = summary.cwd == cwd and summary.parent is None and summary.first_message
            if is_candidate and (turn_time := await _last_user_turn_time(store, summary.id)) > latest_time:
                latest, latest_time = summary.id, turn_time
        if latest:
            return latest
        raise SeamlineError("NO_SESSION", f'no session has run in {cwd}. "seamline sessions list" shows all sessions.')

    async def repair(self, id: str) -> tuple[str, list[Damage]] | None:
        """Copy the readable events to a new session. Return its id and the damage, or None if nothing is damaged."""
        try:
            await self._load(id, History())
            return None
        except SeamlineError as error:
            if error.code != "SESSION_DAMAGED":
                raise
        events = [event async for event in self.adapter().read(id)]
        copy = _new_id()
        session, lost = self._new_session(copy, await self.adapter().create(copy), None), []
        try:
            for event in events:
                if isinstance(event, Damage):
                    lost.append(event)
                elif damage := self._copy(_with_start_data(event, id=copy, repaired_from=id), session, len(events)):
                    lost.append(damage)
            await session.sync()
        finally:
            await session._close()
        return copy, lost

    def deny_paths(self, rules_of: Callable[[Session], Iterable[DeniedPath]]) -> Callable[[str | None], bool]:
        """Pass an approval policy's path rules to sandboxes. `rules_of` returns the rules of a session.

        Returns a function that takes a branch id, and tells whether that branch's world enforces the rules on commands.
        """
        self.shared(_PathRules).policies.append(rules_of)
        return self.shared(_PathRules).enforcing.__contains__

    def enforce_denied_paths(self, branch: str | None) -> Callable[[Session], DeniedPaths]:
        """Declare that a sandbox enforces the path rules on the commands of `branch`.

        Returns a function that gets a session's rules. The rules can change between turns.
        """
        self.shared(_PathRules).enforcing.add(branch)
        policies = self.shared(_PathRules).policies
        return lambda session: DeniedPaths(
            rule for each in (session, *session.ancestors) for rules_of in policies for rule in rules_of(each)
        )

    def _enforces_paths(self, branch: str | None) -> bool:
        return branch in self.shared(_PathRules).enforcing

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        return partial(_call_guard, row, middleware, next)

    async def _load(self, id: str, history: History) -> None:
        async for _ in self.read(id, history):
            pass

    def _copy(self, event: Event, session: Session, total: int) -> Damage | None:
        """Copy an event for `repair`. Gaps are filled, because `history/replace` refers to events by number."""
        if not session.history.seq < event.seq <= session.history.seq + total + 100_000:
            return Damage(f"event {event.seq}", "it is out of order")
        if not session.history.seq and event.seq > 1:
            session.append(event_types.SESSION_START, self._start_data(session.id, os.getcwd()))
        while session.history.seq < event.seq - 1:
            session.append(event_types.SESSION_LOST, {})
        try:
            session._record(event)
        except ValueError as error:
            return Damage(f"event {event.seq}", str(error))
        return None

    def _shared_store(self) -> SharedStore:
        if not self.is_shared:
            raise SeamlineError("USAGE", "this needs a store that processes share. Add --patch postgres.")
        return cast(SharedStore, self.adapter())

    def _new_session(self, id: str, log: Log, listener: Listener | None) -> Session:
        return Session(id, log, self.chain("permit", _is_routine), listener, self.caller.secrets)

    def _start_data(self, id: str, cwd: str) -> dict[str, Any]:
        return {"id": id, "format": FORMAT, "cwd": cwd, "profile": self.caller.profile}


class _PathRules:
    def __init__(self) -> None:
        self.policies: list[Callable[[Session], Iterable[DeniedPath]]] = []
        self.enforcing: set[str | None] = set()  # The branches whose worlds enforce the rules on commands.


class _NullLog:
    def append(self, event: Event) -> None:
        pass

    async def flush(self) -> None:
        pass

    sync = close = flush


async def _call_guard(row: str, middleware: Callable[..., Any], next: Next, permit: Permit) -> Any:
    passed_on = False

    def pass_on(permit: Permit) -> Any:
        nonlocal passed_on
        passed_on = True
        return next(permit)

    granted = await middleware(permit, pass_on)
    if granted is False and not passed_on:  # To the rows around this row, False only means "needs approval".
        raise Denied(f'Not allowed: "{row}" refused it.')
    return granted


async def _is_routine(permit: Permit) -> bool:
    return permit.concern is None


def _new_id() -> str:
    return f"{time.strftime('%Y%m%d')}-{os.urandom(5).hex()}"


def _with_start_data(event: Event, **start: str) -> Event:
    return replace(event, data=event.data | start) if event.type == event_types.SESSION_START else event


async def _last_user_turn_time(store: SessionStore, id: str) -> int:
    """Return the time of the user's last turn, or -1. Skip damage, which is reported when the session is opened."""
    last_time, default_starter, is_by_user = -1, "user", False
    users = ("user", "subagent") if is_subagent() else ("user",)
    async for event in store.read(id):
        if not isinstance(event, Event):
            continue
        if event.type == event_types.SESSION_START and event.data.get("profile") == "base":
            default_starter = "program"  # Turns of release 0.1.0 have no "by". This profile has no user interface.
        elif event.type == event_types.TURN_START:
            is_by_user = event.data.get("by", default_starter) in users
        if is_by_user and event.type in (event_types.TURN_START, event_types.TURN_END) and isinstance(event.time, int):
            last_time = event.time
    return last_time
