"""What the face puts on the seams. Sessions that no editor has open pass through untouched."""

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
    from seamline_plugins.faces.acp_server.session import Thread

SYSTEM_PROMPT = "acp/system-prompt"


class Taps:
    def __init__(self, fs: Fs) -> None:
        self.fs = fs
        self.threads: dict[str, Thread] = {}

    async def ask(self, session: Session, question: Question) -> str | None:
        thread = self.threads.get(session.id)
        return await thread.ask(question) if thread and (question.choices or thread.feed.takes_forms) else None

    async def show(self, session: Session, display: Display) -> bool:
        return session.id in self.threads  # The feed has it from the log.

    async def note_call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        thread = self.threads.get(call.session.id)
        if not thread:  # A subagent's calls count as part of the call that started the subagent.
            return await next(call)
        with thread.feed.inside_call(call.id):
            return await next(call)

    async def note_write(self, write: Write, next: Callable[[Write], Awaitable[None]]) -> None:
        """The arguments of a call tell neither what it overwrote, nor where in the file it made its change."""
        thread = self.threads.get(write.session.id)
        card = thread and thread.feed.running_card()
        change = await self._change(write) if card else None
        await next(write)
        if card and change:
            card.note_change(write.path, *change)

    async def _change(self, write: Write) -> tuple[str | None, str] | None:
        """The text before and after, unless it is large, binary, or not to be read without asking."""
        with suppress(UnicodeError):
            if before := await before_write(self.fs, write):
                masked = write.session.masked
                return None if before.content is None else masked(before.content.decode()), masked(
                    write.content.decode()
                )
        return None


def editors_prompt(session: Session) -> str | None:
    given = session.root.history.recall(SYSTEM_PROMPT)
    return given[-1]["text"] if given else None
