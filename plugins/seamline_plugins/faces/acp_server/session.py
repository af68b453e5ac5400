"""A session that an editor has open: its turns, one at a time, and its questions to the user."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Literal, TypeVar

from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline import Context, Finding, SeamlineError
from seamline._util import Json, event_types, logger
from seamline.agent import Result
from seamline.llm import Input, Text, ToolCall, Usage
from seamline.slash import Prompt
from seamline.text import one_line, well_formed
from seamline.user import Display, Question
from seamline_plugins.faces.acp_server.tool_calls import ToolCallView
from seamline_plugins.faces.acp_server.updates import UpdateSender, new_id

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
_STOP_REASONS: dict[str, StopReason] = {
    "MAX_STEPS": "max_turn_requests",
    "MAX_TOKENS": "max_tokens",
    "CONTENT_FILTER": "refusal",
}
Response = TypeVar("Response")
_FORM = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}
_TYPE_IT = "Type an answer"
_OPTIONS: dict[str, tuple[str, Literal["allow_once", "allow_always", "reject_once"]]] = {
    "yes": ("Allow once", "allow_once"),
    "session": ("Allow for this session", "allow_always"),
    "no": ("Reject", "reject_once"),
}


class TurnCancelled(Exception):
    """The editor answered a question by saying that the user has stopped the turn."""


class EditorSession:
    def __init__(
        self, ctx: Context, client: Client, updates: UpdateSender, exits: AsyncExitStack, servers: dict[str, Json]
    ) -> None:
        self.ctx = ctx
        self.client = client
        self.updates = updates
        self.session = updates.session
        self.exits = exits
        self.chosen_model: str | None = None
        self.warnings: list[tuple[str, str]] = []  # Sent with the first turn. A client may drop earlier updates.
        self.turn: asyncio.Task[None] | None = None  # None once cancelled, though the turn may still be cleaning up.
        self.turn_lock = asyncio.Lock()
        self.question_lock = asyncio.Lock()
        self.commands: dict[str, str] = {}  # The slash commands that the editor has been told of.
        # Connect in the background, so that a slow server does not keep the user from typing.
        self.connecting = asyncio.create_task(self._connect(servers))

    @property
    def model(self) -> str | None:
        """The `route/id` of the next turn's model, if it is known."""
        return self.chosen_model or self.ctx.agent.model(self.session)

    async def prompt(self, task: Sequence[Input]) -> schema.PromptResponse:
        self.refuse_if_busy()
        usage, result = Usage(), None

        async def run_turn() -> None:
            nonlocal usage, result
            async with self.turn_lock:
                await self._prepare()
                turn_before = self.session.history.turn
                try:
                    result = await self._run(task)
                finally:
                    if self.session.history.turn != turn_before:  # Otherwise the turn was refused before it began.
                        usage = self.session.history.turn_usage
                    self._announce_commands()

        self.turn = turn = asyncio.create_task(run_turn())
        try:
            await asyncio.wait([turn])
        finally:
            was_cancelled = self.turn is not turn
            if not was_cancelled:
                self.cancel()  # The turn is still running only if the request itself was cancelled.
            await asyncio.wait([turn])
        if not turn.cancelled():
            turn.result()
        reason = "cancelled" if was_cancelled or not result else _stop_reason(result)
        return schema.PromptResponse(stop_reason=reason, usage=_acp_usage(usage))

    def refuse_if_busy(self) -> None:
        if self.turn:
            raise SeamlineError("SESSION_BUSY", f"the session {self.session.id} is in a turn. Wait, or cancel it.")

    def cancel(self) -> None:
        """Cancel the turn at most once, since a second cancellation would interrupt the turn's cleanup."""
        if self.turn:
            self.turn.cancel()
            self.turn = None

    async def ask(self, question: Question) -> str | None:
        async with self.question_lock:  # A second request about the same call would replace the first.
            try:
                return await self._ask_editor(question)
            except TurnCancelled:
                self.cancel()
        await asyncio.sleep(0)  # Let the cancellation arrive here, so that the model is not told of a refusal.
        return None

    async def close(self) -> None:
        self.cancel()
        self.connecting.cancel()
        await asyncio.gather(self.connecting, return_exceptions=True)
        async with self.turn_lock:
            await self.exits.aclose()

    async def _connect(self, servers: dict[str, Json]) -> list[Finding]:
        problems: list[Finding] = await self.ctx.mcp_sessions.connect(self.session, servers)
        self._announce_commands()
        return problems

    def _announce_commands(self) -> None:
        if (commands := self.ctx.slash.descriptions(self.session)) != self.commands:
            self.commands, takes = commands, {"hint": "arguments"}
            listed = [{"name": name, "description": text, "input": takes} for name, text in commands.items()]
            self.updates.send(schema.AvailableCommandsUpdate.model_validate({"availableCommands": listed}))

    async def _prepare(self) -> None:
        problems = await asyncio.shield(self.connecting)
        while problems:
            problem = problems.pop(0)
            self.updates.warn("Continuing without an MCP server", f"{problem.text} {problem.fix}")
        while self.warnings:
            self.updates.warn(*self.warnings.pop(0))

    async def _run(self, task: Sequence[Input]) -> Result:
        line = task[0].text if task and isinstance(task[0], Text) else ""
        if typed := self.ctx.slash.parse(self.session, line, self.chosen_model):
            if not isinstance(outcome := await self.ctx.slash.run(typed), Prompt):
                if outcome:
                    await self.ctx.user.show(self.session, Display("markdown", str(outcome)))
                return Result.of(self.session, "")
            task = [*[Text(outcome.text)] * bool(outcome.text.strip()), *outcome.attachments, *task[1:]]
        history = self.session.history
        start = history.seq + 1
        result = await self.ctx.agent.run(self.session, task, self.chosen_model)
        if result.error and _STOP_REASONS.get(result.error.code) == "refusal" and history.seq >= start:
            # ACP promises that a refused turn is left out of later requests.
            self.session.append(event_types.HISTORY_REPLACE, {"start": start, "end": history.seq, "messages": []})
            await self.session.flush()
        return result

    async def _ask_editor(self, question: Question) -> str | None:
        """Send a permission request if there are choices, or else a form. Return None without a valid answer."""
        if not question.choices:
            return await self._ask_with_form(question)
        if question.expects_text and self.updates.supports_forms:  # A request for permission takes no text.
            answer = await self._ask_editor(replace(question, choices=[_TYPE_IT, *question.choices], is_open=False))
            return await self._ask_with_form(question) if answer == _TYPE_IT else answer
        if view := self.updates.current_view():
            answer = await self._request_permission(view, question)
            self.updates.send(view.in_progress())
            return answer
        # In ACP, every permission request belongs to a tool call.
        view = ToolCallView(new_id(), ToolCall("", "question", "{}"), self.session.cwd)
        self.updates.send(view.start())
        answer = None
        try:
            answer = await self._request_permission(view, question)
        finally:
            result = {"type": "text", "text": f"{question.text}\n{answer or ''}"}
            self.updates.send(view.end([result], is_error=answer is None))
        return answer

    async def _request_permission(self, view: ToolCallView, question: Question) -> str | None:
        options = [_permission_option(choice, question) for choice in question.choices]
        tool_call = view.permission_request(question.text)
        request = self.client.request_permission(session_id=self.session.id, tool_call=tool_call, options=options)
        response = await _response_to(request)
        if not response:
            return None
        if isinstance(response.outcome, schema.DeniedOutcome):
            raise TurnCancelled
        return response.outcome.option_id if response.outcome.option_id in question.choices else None

    async def _ask_with_form(self, question: Question) -> str | None:
        fields = {"sessionId": self.session.id, "requestedSchema": _FORM}
        mode = schema.ElicitationFormSessionMode.model_validate(fields)
        response = await _response_to(self.client.create_elicitation(message=well_formed(question.text), mode=mode))
        content = response.content if isinstance(response, schema.AcceptElicitationResponse) else None
        answer = (content or {}).get("answer")
        return answer if isinstance(answer, str) else None


def _stop_reason(result: Result) -> StopReason:
    if not result.error:
        return "end_turn"
    if result.error.code not in _STOP_REASONS:
        raise result.error
    return _STOP_REASONS[result.error.code]


def _acp_usage(usage: Usage) -> schema.Usage:
    return schema.Usage(
        total_tokens=usage.total,
        input_tokens=usage.input,
        output_tokens=usage.output,
        cached_read_tokens=usage.cache_read,
        cached_write_tokens=usage.cache_write,
    )


def _permission_option(choice: str, question: Question) -> schema.PermissionOption:
    name, kind = _OPTIONS[choice] if question.is_approval else (choice, "allow_once")
    return schema.PermissionOption(option_id=choice, name=name, kind=kind)


async def _response_to(request: Awaitable[Response]) -> Response | None:
    try:
        return await request
    except (RequestError, ValidationError) as error:
        logger.warning("The editor did not answer a question. %s", one_line(str(error)))
        return None
    except ConnectionError:
        raise TurnCancelled from None
