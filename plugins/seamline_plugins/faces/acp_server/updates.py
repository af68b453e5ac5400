"""Turns the events of one session into `session/update` notifications for the editor."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from acp import CLIENT_METHODS, schema
from acp.utils import serialize_params

from seamline._util import event_types
from seamline.llm import Citation, Llm, Search, ToolCall, Usage
from seamline.sessions import Event, Session
from seamline.subagents import progress_line
from seamline.text import one_line
from seamline.user import Display
from seamline_plugins.faces.acp_server.content import sources_markdown, text_block, to_acp_blocks
from seamline_plugins.faces.acp_server.stdio import Stdio
from seamline_plugins.faces.acp_server.tool_calls import ToolCallView, code_content, display_update, search_update

# The id of the tool call that the current task works for. A question does not name its call, and calls run in parallel.
_current_call: ContextVar[str | None] = ContextVar("current_call", default=None)


class UpdateSender:
    session: Session

    def __init__(self, stdio: Stdio, llm: Llm, capabilities: schema.ClientCapabilities | None) -> None:
        self.stdio = stdio
        self.llm = llm
        self.supports_notices = bool(capabilities and capabilities.session and capabilities.session.notices)
        self.supports_forms = bool(capabilities and capabilities.elicitation and capabilities.elicitation.form)
        self.views: dict[str, ToolCallView] = {}  # The running calls, by the id that the model gave.
        self.subagents: dict[str, ToolCallView | None] = {}  # The call that started each subagent.
        self.message_id = ""
        self.has_moved = False  # Whether the session's folder was gone when the session was opened.
        self.has_sent_text = False  # In the current attempt at a reply.
        self.high_surrogate = ""  # Held back when a chunk ends inside a surrogate pair.
        self.context_usage: tuple[int, int] | None = None  # Tokens used, and the size of the context window.
        self.last_usage: schema.UsageUpdate | None = None

    def send(self, update: Any) -> None:
        params = serialize_params(schema.SessionNotification(session_id=self.session.id, update=update))
        self.stdio.post({"method": CLIENT_METHODS["session_update"], "params": params})

    def warn(self, title: str, text: str, *, inline: bool = False) -> None:
        """Send a notice, or else a failed tool call. A plain message would look like the model's words."""
        if self.supports_notices and not inline:
            self.send(schema.SessionUpdateNotice(severity="warning", title=title, description=text))
        else:
            detail = code_content(text)
            self.send(schema.ToolCallStart(tool_call_id=new_id(), title=title, status="failed", content=[detail]))

    @contextmanager
    def inside_call(self, id: str) -> Iterator[None]:
        token = _current_call.set(id)
        try:
            yield
        finally:
            _current_call.reset(token)

    def current_view(self) -> ToolCallView | None:
        return self.views.get(_current_call.get() or "")

    def on_event(self, event: Event) -> None:
        match event.type, event.data:
            case event_types.ASSISTANT_CHUNK, {
                "chunk": {"type": "text-delta" | "reasoning-delta" as kind, "text": text}
            }:
                text, self.high_surrogate = self.high_surrogate + text, ""
                if "\ud800" <= text[-1:] <= "\udbff":
                    text, self.high_surrogate = text[:-1], text[-1]
                self.message_id = self.message_id or str(event.seq)
                self._send_text(text, is_thought=kind == "reasoning-delta")
            case event_types.ASSISTANT_CHUNK, {"chunk": {"type": "search"} as search}:
                self.send(search_update(new_id(), Search.from_json(search)))
            case event_types.REQUEST_RETRY, {"error": error, "attempt": attempt, "retries": retries, "wait": wait}:
                # Sent text cannot be withdrawn, so an inline warning separates it from the next attempt.
                prefix = "That reply broke off. " if self.has_sent_text else ""
                title = f"{prefix}Retry {attempt} of {retries} in {wait:g} s"
                self.warn(title, f"{error['code']}: {error['message']}", inline=self.has_sent_text)
                self._end_message()
            case event_types.ASSISTANT_MESSAGE | event_types.TURN_END, _:
                self._send_sources(event)
                self._end_message()
                self._record_usage(event)
                self._send_usage()
            case event_types.SESSION_MOVE, _:
                self.has_moved = True
            case event_types.SUBAGENT_START, {"id": id}:
                self.subagents[id] = self.current_view()
            case event_types.SUBAGENT_EVENT | event_types.SUBAGENT_END, {"id": id}:
                view = (
                    self.subagents.pop(id, None) if event.type == event_types.SUBAGENT_END else self.subagents.get(id)
                )
                if view and view in self.views.values() and (line := progress_line(event)):
                    view.progress.append(line.strip())
                    self.send(view.in_progress())
            case _:
                self._send_call(event)

    async def replay(self, events: AsyncIterator[Event]) -> None:
        """Send a stored conversation. Only complete messages are sent, so failed attempts are left out."""
        async for event in events:
            self.message_id = str(event.seq)
            if event.type == event_types.USER_MESSAGE:
                for block in to_acp_blocks(event.data["content"]):
                    self.send(schema.UserMessageChunk(content=block, message_id=self.message_id))
            elif event.type == event_types.ASSISTANT_MESSAGE:
                for search in event.data.get("searches", ()):
                    self.send(search_update(new_id(), Search.from_json(search)))
                for block in event.data["content"]:
                    self._send_text(block.get("text", ""), is_thought=block["type"] == "reasoning")
                self._send_sources(event)
                self._record_usage(event)
            else:
                self._send_call(event)
        while self.views:  # The process died during these calls.
            self.send(self.views.popitem()[1].end([], is_error=True))
        self._end_message()
        self._send_usage()

    def _send_text(self, text: str, is_thought: bool) -> None:
        if text:
            self.has_sent_text = True
            chunk = schema.AgentThoughtChunk if is_thought else schema.AgentMessageChunk
            self.send(chunk(content=text_block(text), message_id=self.message_id))

    def _send_sources(self, event: Event) -> None:
        if citations := event.data.get("citations"):
            self.message_id = self.message_id or str(event.seq)
            self._send_text(f"\n\n{sources_markdown(map(Citation.from_json, citations))}", is_thought=False)

    def _end_message(self) -> None:
        self.message_id, self.high_surrogate, self.has_sent_text = "", "", False

    def _send_call(self, event: Event) -> None:
        match event.type, event.data:
            case event_types.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
                # A model may reuse an id in every reply, but the editor needs unique ids.
                view = ToolCallView(f"{one_line(id)}-{event.seq}", ToolCall(id, name, arguments), self.session.cwd)
                self.views[id] = view
                self.send(view.start())
            case event_types.USER_DISPLAY, _:
                self.send(display_update(new_id(), Display.from_json(event.data)))
            case event_types.TOOL_RESULT, {"id": id, "content": content, "is_error": is_error} if id in self.views:
                self.send(self.views.pop(id).end(content, is_error))

    def _record_usage(self, event: Event) -> None:
        match event.data:
            case {"searches": _}:  # The vendor has counted the prompt again after each search.
                pass
            case {"route": route, "model": model, "usage": usage} if route in self.llm.routes:  # Only replies match.
                used, size = Usage.from_figures(usage).total, self.llm.model(route, model).context_window
                self.context_usage = (used, size) if used and size else None

    def _send_usage(self) -> None:
        if self.context_usage:
            (used, size), cost = self.context_usage, self.session.history.usage.cost
            total = None if cost is None else schema.Cost(amount=cost, currency="USD")
            usage = schema.UsageUpdate(used=used, size=size, cost=total)
            if usage != self.last_usage:
                self.last_usage = usage
                self.send(usage)


def new_id() -> str:
    """Make an id for something that the editor shows as a tool call, such as a warning."""
    return f"seamline-{os.urandom(6).hex()}"
