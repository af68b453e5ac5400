"""Runs the hooks around a tool call: before the call, when the call needs approval, and after it."""

import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace

from seamline._util import Json, event_types
from seamline.llm import Text, ToolResult
from seamline.sessions import Denied, Permit
from seamline.text import one_line, to_json
from seamline.tools import Call
from seamline.user import Question
from seamline_plugins.hooks.bridges.answer import Answer, label_for_model
from seamline_plugins.hooks.bridges.runner import HookRunner
from seamline_plugins.hooks.bridges.tool_views import pending_line_views, response_text, runs_for_call, views_for_call

Next = Callable[[Call], Awaitable[ToolResult]]


@dataclass
class _ActiveCall:
    call: Call
    is_approved: bool
    is_finished: bool = False  # A task that the tool started may outlive the call, and ask for permits.
    replacement: Json | None = None  # The input that a PermissionRequest hook approved in place of the call's.


class CallHooks:
    def __init__(self, runner: HookRunner) -> None:
        self.runner = runner
        self.ctx = runner.ctx
        self.active: ContextVar[_ActiveCall | None] = ContextVar("active", default=None)

    async def around_call(self, call: Call, next: Next) -> ToolResult:
        if not call.name.startswith(self.ctx.tools.prefix):
            return await next(call)
        if call.session.history.turn in (await self.runner.state(call.session)).halt_reasons:
            raise Denied("The tool did not run, since a hook has ended the turn.")
        before = await self._run_guards("PreToolUse", call, {"tool_use_id": call.id})
        call = call if before.input is None else replace(call, input=before.input)
        if before.decision == "ask":
            await self._ask_user(call, before.reason)
        is_approved = before.decision == "ask" or (before.decision == "allow" and self.runner.dialect.allow_approves)
        started, active = time.monotonic(), _ActiveCall(call, is_approved)
        result, was_denied = await self._run(active, next)
        if active.replacement is not None:
            call = replace(call, input=active.replacement)
            result, was_denied = await self._run(_ActiveCall(call, is_approved=True), next)
        if not was_denied:
            result = await self._run_post_hooks(call, result, time.monotonic() - started)
        return _with_notes(result, before.context)

    async def on_permit(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        """Let hooks approve a permit that the active call asks for."""
        active = self.active.get()
        if not active or active.is_finished or permit.session is not active.call.session:
            return await next(permit)
        if not (permit.concern and permit.may_ask and self._is_visible_to_hooks(permit)):
            return await next(permit)
        is_approved, active.is_approved = active.is_approved, False
        if is_approved or await self._ask_permission_hooks(active, permit):
            permit = replace(permit, concern=None)  # Do not return True: deny rules must still see the permit.
        return await next(permit)

    def _is_visible_to_hooks(self, permit: Permit) -> bool:
        """Return whether hooks see the target. They miss redirects, hosts, agent CLIs, links and other worlds."""
        if permit.is_unforeseen:
            return False
        if permit.action in ("read", "write"):
            return permit.world == self.ctx.fs.branch and permit.requested == permit.target
        return True

    async def _run(self, active: _ActiveCall, next: Next) -> tuple[ToolResult, bool]:
        """Run the call. Return the result, and whether the call was denied."""
        history = active.call.session.history
        earlier, token = len(history.recall(event_types.TOOL_DENIED)), self.active.set(active)
        try:
            result = await next(active.call)
        finally:
            active.is_finished = True
            self.active.reset(token)
        denials = history.recall(event_types.TOOL_DENIED)[earlier:]
        return result, any(denied["id"] == active.call.id for denied in denials)

    async def _ask_permission_hooks(self, active: _ActiveCall, permit: Permit) -> bool:
        """Return whether PermissionRequest hooks approve. They run only if a person would otherwise be asked."""
        call, has_hooks = active.call, any(hook.event == "PermissionRequest" for hook in self.runner.hooks)
        if not has_hooks or await call.session.allows(permit):
            return False
        answer = await self._run_guards("PermissionRequest", call, {"permission_suggestions": []})
        if answer.decision == "allow" and answer.input not in (None, call.input):
            active.replacement = answer.input
            raise Denied("A hook changed this call.")
        return answer.decision == "allow"

    async def _run_guards(self, event: str, call: Call, fields: Json) -> Answer:
        """Run the hooks of a guard event, and raise `Denied` unless the call may continue."""
        answer = await self._fire(event, call, fields)
        if answer.decision == "broken":
            message = f'The tool did not run: guard broken in "{self.ctx.id}": {answer.reason}'
            raise Denied(call.session._note_broken_guard(message))
        if answer.decision == "block" or answer.halt:
            reason = answer.reason if answer.decision == "block" else answer.halt
            raise Denied("\n".join(filter(None, [f"A {event} hook denied this call.", reason, answer.context])))
        return answer

    async def _ask_user(self, call: Call, reason: str) -> None:
        """Ask the user directly, and not through a permit, which a sandbox or a rule could grant."""
        why = one_line(reason) or "a hook asks"
        text = f"Allow the agent to use {call.name}? ({why})\n    {to_json(call.input).decode()}"
        answer = await self.ctx.user.ask(call.session, Question(text, ["yes", "no"]))
        if answer != "yes":
            refusal = "nobody is there to give it" if answer is None else "the user did not give it"
            raise Denied(f"A hook wants approval for this call, and {refusal}. {reason}".rstrip())

    async def _run_post_hooks(self, call: Call, result: ToolResult, seconds: float) -> ToolResult:
        dialect, event = self.runner.dialect, "PostToolUse"
        fields: Json = {"tool_use_id": call.id, "duration_ms": round(seconds * 1000)}
        if result.is_error and "PostToolUseFailure" in dialect.events:
            event, fields = "PostToolUseFailure", fields | {"error": result.text, "is_interrupt": False}
        elif result.is_error and all(view.name != "Bash" for view in views_for_call(call, self.ctx.tools, dialect)):
            return result
        answer = await self._fire(event, call, fields, result if event == "PostToolUse" else None)
        objection = (answer.reason or "A hook objected to this result.") if answer.decision == "block" else ""
        if dialect.feedback_replaces and (objection or answer.halt):
            result, objection = replace(result, content=[Text(objection or answer.halt)]), ""
        elif answer.output is not None:
            result = replace(result, content=[Text(response_text(answer.output))])
        return _with_notes(result, objection, answer.context)

    async def _fire(self, event: str, call: Call, fields: Json, result: ToolResult | None = None) -> Answer:
        session, state = call.session, await self.runner.state(call.session)
        groups = [views_for_call(call, self.ctx.tools, self.runner.dialect)]
        if event == "PreToolUse":  # Show new keys both alone and with their line. A pager may have taken earlier keys.
            groups += [[view] for view in pending_line_views(call, self.runner.dialect)]
        runs = [run for views in groups for run in await runs_for_call(self.runner, event, call, fields, result, views)]
        answer = await self.runner.run_all(session, state, runs)
        is_feedback = event == "PostToolUse" and self.runner.dialect.feedback_replaces
        if answer.halt and not is_feedback:
            for each in (session, *session.ancestors):  # Halting a subagent also ends the turns that started it.
                if each.history.turn_start:
                    (await self.runner.state(each)).halt_reasons[each.history.turn] = answer.halt
        return answer


def _with_notes(result: ToolResult, *texts: str) -> ToolResult:
    added = [Text(f"\n{label_for_model(text)}") for text in texts if text]
    return replace(result, content=(*result.content, *added))
