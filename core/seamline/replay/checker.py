"""The last row of a replay. It keeps every request from the real models, and compares each with the recording."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from seamline.agent import Agent
from seamline.errors import SeamlineError
from seamline.kernel.context import Context
from seamline.kernel.plugins import hookimpl
from seamline.kernel.registry import Entry
from seamline.kernel.tree import Tree
from seamline.llm import Chunk, Request, ToolResult
from seamline.replay.diff import ROUTE, diff
from seamline.sessions import Event, Exchange, Recording, Session, Sessions
from seamline.sessions.recording import RecordedTurn
from seamline.text import counted
from seamline.tools import Call


class Checker:
    __name__ = "replay-checker"

    def __init__(self) -> None:
        self.session: Session
        self.recorded: Iterator[tuple[Exchange, Request]]
        self.to_here: Callable[[str], str]
        self.as_recorded: Callable[[str], str]
        self.step: Exchange | None = None
        self.turn = RecordedTurn(None)
        self.sent = 0  # In this turn.
        self.difference: str | None = None

    @hookimpl
    def apply(self, ctx: Context) -> None:
        ctx.on("llm/stream", _to_the_recording)
        ctx.on("tools/call", self.call)

    async def first_difference(self, recording: Recording, tree: Tree, model: str | None) -> str | None:
        agent: Agent = tree.service("agent")
        sessions: Sessions = tree.service("sessions")
        _stand_in_for_lost_routes(recording, tree)
        self.recorded = zip(recording.exchanges, recording.requests(), strict=True)
        self.to_here = partial(_moved, recording.folders, tree.cwd)
        self.as_recorded = partial(_moved, [*recording.folders, tree.cwd], recording.folders[0])
        async with sessions.open(cwd=tree.cwd, on_event=self.on_event, stored=False) as self.session:
            for number, turn in enumerate((turn for turn in recording.turns if turn.content), 1):
                self.turn, self.sent = turn, 0
                result = await agent.run(self.session, turn.content, model or turn.model, schema=turn.schema)
                if difference := self.difference or self.other_ending(result.error):
                    return f"In turn {number}, {difference}"
        return None

    def on_event(self, event: Event) -> None:
        """Raising here ends the turn. If a plugin catches that, its next request or tool call meets it again."""
        if event.type == "request/sent" and not self.difference:
            self.compare(self.session.history.rebuild(event))
        if self.difference and event.type in ("request/sent", "tool/call"):
            raise _stop()

    def compare(self, request: Request) -> None:
        self.sent += 1
        if self.sent > self.turn.requests:
            if self.turn.ending != "aborted":
                self.difference = f"request {self.sent} is new. The recorded turn had ended ({self.turn.ending})."
            raise _stop()
        exchange, recorded = next(self.recorded)
        self.step = exchange if exchange.is_step else self.step
        if changes := diff(recorded, request, self.as_recorded):
            self.difference = f"request {self.sent} differs.\n{changes}"

    def other_ending(self, error: SeamlineError | None) -> str | None:
        turn = self.turn
        if self.sent >= turn.requests and turn.ending in ("aborted", error.code if error else "completed"):
            return None
        return (
            f"the ending differs.\n--- recorded\n+++ now\n-{turn.ending}, after {counted(turn.requests, 'request')}\n"
            f"+{error.code if error else 'completed'}, after {counted(self.sent, 'request')}"
        ) + (f": {error.message}" if error else "")

    async def call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """A call that the user had to interrupt is not run, and a path in the recorded workspace leads to this one."""
        if self.step and call.id in self.step.interrupted:
            return self.step.interrupted[call.id]
        return await next(replace(call, input=_with_texts_changed(call.input, self.to_here)))


def _to_the_recording(request: Request, next: Callable[[Request], AsyncIterator[Chunk]]) -> AsyncIterator[Chunk]:
    is_there = request.route == ROUTE
    return next(request if is_there else replace(request, route=ROUTE, model=f"{request.route}/{request.model}"))


def _stand_in_for_lost_routes(recording: Recording, tree: Tree) -> None:
    """One such as that of --base-url may not be there now, and middleware should still see its name."""
    routes = tree.registry("llm", tree.profile.root).routes
    player, row = routes[ROUTE]
    stand_in = SimpleNamespace(capabilities=lambda route, model: player.capabilities(ROUTE, ""))
    for exchange in recording.exchanges:
        routes.setdefault(exchange.route, Entry(stand_in, row))


def _moved(folders: list[str], destination: str, text: str) -> str:
    """One pass, since a folder may lie inside another."""
    choices = "|".join(re.escape(folder) for folder in sorted(folders, key=len, reverse=True) if folder != "/")
    return re.sub(rf"(?<![\w.-])(?:{choices})(?![\w-]|\.\w)", lambda _: destination, text) if choices else text


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _stop() -> SeamlineError:
    return SeamlineError("REPLAY_ENDED", "the replay has left the recording.")
