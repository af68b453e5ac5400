"""A session that the editor has open. It takes one turn at a time."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal, Protocol, TypeVar

from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline import Context, Finding, SeamlineError
from seamline._util import logger
from seamline._util.events import EventType
from seamline.agent import Result
from seamline.llm import Input, ToolCall, Usage
from seamline.sessions import Session
from seamline.text import one_line, well_formed
from seamline.user import Question
from seamline_plugins.faces.acp_server.tool_calls import Card
from seamline_plugins.faces.acp_server.updates import Feed, new_id

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
_LIMITS: dict[str, StopReason] = {
    "MAX_STEPS": "max_turn_requests",
    "MAX_TOKENS": "max_tokens",
    "CONTENT_FILTER": "refusal",
}
Response = TypeVar("Response")
_OPTIONS: dict[str, tuple[str, Literal["allow_once", "allow_always", "reject_once"]]] = {
    "yes": ("Allow once", "allow_once"),
    "session": ("Allow for this session", "allow_always"),
    "no": ("Reject", "reject_once"),
}


class McpSessions(Protocol):
    """The service that the `mcp-sessions` plugin provides."""

    async def connect(self, session: Session, servers: dict[str, dict[str, Any]]) -> list[Finding]: ...


class Thread:
    def __init__(
        self, ctx: Context, client: Client, feed: Feed, exits: AsyncExitStack, servers: dict[str, dict[str, Any]]
    ) -> None:
        self.ctx = ctx
        self.client = client
        self.feed = feed
        self.session = feed.session
        self.exits = exits
        self.chosen_model: str | None = None
        self.warnings: list[tuple[str, str]] = []  # Kept for the first turn. Until then a client may drop them.
        self.turn: asyncio.Task[None] | None = None  # None once it is cancelled, though it may still be cleaning up.
        self.in_a_turn = asyncio.Lock()
        self.asking = asyncio.Lock()
        mcp: McpSessions = ctx.mcp_sessions
        # In the background, so that a slow server does not keep the user from typing.
        self.connecting: asyncio.Task[list[Finding]] = asyncio.create_task(mcp.connect(self.session, servers))

    @property
    def model(self) -> str | None:
        """The `route/id` of the next turn, if that is known."""
        return self.chosen_model or self.ctx.agent.model(self.session)

    async def prompt(self, task: Sequence[Input]) -> schema.PromptResponse:
        self.refuse_if_busy()
        spent, result = Usage(), None

        async def take() -> None:
            nonlocal spent, result
            async with self.in_a_turn:
                await self._get_ready()
                number = self.session.history.turn
                try:
                    result = await self._run(task)
                finally:
                    if self.session.history.turn != number:  # Otherwise it was refused before it began.
                        spent = self.session.history.turn_usage

        self.turn = turn = asyncio.create_task(take())
        try:
            await asyncio.wait([turn])
        finally:
            was_cancelled = self.turn is not turn
            if not was_cancelled:
                self.cancel()  # It is still running only if the request itself was cancelled.
            await asyncio.wait([turn])
        if not turn.cancelled():
            turn.result()
        reason = "cancelled" if was_cancelled or not result else _stop_reason(result)
        return schema.PromptResponse(stop_reason=reason, usage=_tokens(spent))

    def refuse_if_busy(self) -> None:
        if self.turn:
            raise SeamlineError("SESSION_BUSY", f"the session {self.session.id} is in a turn. Wait, or cancel that.")

    def cancel(self) -> None:
        """Only once, since a second cancellation would cut the turn's cleaning up short."""
        if self.turn:
            self.turn.cancel()
            self.turn = None

    async def ask(self, question: Question) -> str | None:
        async with self.asking:  # A second request about one call would take the place of the first.
            try:
                return await ask(self.client, self.feed, question)
            except TurnCancelled:
                self.cancel()
        await asyncio.sleep(0)  # The cancellation arrives here, so that the model is not told of a refusal.
        return None

    async def close(self) -> None:
        self.cancel()
        self.connecting.cancel()
        await asyncio.gather(self.connecting, return_exceptions=True)
        async with self.in_a_turn:
            await self.exits.aclose()

    async def _get_ready(self) -> None:
        problems = await asyncio.shield(self.connecting)
        while problems:
            problem = problems.pop(0)
            self.feed.warn("Going on without an MCP server", f"{problem.text} {problem.fix}")
        while self.warnings:
            self.feed.warn(*self.warnings.pop(0))

    async def _run(self, task: Sequence[Input]) -> Result:
        history = self.session.history
        start = history.seq + 1
        result = await self.ctx.agent.run(self.session, task, self.chosen_model)
        if result.error and _LIMITS.get(result.error.code) == "refusal" and history.seq >= start:
            # The protocol promises the user that the next request has nothing of a refused turn.
            self.session.append(EventType.HISTORY_REPLACE, {"start": start, "end": history.seq, "messages": []})
            await self.session.flush()
        return result


def _stop_reason(result: Result) -> StopReason:
    if not result.error:
        return "end_turn"
    if result.error.code not in _LIMITS:
        raise result.error
    return _LIMITS[result.error.code]


def _tokens(usage: Usage) -> schema.Usage:
    return schema.Usage(
        total_tokens=usage.total,
        input_tokens=usage.input,
        output_tokens=usage.output,
        cached_read_tokens=usage.cache_read,
        cached_write_tokens=usage.cache_write,
    )


class TurnCancelled(Exception):
    """The editor's answer when the user has stopped the turn."""


async def ask(client: Client, feed: Feed, question: Question) -> str | None:
    """None if the editor gives no answer that was offered."""
    if not question.choices:
        return await _form(client, feed, question)
    if card := feed.running_card():
        answer = await _request(client, feed, card, question)
        feed.send(card.going_on())
        return answer
    card = Card(new_id(), ToolCall("", "question", "{}"), feed.session.cwd)  # The protocol has none without a call.
    feed.send(card.start())
    answer = None
    try:
        answer = await _request(client, feed, card, question)
    finally:
        feed.send(card.end([{"type": "text", "text": f"{question.text}\n{answer or ''}"}], is_error=answer is None))
    return answer


async def _request(client: Client, feed: Feed, card: Card, question: Question) -> str | None:
    options = [_option(choice, question) for choice in question.choices]
    asked = card.asking(question.text)
    response = await _reply(client.request_permission(session_id=feed.session.id, tool_call=asked, options=options))
    if not response:
        return None
    if isinstance(response.outcome, schema.DeniedOutcome):
        raise TurnCancelled
    return response.outcome.option_id if response.outcome.option_id in question.choices else None


def _option(choice: str, question: Question) -> schema.PermissionOption:
    name, kind = _OPTIONS[choice] if question.is_approval else (choice, "allow_once")
    return schema.PermissionOption(option_id=choice, name=name, kind=kind)


async def _form(client: Client, feed: Feed, question: Question) -> str | None:
    form = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}
    mode = schema.ElicitationFormSessionMode.model_validate({"sessionId": feed.session.id, "requestedSchema": form})
    response = await _reply(client.create_elicitation(message=well_formed(question.text), mode=mode))
    answer = (response.content or {}).get("answer") if isinstance(response, schema.AcceptElicitationResponse) else None
    return answer if isinstance(answer, str) else None


async def _reply(request: Awaitable[Response]) -> Response | None:
    try:
        return await request
    except (RequestError, ValidationError) as error:
        logger.warning("The editor did not answer a question. %s", one_line(str(error)))
        return None
    except ConnectionError:
        raise TurnCancelled from None
