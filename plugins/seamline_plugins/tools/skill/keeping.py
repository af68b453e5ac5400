"""Keeps a loaded skill before the model, word for word, once its message has left the history.

It then goes at the end of the system prompt. That changes only when the history was cut, so no warm cache is spoilt.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from seamline._util.events import EventType
from seamline.agent import Step
from seamline.llm import Llm, Reply, Request, ToolCall, ToolResult
from seamline.sessions import Session

LOADED = EventType.SKILL_LOADED


class Keeping:
    def __init__(self, llm: Llm, tool: str, keep: int) -> None:
        self.llm = llm
        self.tool = tool
        self.keep = keep

    def loads(self, session: Session) -> list[dict[str, Any]]:
        return [load for load in session.history.recall(LOADED) if load["tool"] == self.tool]

    async def note(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """From the history and not in the tool, since a guard may have changed or withheld what that returned."""
        session, start = step.session, step.session.history.seq
        try:
            return await next(step)
        finally:
            names: dict[str, str | None] = {}
            for seq, message in zip(session.history.seqs, session.history.messages, strict=True):
                for block in message.content if seq > start else ():
                    if isinstance(block, ToolCall):
                        names[block.id] = self._skill_loaded_by(block)
                    elif isinstance(block, ToolResult) and not block.is_error and (name := names.get(block.id)):
                        session.append(LOADED, {"tool": self.tool, "name": name, "seq": seq, "text": block.text})

    async def restore(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        if gone := self._gone(step.session):
            system = "\n\n".join(filter(None, [step.template.system, *self._kept(step.template, gone)]))
            step = replace(step, template=replace(step.template, system=system))
        return await next(step)

    def _skill_loaded_by(self, call: ToolCall) -> str | None:
        if call.name != self.tool or not call.input or call.input.get("file") or call.input.get("copy"):
            return None
        return str(call.input.get("name", "")).removeprefix("/")

    def _gone(self, session: Session) -> dict[str, str]:
        """The text of each skill, the latest first."""
        gone: dict[str, str] = {}
        for load in reversed(self.loads(session)):
            if load["seq"] not in session.history.seqs:
                gone.setdefault(load["name"], load["text"])
        return gone

    def _kept(self, request: Request, gone: dict[str, str]) -> list[str]:
        """With no bound, skills that fill the window would fail every later request of the session."""
        window = self.llm.model(request.route, request.model).context_window
        room = min(self.keep, window // 3) if window else self.keep
        sections = []
        for name, text in gone.items():
            opening = f'You loaded the skill "{name}" earlier'
            if (tokens := self.llm.estimate_tokens(replace(request, system=text, messages=(), tools=()))) <= room:
                room -= tokens
                sections.append(f"{opening}, and it still holds:\n\n{text}")
            else:
                sections.append(f"{opening}. It is too long to keep: load it if you need it.")
        return sections
