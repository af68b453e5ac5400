"""What a worker does before it takes up a session: it makes sure that it can do as the caller expects."""

import asyncio
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline import Context, SeamlineError
from seamline._util.adhoc import ADHOC_ROUTE
from seamline._util.events import EventType
from seamline.llm import Text
from seamline_plugins.agent.temporal import protocol
from seamline_plugins.agent.temporal.protocol import ARRIVAL, FORMAT, PROBE, Caller, Order
from seamline_plugins.agent.temporal.worker.channel import Line

MOST_TRIES_OF_A_STEP = 5
PROBE_SECONDS = 3
MOVED = (
    "[This session has moved to another process. Its files are as they were, but the jobs, terminals and "
    "persistent shells from before have ended. Start again any that you need.]"
)

_WORLD, _TOLD = "worker/world", "worker/moved"
_LIVE_THINGS = (EventType.JOB_STARTED, EventType.TERMINAL_OPENED, EventType.SHELL_OPENED)
_SHARE_FILES = "Mount one folder at that path for the caller and all workers, or give the workers one remote world."


class Arrival:
    def __init__(self, ctx: Context, check_files: bool, worker: str, seq: int, line: Line) -> None:
        self._ctx, self._must_share_files, self._worker, self._seq = ctx, check_files, worker, seq
        self._line, self._session = line, line.session

    async def settle_in(self, ordered: dict[str, Any]) -> Order:
        """Raises why the work cannot be done."""
        history = self._session.history
        earlier = list(history.recall(ARRIVAL))
        tries = sum(each["for"] == self._seq and each["steps"] == history.steps for each in earlier)
        lacks = sorted({*ordered.get("caller", {}).get("tools", ())} - {*self._ctx.tools.routes})
        arrival = {"worker": self._worker, "for": self._seq, "steps": history.steps, "lacks": lacks}
        self._session.append(ARRIVAL, arrival)
        await self._session.sync()  # So that it counts, though the turn may be what kills this process.

        if ordered.get("format") != FORMAT:
            raise self._refusal("USAGE", "runs another version of Seamline", "Upgrade the workers first.")
        if tries >= MOST_TRIES_OF_A_STEP:
            advice = f"See why they stopped, and then go on: --resume {self._session.id}"
            raise SeamlineError("WORKER_LOST", f"{MOST_TRIES_OF_A_STEP} workers were lost in one step. {advice}")
        given = Order.model_validate(ordered)
        self._check_profile(given)
        checked = self._session.memo(Arrival, set[str])  # It lasts while this worker keeps the session open.
        if not ("files" in checked and earlier[-1]["worker"] == self._worker):
            await self._check_files(given.caller)
            self._tell_of_losses()
            checked.add("files")
        # A caller with no policy refuses all that needs approval.
        no_policy = {"approvals": {"mode": "none"}} if "approvals" in protocol.guards_of(self._ctx) else {}
        self._ctx.agent.adopt(self._session, no_policy | given.settings)
        self._line.callers_tools = given.caller.tools
        return given

    def _check_profile(self, given: Order) -> None:
        ctx, caller = self._ctx, given.caller
        if caller.world not in (None, world := protocol.world_of(ctx.fs)):
            advice = "Start the workers with the caller's --patch, or send the turn to another temporal.queue."
            raise self._refusal("USAGE", f'works in the world "{world}", not "{caller.world}"', advice)
        if lacking := ", ".join(sorted({*caller.guards} - {*protocol.guards_of(ctx)})):
            advice = "Add that to the workers' profile, or name it in the caller's agent-loop.caller_only."
            raise self._refusal("USAGE", f"lacks middleware that the caller's profile has: {lacking}", advice)
        if given.model.startswith(f"{ADHOC_ROUTE}/") and caller.adhoc not in (None, protocol.adhoc_of(ctx.llm)):
            advice = "Routes are the workers' own. Give it to them too, or name one of theirs with --model."
            raise self._refusal("USAGE", "was not started with this --base-url", advice)

    async def _check_files(self, caller: Caller) -> None:
        session, fs = self._session, self._ctx.fs
        is_here = all(getattr(fs.adapter(route), "is_local", False) for route in fs.routes)
        if is_here and not os.path.isdir(session.cwd):
            raise self._refusal("UNREACHABLE", f"has no folder {session.cwd}", _SHARE_FILES)
        if not self._must_share_files:
            return
        if not is_here:
            self._check_remote_world()
        elif caller.folder != protocol.folder_of(session.cwd) and await self._does_caller_see_it() is False:
            raise self._refusal("UNREACHABLE", f"has a folder {session.cwd}, but it is not the caller's", _SHARE_FILES)

    def _check_remote_world(self) -> None:
        """The first worker logs its own, and later ones must have the same."""
        world, before = protocol.world_of(self._ctx.fs), self._session.history.recall(_WORLD)
        if not before:
            self._session.append(_WORLD, {"world": world})
        elif before[-1]["world"] != world:
            cause = f'works in "{world}", and the files of this session are in "{before[-1]["world"]}"'
            raise self._refusal("UNREACHABLE", cause, "Give all workers one ssh.host, or one e2b.sandbox_id.")

    async def _does_caller_see_it(self) -> bool | None:
        """Asks after a file that is made for a moment. None if it cannot be made, or the caller does not say."""
        probe = Path(self._session.cwd, f".seamline-probe-{secrets.token_hex(8)}")
        with suppress(OSError):  # Which includes a timeout.
            probe.touch()
            try:
                async with asyncio.timeout(PROBE_SECONDS):
                    seen: bool | None = await self._line.reply_to(self._session.append(PROBE, {"name": probe.name}).seq)
                return seen
            finally:
                probe.unlink()
        return None

    def _tell_of_losses(self) -> None:
        history = self._session.history
        live = sum(len(history.recall(type)) for type in _LIVE_THINGS)
        if live > max((each["live"] for each in history.recall(_TOLD)), default=0):
            self._session.append(EventType.USER_MESSAGE, {"content": [Text(MOVED).as_json()]})
            self._session.append(_TOLD, {"live": live})

    def _refusal(self, code: str, cause: str, advice: str) -> SeamlineError:
        return SeamlineError(code, f"the worker {self._worker} {cause}. {advice}")
