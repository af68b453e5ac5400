"""Checks, before a turn or a command runs, that the worker's profile and files match the caller's."""

import asyncio
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline import Context, SeamlineError
from seamline._util import event_types
from seamline._util.adhoc import ADHOC_ROUTE
from seamline.llm import Text
from seamline_plugins.agent.temporal import protocol
from seamline_plugins.agent.temporal.protocol import FORMAT, PROBE, CallerProfile, TurnRequest
from seamline_plugins.agent.temporal.worker.channel import CallerChannel

MAX_TRIES_PER_STEP = 5
PROBE_SECONDS = 3
MOVE_NOTICE = (
    "[This session has moved to another process. Its files are as they were, but the jobs, terminals and "
    "persistent shells from before have ended. Start again any that you need.]"
)

_WORLD_EVENT, _MOVED_EVENT = "worker/world", "worker/moved"
_PROCESS_EVENTS = (event_types.JOB_STARTED, event_types.TERMINAL_OPENED, event_types.SHELL_OPENED)
_SHARE_FILES = "Mount one folder at that path for the caller and all workers, or give the workers one remote world."


class PreflightChecks:
    def __init__(self, ctx: Context, check_files: bool, worker: str, seq: int, channel: CallerChannel) -> None:
        self._ctx, self._must_share_files, self._worker, self._seq = ctx, check_files, worker, seq
        self._channel, self._session = channel, channel.session

    async def run(self, data: dict[str, Any]) -> TurnRequest:
        """Log this worker's start, run the checks, and adopt the caller's settings. Raise if a check fails."""
        history = self._session.history
        earlier = list(history.recall(event_types.WORKER_START))
        tries = sum(each["for"] == self._seq and each["steps"] == history.steps for each in earlier)
        lacks = sorted({*data.get("caller", {}).get("tools", ())} - {*self._ctx.tools.routes})
        start = {"worker": self._worker, "for": self._seq, "steps": history.steps, "lacks": lacks}
        self._session.append(event_types.WORKER_START, start)
        await self._session.sync()  # Count this try even if the turn kills the process.

        if data.get("format") != FORMAT:
            raise self._error("USAGE", "runs another version of Seamline", "Upgrade the workers first.")
        if tries >= MAX_TRIES_PER_STEP:
            advice = f"See why they stopped, and then continue: --resume {self._session.id}"
            raise SeamlineError("WORKER_LOST", f"{MAX_TRIES_PER_STEP} workers were lost in one step. {advice}")
        request = TurnRequest.model_validate(data)
        self._check_profile(request)
        passed = self._session.memo(PreflightChecks, set[str])  # Lasts while the worker has the session.
        if not ("files" in passed and earlier[-1]["worker"] == self._worker):
            await self._check_files(request.caller)
            self._report_lost_processes()
            passed.add("files")
        # A caller with no policy refuses all that needs approval.
        no_policy = {"approvals": {"mode": "none"}} if "approvals" in protocol.guard_ids(self._ctx) else {}
        self._ctx.agent.adopt(self._session, no_policy | request.settings)
        self._channel.caller_tools = request.caller.tools
        return request

    def _check_profile(self, request: TurnRequest) -> None:
        ctx, caller = self._ctx, request.caller
        if caller.world not in (None, world := protocol.describe_world(ctx.fs)):
            advice = "Start the workers with the caller's --patch, or send the turn to another temporal.queue."
            raise self._error("USAGE", f'works in the world "{world}", not "{caller.world}"', advice)
        # A policy's row is named after what the policy says, and always sends its settings.
        if any(re.fullmatch(r"policy-\w{8}", id) for id in request.settings.keys() - protocol.guard_ids(ctx)):
            advice = "Start the workers with the same policy, through --policy or $SEAMLINE_POLICY."
            raise self._error("USAGE", "lacks a policy that the caller has", advice)
        if lacking := ", ".join(sorted({*caller.guards} - {*protocol.guard_ids(ctx)})):
            advice = "Add it to the workers' profile, or name it in the caller's agent-loop.caller_only."
            raise self._error("USAGE", f"lacks middleware that the caller's profile has: {lacking}", advice)
        is_adhoc = request.model.startswith(f"{ADHOC_ROUTE}/")
        if is_adhoc and caller.adhoc not in (None, protocol.base_url_digest(ctx.llm)):
            advice = "Workers use their own routes. Start them with this URL, or name one of their routes with --model."
            raise self._error("USAGE", "was not started with this --base-url", advice)

    async def _check_files(self, caller: CallerProfile) -> None:
        session, fs = self._session, self._ctx.fs
        is_local = all(getattr(fs.adapter(route), "is_local", False) for route in fs.routes)
        if is_local and not os.path.isdir(session.cwd):
            raise self._error("UNREACHABLE", f"has no folder {session.cwd}", _SHARE_FILES)
        if not self._must_share_files:
            return
        if not is_local:
            self._check_remote_world()
        elif caller.folder != protocol.folder_digest(session.cwd) and await self._probe_caller() is False:
            raise self._error("UNREACHABLE", f"has a folder {session.cwd}, but it is not the caller's", _SHARE_FILES)

    def _check_remote_world(self) -> None:
        """The first worker logs its world, and later workers must have the same world."""
        world, before = protocol.describe_world(self._ctx.fs), self._session.history.recall(_WORLD_EVENT)
        if not before:
            self._session.append(_WORLD_EVENT, {"world": world})
        elif before[-1]["world"] != world:
            cause = f'works in "{world}", and the files of this session are in "{before[-1]["world"]}"'
            raise self._error("UNREACHABLE", cause, "Give all workers one ssh.host, or one e2b.sandbox_id.")

    async def _probe_caller(self) -> bool | None:
        """Create a file for a moment, and return whether the caller sees it. None means that the probe failed."""
        probe = Path(self._session.cwd, f".seamline-probe-{secrets.token_hex(8)}")
        with suppress(OSError):  # TimeoutError is an OSError.
            probe.touch()
            try:
                async with asyncio.timeout(PROBE_SECONDS):
                    event = self._session.append(PROBE, {"name": probe.name})
                    seen: bool | None = await self._channel.wait_for_reply(event.seq)
                return seen
            finally:
                probe.unlink()
        return None

    def _report_lost_processes(self) -> None:
        """Tell the model of the move, if it has started jobs, terminals or shells since it was last told."""
        history = self._session.history
        started = sum(len(history.recall(type)) for type in _PROCESS_EVENTS)
        if started > max((each["live"] for each in history.recall(_MOVED_EVENT)), default=0):
            self._session.append(event_types.USER_MESSAGE, {"content": [Text(MOVE_NOTICE).as_json()]})
            self._session.append(_MOVED_EVENT, {"live": started})

    def _error(self, code: str, cause: str, advice: str) -> SeamlineError:
        return SeamlineError(code, f"the worker {self._worker} {cause}. {advice}")
