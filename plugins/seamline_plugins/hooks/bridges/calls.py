"""The hooks around a tool call: before it, when it needs approval, and after it."""

import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace

from seamline._util import Json
from seamline._util.events import EventType
from seamline.llm import Text, ToolResult
from seamline.sessions import Denied, Permit, Session
from seamline.text import one_line, to_json
from seamline.tools import Call
from seamline.user import Question
from seamline_plugins.hooks.bridges.answer import Answer, note
from seamline_plugins.hooks.bridges.runner import Bridge
from seamline_plugins.hooks.bridges.tool_views import jobs_for, text_of, views_of

Next = Callable[[Call], Awaitable[ToolResult]]


@dataclass
class _Running:
    call: Call
    is_approved: bool
    is_over: bool = False  # A task that the tool started may live on, and ask for permits of its own.
    instead: Json | None = None  # Input that a PermissionRequest hook approved in place of the call's.


class Calls:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.ctx = bridge.ctx
        self.running: ContextVar[_Running | None] = ContextVar("running", default=None)

    async def around(self, call: Call, next: Next) -> ToolResult:
        if not call.name.startswith(self.ctx.tools.prefix):
            return await next(call)
        await self._refuse_if_halted(call)
        before = await self._guard("PreToolUse", call, {"tool_use_id": call.id})
        call = call if before.input is None else replace(call, input=before.input)
        if before.decision == "ask":
            await self._ask(call, before.reason)
        is_approved = before.decision == "ask" or (before.decision == "allow" and self.bridge.dialect.allow_approves)
        started, running = time.monotonic(), _Running(call, is_approved)
        result, was_denied = await self._run(running, next)
        if running.instead is not None:
            call = replace(call, input=running.instead)
            result, was_denied = await self._run(_Running(call, is_approved=True), next)
        if not was_denied:
            result = await self._review(call, result, time.monotonic() - started)
        return _with_notes(result, before.context)

    async def judge(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        running = self.running.get()
        if not running or running.is_over or permit.session is not running.call.session:
            return await next(permit)
        if not (permit.concern and permit.may_ask and self._was_shown(permit)):
            return await next(permit)
        is_approved, running.is_approved = running.is_approved, False
        if is_approved or await self._request(running, permit):
            permit = replace(permit, concern=None)  # And not True, so that rules deny it wherever their row stands.
        return await next(permit)

    def _was_shown(self, permit: Permit) -> bool:
        """A hook knows nothing of a redirect, of what an agent CLI asks, of where a link leads, or of another world."""
        if permit.is_unforeseen:
            return False
        if permit.action in ("read", "write"):
            return permit.world == self.ctx.fs.branch and permit.requested == permit.target
        return True

    async def _run(self, running: _Running, next: Next) -> tuple[ToolResult, bool]:
        """The result, and whether it is a refusal."""
        history = running.call.session.history
        earlier, token = len(history.recall(EventType.TOOL_DENIED)), self.running.set(running)
        try:
            result = await next(running.call)
        finally:
            running.is_over = True
            self.running.reset(token)
        denials = history.recall(EventType.TOOL_DENIED)[earlier:]
        return result, any(denied["id"] == running.call.id for denied in denials)

    async def _request(self, running: _Running, permit: Permit) -> bool:
        """Whether PermissionRequest hooks approve. They run only where a person would be asked."""
        call, has_hooks = running.call, any(hook.event == "PermissionRequest" for hook in self.bridge.hooks)
        if not has_hooks or await call.session.allows(permit):
            return False
        answer = await self._guard("PermissionRequest", call, {"permission_suggestions": []})
        if answer.decision == "allow" and answer.input not in (None, call.input):
            running.instead = answer.input
            raise Denied("A hook changed this call.")
        return answer.decision == "allow"

    async def _guard(self, event: str, call: Call, fields: Json) -> Answer:
        """Raises `Denied` unless the call may go on."""
        answer = await self._fire(event, call, fields)
        if answer.decision == "broken":
            raise Denied(f'The tool did not run: guard broken in "{self.ctx.id}": {answer.reason}')
        if answer.decision == "block" or answer.halt:
            reason = answer.reason if answer.decision == "block" else answer.halt
            raise Denied("\n".join(filter(None, [f"A {event} hook denied this call.", reason, answer.context])))
        return answer

    async def _ask(self, call: Call, reason: str) -> None:
        """Not through a permit, which a sandbox or a rule could grant."""
        why = one_line(reason) or "a hook asks"
        text = f"Allow the agent to use {call.name}? ({why})\n    {to_json(call.input).decode()}"
        answer = await self.ctx.user.ask(call.session, Question(text, ["yes", "no"]))
        if answer != "yes":
            refusal = "nobody is there to give it" if answer is None else "the user did not give it"
            raise Denied(f"A hook wants approval for this call, and {refusal}. {reason}".rstrip())

    async def _review(self, call: Call, result: ToolResult, seconds: float) -> ToolResult:
        dialect, event = self.bridge.dialect, "PostToolUse"
        fields: Json = {"tool_use_id": call.id, "duration_ms": round(seconds * 1000)}
        if result.is_error and "PostToolUseFailure" in dialect.events:
            event, fields = "PostToolUseFailure", fields | {"error": result.text, "is_interrupt": False}
        elif result.is_error and all(view.name != "Bash" for view in views_of(call, self.ctx.tools, dialect)):
            return result
        answer = await self._fire(event, call, fields, result if event == "PostToolUse" else None)
        objection = (answer.reason or "A hook objected to this result.") if answer.decision == "block" else ""
        if dialect.feedback_replaces and (objection or answer.halt):
            result, objection = replace(result, content=[Text(objection or answer.halt)]), ""
        elif answer.output is not None:
            result = replace(result, content=[Text(text_of(answer.output))])
        return _with_notes(result, objection, answer.context)

    async def _fire(self, event: str, call: Call, fields: Json, result: ToolResult | None = None) -> Answer:
        session, state = call.session, await self.bridge.state(call.session)
        jobs = await jobs_for(self.bridge, event, call, fields, result)
        answer = await self.bridge.run_all(session, state, jobs)
        is_feedback = event == "PostToolUse" and self.bridge.dialect.feedback_replaces
        if answer.halt and not is_feedback:
            await self._halt(session, answer.halt)
        return answer

    async def _halt(self, session: Session, reason: str) -> None:
        """Its turn, and the turns of those that it works for."""
        for each in (session, *session.ancestors):
            if each.history.turn_start:
                (await self.bridge.state(each)).halts[each.history.turn] = reason

    async def _refuse_if_halted(self, call: Call) -> None:
        if call.session.history.turn in (await self.bridge.state(call.session)).halts:
            raise Denied("The tool did not run, since a hook has ended the turn.")


def _with_notes(result: ToolResult, *texts: str) -> ToolResult:
    added = [Text(f"\n{note(text)}") for text in texts if text]
    return replace(result, content=(*result.content, *added))
