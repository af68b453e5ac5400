"""Runs the turns of a recording against the replay provider, and compares each request with the recorded request."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from seamline._harness.replay.diff import Differ
from seamline._harness.replay.workspace import PathMap
from seamline._kernel.registry import Entry
from seamline._kernel.tree import Tree
from seamline._util import Json, event_types
from seamline._util.errors import SeamlineError
from seamline._util.screen import Screen
from seamline.agent import Step
from seamline.checkpoints.files import WorkspaceFiles
from seamline.checkpoints.plan import CannotRestore, restore_file
from seamline.checkpoints.record import Turn, read_turns
from seamline.llm import Reply, Request, Thinking, ToolResult
from seamline.sessions import Denied, Event, Exchange, Permit, Recording, Session
from seamline.sessions.recording import WORKSPACE, RecordedTurn
from seamline.text import counted
from seamline.tools import Call, _Repairs

_SEARCH_NOTE = r"(?m)\n?^\[(Not (searched|listed)\.|Binary files that match:|The search stopped|Each line|Try ).*\]$"
_OTHER_READING = r"\[(Nothing matches as written|Not a valid regular expression|Read include as|Read path as)"
_FIRST_RELEASE_REFUSAL = (
    r"The text to replace |old must not be empty|Invalid arguments\. (offset|limit|column):"
    r"|.* (does not exist\. Use glob|is binary|is not a regular file but a folder|it is outside the workspace)"
)
_NOTHING_FOUND = r"No matches\.|Nothing else matches\.|No file in .* matches include=.*"


class Checker:
    def __init__(self, recording: Recording, tree: Tree, paths: PathMap, in_place: bool) -> None:
        self.recording = recording
        self.tree = tree
        self.paths = paths
        self.differ = Differ(paths.to_recorded)
        self.in_place = in_place
        self.stubbed_tools = find_stubbed_tools(tree, in_place)
        self.requests = recording.requests()
        self.remaining = deque(recording.exchanges)
        self.session: Session
        self.step: Exchange | None = None
        self.turn = RecordedTurn(None)
        self.sent = 0  # The requests of this turn so far.
        self.difference: str | None = None
        # Release 0.1.0 logged no "by". It repaired no call, and kept the escape sequences in a command's output.
        starts = (event for event in recording.events if event.type == event_types.TURN_START)
        self.is_from_first_release = not any("by" in event.data for event in starts)
        tree.raise_problems()
        self.install_middleware()

    def install_middleware(self) -> None:
        """Wrap tools outermost and models innermost, in all branches. No row can, so this edits the registries."""
        llm = self.tree.registry("llm", self.tree.profile.root)
        player = llm.routes[Recording.ROUTE]
        [redirect] = [entry for entry in llm.middleware["stream"] if entry.row is player.row]
        # A recorded route, such as that of --base-url, may be missing now. Middleware should still see its name.
        placeholder = SimpleNamespace(capabilities=lambda route, model: player.value.capabilities(Recording.ROUTE, ""))
        for exchange in self.recording.exchanges:
            llm.routes.setdefault(exchange.route, Entry(placeholder, player.row))
        for registry in self.tree.registries.values():
            if registry.key == "llm":
                others = [entry for entry in registry.middleware.get("stream", []) if entry is not redirect]
                registry.routes[Recording.ROUTE], registry.middleware["stream"] = player, [*others, redirect]
            elif registry.key == "tools":
                registry.middleware.setdefault("call", []).insert(0, Entry(self.call_tool, player.row))
                if self.is_from_first_release:
                    registry.shared.pop(_Repairs, None)
            elif registry.key == "agent":
                registry.middleware.setdefault("step", []).append(Entry(self.steer, player.row))
            elif registry.key == "sessions":
                registry.middleware.setdefault("permit", []).insert(0, Entry(self.confine_writes, player.row))

    async def first_difference(self, model: str | None, thinking: Thinking | None) -> str | None:
        agent, sessions = self.tree.service("agent"), self.tree.service("sessions")
        events = self.recording.events
        turns = zip(self.recording.turns, read_turns(events)[1:], _observations_by_turn(events), strict=True)
        async with sessions.open(cwd=self.tree.cwd, on_event=self.on_event, stored=False) as self.session:
            for number, (turn, changes, observed) in enumerate((each for each in turns if each[0].content), 1):
                self.turn, self.sent = turn, 0
                recorded = {"observed": observed, "workspaces": self.recording.places[WORKSPACE]}
                self.session.append(event_types.REPLAY_TURN, recorded | {"first_release": self.is_from_first_release})
                name, level = model or turn.model, thinking or turn.thinking or "profile"
                result = await agent.run(self.session, turn.content, name, schema=turn.schema, thinking=level)
                before_undo = sum(seq < turn.undone_at for seq in turn.compactions)
                await self.compact(before_undo, name)
                if not self.difference and (turn is not self.recording.turns[-1] or turn.compactions[before_undo:]):
                    await self.repeat_undos(changes)
                await self.compact(len(turn.compactions) - before_undo, name)
                if difference := self.difference or self.compare_ending(result.error):
                    return f"In turn {number}, {difference}"
        return None

    async def compact(self, times: int, model: str | None) -> None:
        for _ in range(times):
            with suppress(SeamlineError):  # A failure shows up as a different or missing request.
                await self.tree.service("agent").compact(self.session, model)

    async def repeat_undos(self, turn: Turn) -> None:
        """Repeat the undos that followed `turn`, because the next turn saw the restored files."""
        for undo in turn.later_undos:
            if isinstance(undo, dict):
                self.session.append(event_types.USER_MESSAGE, undo)
                continue
            for fs in (fs for fs in self.tree.handles("fs") if undo.is_done and fs.branch == undo.world):
                files, copy = await WorkspaceFiles.of(fs, self.session), self.paths.copy
                if Path(files.absolute(undo.path)).is_relative_to(copy) if copy else self.in_place:
                    with suppress(CannotRestore):  # The next request shows whether a changed file matters.
                        await restore_file(files, undo)

    def on_event(self, event: Event) -> None:
        """Raise to end the turn at a difference. If a plugin catches the error, its next request or call raises too."""
        if event.type == event_types.SESSION_PLACE:
            self.paths.locate(event.data["name"], event.data["path"])
        elif event.type == event_types.REQUEST_SENT and not self.difference:
            self.compare(self.session.history.rebuild(event))
        if self.difference and event.type in (event_types.REQUEST_SENT, event_types.TOOL_CALL):
            raise _stop_error()

    def compare(self, request: Request) -> None:
        self.sent += 1
        if self.sent > self.turn.requests:
            if self.turn.ending != "aborted":
                self.difference = f"request {self.sent} is new. The recorded turn had ended ({self.turn.ending})."
            raise _stop_error()
        exchange, recorded = self.remaining.popleft(), next(self.requests)
        if exchange.is_step:
            self.step = exchange
        if exchange.is_step != request.is_step:
            kinds = {True: "a step of the agent", False: "an aside, such as a summary"}
            self.difference = f"request {self.sent} was {kinds[exchange.is_step]}, and is now {kinds[request.is_step]}."
        elif changes := self.differ.diff(recorded, request):
            self.difference = f"request {self.sent} differs.\n{changes}"

    def compare_ending(self, error: SeamlineError | None) -> str | None:
        turn, ending = self.turn, error.code if error else "completed"
        if self.sent >= turn.requests and turn.ending in ("aborted", ending):
            return None
        before = f"-{turn.ending}, after {counted(turn.requests, 'request')}"
        now = f"+{ending}, after {counted(self.sent, 'request')}" + (f": {error.message}" if error else "")
        return "\n".join(["the ending differs.", "--- recorded", "+++ now", before, now])

    async def steer(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        for text in self.remaining[0].steers if self.remaining else ():
            await self.tree.service("agent").steer(step.session, text)
        return await next(step)

    async def call_tool(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        if self.step and (call.id in self.step.stopped or call.name.startswith(self.stubbed_tools)):
            return self.step.results[call.id]
        if self.step and self.is_from_first_release and _is_answered_differently(call, self.step.results.get(call.id)):
            return self.step.results[call.id]
        call = replace(call, input=self.paths.to_current(call.input))
        result = await next(call)
        if result.is_error and self.remove_blocking_file(call):
            return await next(call)
        recorded = self.step and self.step.results.get(call.id)
        if recorded and self.is_from_first_release and call.name.endswith(("bash", "pwsh", "job")):
            shown = (screen := Screen()).feed(self.paths.to_recorded(recorded.text)) + screen.text
            if (shown, recorded.is_error) == (self.paths.to_recorded(result.text), result.is_error):
                return recorded
        is_search = call.name.endswith(("grep", "glob"))
        return recorded if recorded and is_search and self.is_same_search(result, recorded) else result

    def is_same_search(self, result: ToolResult, recorded: ToolResult) -> bool:
        # A miss without advice was recorded before searches tried other readings. As written, the call still misses.
        is_bare_miss = "\n[Try " not in recorded.text and (recorded.is_error or not self.search_matches(recorded)[1])
        if is_bare_miss and re.match(_OTHER_READING, result.text):
            return True
        return self.search_matches(result) == self.search_matches(recorded)

    def search_matches(self, search: ToolResult) -> tuple[bool, str]:
        """Return a search's result without its notes on skipped files, which change when a cache folder appears."""
        found = re.sub(_SEARCH_NOTE, "", self.paths.to_recorded(search.text)).strip("\n")
        return (False, "") if re.fullmatch(_NOTHING_FOUND, found) else (search.is_error, found)

    def remove_blocking_file(self, call: Call) -> bool:
        """Delete a file that the recorded `write` created. The copy has it, and `write` refuses unread files."""
        recorded = self.step and self.step.results.get(call.id)
        if call.name != "write" or not recorded or recorded.is_error or not self.paths.copy:
            return False
        with suppress(OSError, ValueError):
            if (file := Path(self.session.cwd, str(call.input.get("path"))).resolve()).is_relative_to(self.paths.copy):
                file.unlink()
                return True
        return False

    async def confine_writes(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        copy = self.paths.copy
        if copy and permit.action == "write" and not Path(permit.target).is_relative_to(copy):
            raise Denied("Not written, since it is outside the replay's copy. --in-place allows that.")
        return await next(permit)


def find_stubbed_tools(tree: Tree, in_place: bool) -> tuple[str, ...]:
    """Return the name prefixes of the tools that a replay does not run. Their recorded results are used instead.

    These are the tools that call a subagent or the user. Unless the replay is in place, they also include the tools
    that are discovered at start, such as MCP tools, because their servers do not work in the copy.
    """
    registries = tree.registries.values()
    callers = {row for each in registries if each.key in ("subagents", "user") for row in each.rows("consumer")}
    tools = [each for each in registries if each.key == "tools"]
    delegating = [name for each in tools for name, entry in each.routes.items() if entry.row in callers]
    return (*delegating, *(prefix for each in tools for prefix in each.claims if not in_place))


def _observations_by_turn(events: Sequence[Event]) -> list[list[Json]]:
    """Return what rows observed in each turn, such as the date. In a replay, they get that and do not look again."""
    turns: list[list[Json]] = []
    for event in events:
        if event.type == event_types.TURN_START:
            turns.append([])
        elif event.type == event_types.SESSION_OBSERVED and turns:
            turns[-1].append(event.data)
    return turns


def _is_answered_differently(call: Call, recorded: ToolResult | None) -> bool:
    """Return whether the file tools now serve or explain a call that release 0.1.0 refused, or showed as raw data."""
    if not recorded or not call.name.endswith(("read", "edit", "write")):
        return False
    if recorded.is_error:
        return bool(re.match(_FIRST_RELEASE_REFUSAL, recorded.text))
    return call.name.endswith("read") and str(call.input.get("path")).lower().endswith((".ipynb", ".pdf"))


def _stop_error() -> SeamlineError:
    return SeamlineError("REPLAY_ENDED", "the replay has left the recording.")
