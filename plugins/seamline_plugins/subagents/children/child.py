"""Runs one task in a session of its own."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from seamline import Context, SeamlineError
from seamline.llm import Message, ReasoningDelta, Text, TextDelta, ToolCall, ToolResult, Usage
from seamline.sessions import Event, Session
from seamline.subagents import AgentInfo, Job, Option, Started, ToolOutput, ToolUse
from seamline_plugins.subagents.children.role import Config, Role, play_roles

INJECT = ("subagents", "agent", "sessions", "tools", "fs", "skills")

_OPTIONS: list[Option] = ["cwd", "model", "system", "max_turns", "idle_timeout", "resume", "thinking", "skills"]
_FORKED = (
    "You are now a fork of the agent that made this call. Do only the task that follows, and answer with its result."
)


class Children:
    def __init__(self, ctx: Context, config: Config, inherits: bool) -> None:
        self.ctx, self.config, self.inherits = ctx, config, inherits

    def register(self) -> None:
        self.ctx.subagents.register([self.ctx.id], self)
        play_roles(self.ctx, self.config)

    def describe(self, agent: str) -> AgentInfo:
        usual = (
            "A copy of you, with this conversation so far." if self.inherits else "One like you, with a clean context."
        )
        return AgentInfo(
            description=self.config.description or usual, options=_OPTIONS, defaults=self.config, concern=None
        )

    async def run(self, job: Job) -> str:
        parent = job.session
        role = await Role.of(self.ctx, self.config, job, self.inherits)
        async with self._opened(job) as child:
            role.give(child)
            if self.inherits and not job.options.resume:
                _inherit(child, parent)
            # A resumed child keeps its own model.
            model = job.options.model or (None if child.history.model else parent.history.model)
            result = await self.ctx.agent.run(child, job.task, model)
        if result.error:
            raise result.error
        return result.text

    @asynccontextmanager
    async def _opened(self, job: Job) -> AsyncIterator[Session]:
        folder = await job.folder(self.ctx.fs) if job.options.cwd else None
        with ExitStack() as waits:
            opening = self.ctx.sessions.open(
                resume=job.options.resume,
                cwd=folder or job.session.cwd,
                parent=job.session,
                on_event=lambda event: _relay(event, job, waits),
            )
            async with opening as child:
                child.agent = job.agent
                if child.cwd != (folder or job.session.cwd):  # Or a resume would open another folder to it.
                    raise SeamlineError("USAGE", f"the session {child.id} works in {child.cwd}. Give that as cwd.")
                if folder and (workspace := (await self.ctx.fs.resolve(child, ".")).path) != folder:
                    job.ignore("cwd", f"its world has one workspace, {workspace}")
                job.emit(Started(child.id))
                yield child


def _inherit(child: Session, parent: Session) -> None:
    """The messages alone, and not what they cost or changed. They are the parent's to the byte, so its cache holds."""
    answers = [Message("tool", (ToolResult(id, [Text(_FORKED)]),)) for id in parent.history.open_calls]
    if messages := [message.as_json() for message in (*parent.history.messages, *answers)]:
        child.append("history/replace", {"start": 1, "end": 1, "reason": "fork", "messages": messages})


def _relay(event: Event, job: Job, waits: ExitStack) -> None:
    job.touch()
    match event.type, (data := event.data):
        case "assistant/chunk", {"chunk": {"type": "text-delta", "text": text}}:
            job.emit(TextDelta(text))
        case "assistant/chunk", {"chunk": {"type": "reasoning-delta", "text": text}}:
            job.emit(ReasoningDelta(text))
        case "turn/start" | "turn/model", {"model": model}:
            job.emit(Started(model=model))
        case "tool/call", {"id": id, "name": name, "arguments": arguments}:
            job.emit(ToolUse(id, name, ToolCall(id, name, arguments).input or {}))
        case "tool/result", {"id": id, "content": content, "is_error": is_error}:
            job.emit(ToolOutput(id, "".join(block.get("text", "") for block in content), is_error))
        case "user/ask", _:
            waits.enter_context(job.waiting())
        case "user/answer", _:
            waits.close()
    if event.type in ("assistant/message", "tool/result", "usage/extra") and "usage" in data:
        job.emit(Usage.from_figures(data["usage"]))
