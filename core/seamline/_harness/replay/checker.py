"""Takes a recording's turns in a tree that has the replay provider, and compares each request with the recorded one."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from seamline._harness.replay.diff import Differ
from seamline._harness.replay.places import Places
from seamline._kernel.registry import Entry
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline._util.events import EventType
from seamline.agent import Agent, Step
from seamline.checkpoints.files import World
from seamline.checkpoints.plan import LeftAlone, take_step
from seamline.checkpoints.record import Turn, turns_of
from seamline.fs import Fs
from seamline.llm import Reply, Request, Thinking, ToolResult
from seamline.sessions import Denied, Event, Exchange, Permit, Recording, Session, Sessions
from seamline.sessions.recording import RecordedTurn
from seamline.text import counted
from seamline.tools import Call

_SEARCH_NOTE = r"(?m)\n?^\[(Not searched\.|Not listed\.|Binary files that match:|The search stopped|Each line is).*\]$"
_NOTHING_FOUND = r"No matches\.|Nothing else matches\.|No file in .* matches include=.*"


class Checker:
    def __init__(self, recording: Recording, tree: Tree, places: Places, in_place: bool) -> None:
        self.recording = recording
        self.tree = tree
        self.places = places
        self.differ = Differ(places.as_recorded)
        self.in_place = in_place
        self.not_run = not_run(tree, in_place)
        self.requests = recording.requests()
        self.ahead = deque(recording.exchanges)
        self.session: Session
        self.step: Exchange | None = None
        self.turn = RecordedTurn(None)
        self.sent = 0  # In this turn.
        self.difference: str | None = None
        tree.raise_problems()
        self.wire_in()

    def wire_in(self) -> None:
        """No row could be outermost for tools and permits, and innermost for models, in every branch."""
        llm = self.tree.registry("llm", self.tree.profile.root)
        player = llm.routes[Recording.ROUTE]
        [redirect] = [entry for entry in llm.middleware["stream"] if entry.row is player.row]
        # A route such as that of --base-url may not be there now, and middleware should still see its name.
        stand_in = SimpleNamespace(capabilities=lambda route, model: player.value.capabilities(Recording.ROUTE, ""))
        for exchange in self.recording.exchanges:
            llm.routes.setdefault(exchange.route, Entry(stand_in, player.row))
        for registry in self.tree.registries.values():
            if registry.key == "llm":
                others = [entry for entry in registry.middleware.get("stream", []) if entry is not redirect]
                registry.routes[Recording.ROUTE], registry.middleware["stream"] = player, [*others, redirect]
            elif registry.key == "tools":
                registry.middleware.setdefault("call", []).insert(0, Entry(self.call, player.row))
            elif registry.key == "agent":
                registry.middleware.setdefault("step", []).append(Entry(self.steer, player.row))
            elif registry.key == "sessions":
                registry.middleware.setdefault("permit", []).insert(0, Entry(self.judge, player.row))

    async def first_difference(self, model: str | None, thinking: Thinking | None) -> str | None:
        agent: Agent = self.tree.service("agent")
        sessions: Sessions = self.tree.service("sessions")
        handles = self.tree.handles("fs")
        turns = zip(self.recording.turns, turns_of(self.recording.events)[1:], strict=True)
        async with sessions.open(cwd=self.tree.cwd, on_event=self.on_event, stored=False) as self.session:
            for number, (turn, changes) in enumerate((pair for pair in turns if pair[0].content), 1):
                self.turn, self.sent = turn, 0
                name, level = model or turn.model, thinking or turn.thinking
                result = await agent.run(
                    self.session, turn.content, name, schema=turn.schema, thinking=level or "profile"
                )
                before_undo = sum(seq < turn.undone_at for seq in turn.compactions)
                await self.compact(before_undo, name)
                if not self.difference and (turn is not self.recording.turns[-1] or turn.compactions[before_undo:]):
                    await repeat_undos(changes, self.session, handles, self.may_change)
                await self.compact(len(turn.compactions) - before_undo, name)
                if difference := self.difference or self.other_ending(result.error):
                    return f"In turn {number}, {difference}"
        return None

    async def compact(self, times: int, model: str | None) -> None:
        for _ in range(times):
            with suppress(SeamlineError):  # It shows as a request that differs, or is missing.
                await self.tree.service("agent").compact(self.session, model)

    def may_change(self, path: str) -> bool:
        return Path(path).is_relative_to(self.places.copy) if self.places.copy else self.in_place

    def on_event(self, event: Event) -> None:
        """Raising here ends the turn. If a plugin catches that, its next request or tool call meets it again."""
        if event.type == EventType.SESSION_PLACE:
            self.places.settle(event.data["name"], event.data["path"])
        elif event.type == EventType.REQUEST_SENT and not self.difference:
            self.compare(self.session.history.rebuild(event))
        if self.difference and event.type in (EventType.REQUEST_SENT, EventType.TOOL_CALL):
            raise _stop()

    def compare(self, request: Request) -> None:
        self.sent += 1
        if self.sent > self.turn.requests:
            if self.turn.ending != "aborted":
                self.difference = f"request {self.sent} is new. The recorded turn had ended ({self.turn.ending})."
            raise _stop()
        exchange, recorded = self.ahead.popleft(), next(self.requests)
        if exchange.is_step:
            self.step = exchange
        if exchange.is_step != request.is_step:
            kinds = {True: "a step of the agent", False: "an aside, such as a summary"}
            self.difference = f"request {self.sent} was {kinds[exchange.is_step]}, and is now {kinds[request.is_step]}."
        elif changes := self.differ.diff(recorded, request):
            self.difference = f"request {self.sent} differs.\n{changes}"

    def other_ending(self, error: SeamlineError | None) -> str | None:
        turn, ending = self.turn, error.code if error else "completed"
        if self.sent >= turn.requests and turn.ending in ("aborted", ending):
            return None
        before = f"-{turn.ending}, after {counted(turn.requests, 'request')}"
        now = f"+{ending}, after {counted(self.sent, 'request')}" + (f": {error.message}" if error else "")
        return "\n".join(["the ending differs.", "--- recorded", "+++ now", before, now])

    async def steer(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        for text in self.ahead[0].steers if self.ahead else ():
            await self.tree.service("agent").steer(step.session, text)
        return await next(step)

    async def call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        if self.step and (call.id in self.step.stopped or call.name.startswith(self.not_run)):
            return self.step.results[call.id]
        call = replace(call, input=self.places.as_now(call.input))
        result = await next(call)
        if result.is_error and self.makes_way_for(call):
            return await next(call)
        recorded = self.step and self.step.results.get(call.id)
        if recorded and call.name.endswith(("grep", "glob")) and self.found_by(result) == self.found_by(recorded):
            return recorded
        return result

    def found_by(self, search: ToolResult) -> tuple[bool, str]:
        """Without its notes on what it left out, which change whenever a cache or a build folder appears."""
        found = re.sub(_SEARCH_NOTE, "", self.places.as_recorded(search.text)).strip("\n")
        return (False, "") if re.fullmatch(_NOTHING_FOUND, found) else (search.is_error, found)

    def makes_way_for(self, call: Call) -> bool:
        """`write` refuses an unread file. The copy may have one where the session wrote, as it was made afterwards."""
        recorded = self.step and self.step.results.get(call.id)
        if call.name != "write" or not recorded or recorded.is_error or not self.places.copy:
            return False
        with suppress(OSError, ValueError):
            if (file := Path(self.session.cwd, str(call.input.get("path"))).resolve()).is_relative_to(self.places.copy):
                file.unlink()
                return True
        return False

    async def judge(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        copy = self.places.copy
        if copy and permit.action == "write" and not Path(permit.target).is_relative_to(copy):
            raise Denied("Not written, since it is outside the replay's copy. --in-place allows that.")
        return await next(permit)


def not_run(tree: Tree, in_place: bool) -> tuple[str, ...]:
    """How the names begin of tools that turn to an agent or the user, or are found at start and so work elsewhere."""
    others = [each for each in tree.registries.values() if each.key in ("subagents", "user")]
    callers = {row for each in others for row in each.rows("consumer")}
    tools = [each for each in tree.registries.values() if each.key == "tools"]
    delegating = [name for each in tools for name, entry in each.routes.items() if entry.row in callers]
    return (*delegating, *(prefix for each in tools for prefix in each.claims if not in_place))


def _stop() -> SeamlineError:
    return SeamlineError("REPLAY_ENDED", "the replay has left the recording.")


async def repeat_undos(turn: Turn, session: Session, handles: Sequence[Fs], may_change: Callable[[str], bool]) -> None:
    """Those that followed `turn`. A file that differs is left alone, and the next request shows if that matters."""
    for step in turn.aftermath:
        if isinstance(step, dict):
            session.append(EventType.USER_MESSAGE, step)
            continue
        for fs in (fs for fs in handles if step.is_done and fs.branch == step.world):
            world = await World.of(fs, session)
            if may_change(world.absolute(step.path)):
                with suppress(LeftAlone):
                    await take_step(world, step)
