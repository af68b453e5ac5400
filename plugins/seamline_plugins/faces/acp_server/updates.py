"""The events of one session, as updates for the editor."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from acp import CLIENT_METHODS, schema
from acp.utils import serialize_params

from seamline._util.events import EventType
from seamline.llm import Llm, ToolCall, Usage
from seamline.sessions import Event, Session
from seamline.subagents import progress_line
from seamline.text import one_line
from seamline.user import Display
from seamline_plugins.faces.acp_server.content import fenced, shown, text_block
from seamline_plugins.faces.acp_server.stdio import Stdio
from seamline_plugins.faces.acp_server.tool_calls import Card, shown_alone

# The id of the tool call that the current task works for. A question does not name its call, and calls run in parallel.
_current_call: ContextVar[str | None] = ContextVar("current_call", default=None)


class Feed:
    session: Session

    def __init__(self, stdio: Stdio, llm: Llm, editor: schema.ClientCapabilities | None) -> None:
        self.stdio = stdio
        self.llm = llm
        self.takes_notices = bool(editor and editor.session and editor.session.notices)
        self.takes_forms = bool(editor and editor.elicitation and editor.elicitation.form)
        self.cards: dict[str, Card] = {}  # Of the calls that are running, by the model's ids.
        self.subagents: dict[str, Card | None] = {}  # The call that started each.
        self.message_id = ""
        self.has_moved = False  # Its folder was gone when it was opened.
        self.has_spoken = False  # In this attempt at a reply.
        self.half = ""  # Of a surrogate pair that a chunk ended in.
        self.context: tuple[int, int] | None = None  # The tokens in the window, and its size.
        self.gauge: schema.UsageUpdate | None = None

    def send(self, update: Any) -> None:
        params = serialize_params(schema.SessionNotification(session_id=self.session.id, update=update))
        self.stdio.post({"method": CLIENT_METHODS["session_update"], "params": params})

    def warn(self, title: str, text: str, *, in_the_thread: bool = False) -> None:
        """Never as a message, which would pass for the model's words. Every client can show a call that failed."""
        if self.takes_notices and not in_the_thread:
            self.send(schema.SessionUpdateNotice(severity="warning", title=title, description=text))
            return
        detail = schema.ContentToolCallContent(content=text_block(fenced(text)))
        self.send(schema.ToolCallStart(tool_call_id=new_id(), title=title, status="failed", content=[detail]))

    @contextmanager
    def inside_call(self, id: str) -> Iterator[None]:
        token = _current_call.set(id)
        try:
            yield
        finally:
            _current_call.reset(token)

    def running_card(self) -> Card | None:
        return self.cards.get(_current_call.get() or "")

    def on_event(self, event: Event) -> None:
        match event.type, event.data:
            case EventType.ASSISTANT_CHUNK, {"chunk": {"type": "text-delta" | "reasoning-delta" as kind, "text": text}}:
                text, self.half = self.half + text, ""
                if "\ud800" <= text[-1:] <= "\udbff":
                    text, self.half = text[:-1], text[-1]
                self.message_id = self.message_id or str(event.seq)
                self._say(text, is_thought=kind == "reasoning-delta")
            case EventType.REQUEST_RETRY, {"error": error, "attempt": attempt, "retries": retries, "wait": wait}:
                # What was sent cannot be taken back, so a mark in the thread parts it from the next attempt.
                broke_off = "That reply broke off. " if self.has_spoken else ""
                title = f"{broke_off}Retry {attempt} of {retries} in {wait:g} s"
                self.warn(title, f"{error['code']}: {error['message']}", in_the_thread=self.has_spoken)
                self._end_message()
            case EventType.ASSISTANT_MESSAGE | EventType.TURN_END, _:
                self._end_message()
                self._measure(event)
                self._show_gauge()
            case EventType.SESSION_MOVE, _:
                self.has_moved = True
            case EventType.SUBAGENT_START, {"id": id}:
                self.subagents[id] = self.running_card()
            case EventType.SUBAGENT_EVENT | EventType.SUBAGENT_END, {"id": id}:
                card = self.subagents.pop(id, None) if event.type == EventType.SUBAGENT_END else self.subagents.get(id)
                if card and card in self.cards.values() and (line := progress_line(event)):
                    card.progress.append(line.strip())
                    self.send(card.going_on())
            case _:
                self._show_call(event)

    async def replay(self, events: AsyncIterator[Event]) -> None:
        """Whole messages, so attempts that failed are left out."""
        async for event in events:
            self.message_id = str(event.seq)
            if event.type == EventType.USER_MESSAGE:
                for block in shown(event.data["content"]):
                    self.send(schema.UserMessageChunk(content=block, message_id=self.message_id))
            elif event.type == EventType.ASSISTANT_MESSAGE:
                for each in event.data["content"]:
                    self._say(each.get("text", ""), is_thought=each["type"] == "reasoning")
                self._measure(event)
            else:
                self._show_call(event)
        while self.cards:  # The process died in these.
            self.send(self.cards.popitem()[1].end([], is_error=True))
        self._end_message()
        self._show_gauge()

    def _say(self, text: str, is_thought: bool) -> None:
        if text:
            self.has_spoken = True
            chunk = schema.AgentThoughtChunk if is_thought else schema.AgentMessageChunk
            self.send(chunk(content=text_block(text), message_id=self.message_id))

    def _end_message(self) -> None:
        self.message_id, self.half, self.has_spoken = "", "", False

    def _show_call(self, event: Event) -> None:
        match event.type, event.data:
            case EventType.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
                # A model may give the same id in every reply, and the editor needs each to be new.
                self.cards[id] = Card(f"{one_line(id)}-{event.seq}", ToolCall(id, name, arguments), self.session.cwd)
                self.send(self.cards[id].start())
            case EventType.USER_DISPLAY, _:
                self.send(shown_alone(new_id(), Display.from_json(event.data)))
            case EventType.TOOL_RESULT, {"id": id, "content": content, "is_error": is_error} if id in self.cards:
                self.send(self.cards.pop(id).end(content, is_error))

    def _measure(self, event: Event) -> None:
        match event.type, event.data:
            case EventType.ASSISTANT_MESSAGE, {"route": route, "model": model, "usage": figures} if (
                route in self.llm.routes
            ):
                used, size = Usage.from_figures(figures).total, self.llm.model(route, model).context_window
                self.context = (used, size) if used and size else None

    def _show_gauge(self) -> None:
        if self.context:
            (used, size), cost = self.context, self.session.history.usage.cost
            spent = None if cost is None else schema.Cost(amount=cost, currency="USD")
            gauge = schema.UsageUpdate(used=used, size=size, cost=spent)
            if gauge != self.gauge:
                self.gauge = gauge
                self.send(gauge)


def new_id() -> str:
    """For what is shown as a tool call, and is none."""
    return f"seamline-{os.urandom(6).hex()}"
