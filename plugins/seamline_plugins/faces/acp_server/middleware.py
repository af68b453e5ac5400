"""The face's middleware and its `user` adapter. Sessions that no editor has open pass through unchanged."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from seamline.diffs import before_write
from seamline.fs import Fs, Write
from seamline.llm import ToolResult
from seamline.sessions import Session
from seamline.tools import Call
from seamline.user import Display, Question

if TYPE_CHECKING:
    from seamline_plugins.faces.acp_server.session import EditorSession

SYSTEM_PROMPT = "acp/system-prompt"


class EditorBridge:
    """Routes a session's questions, displays and file changes to the editor that has the session open."""

    def __init__(self, fs: Fs) -> None:
        self.fs = fs
        self.open_sessions: dict[str, EditorSession] = {}

    async def ask(self, session: Session, question: Question) -> str | None:
        editor = self.open_sessions.get(session.id)
        return await editor.ask(question) if editor and (question.choices or editor.updates.supports_forms) else None

    async def show(self, session: Session, display: Display) -> bool:
        return session.id in self.open_sessions  # `UpdateSender` sends the display when it is logged.

    async def track_call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        editor = self.open_sessions.get(call.session.id)
        if not editor:  # A subagent's calls count as part of the call that started the subagent.
            return await next(call)
        with editor.updates.inside_call(call.id):
            return await next(call)

    async def record_diff(self, write: Write, next: Callable[[Write], Awaitable[None]]) -> None:
        """Attach the file's full diff to the current tool call. The call's arguments lack the old text."""
        editor = self.open_sessions.get(write.session.id)
        view = editor and editor.updates.current_view()
        change = await self._before_and_after(write) if view else None
        await next(write)
        if view and change:
            view.add_change(write.path, *change)

    async def _before_and_after(self, write: Write) -> tuple[str | None, str] | None:
        """Return the old and new text, or None if the file is large, binary, or needs approval to read."""
        with suppress(UnicodeError):
            if before := await before_write(self.fs, write):
                old = None if before.content is None else write.session.masked(before.content.decode())
                return old, write.session.masked(write.content.decode())
        return None


def editor_prompt(session: Session) -> str | None:
    """Return the latest system prompt that the editor set for the session."""
    events = session.root.history.recall(SYSTEM_PROMPT)
    return events[-1]["text"] if events else None
