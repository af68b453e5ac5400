"""Runs one task in a session of its own."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from seamline import Context, SeamlineError
from seamline._util.events import EventType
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
        self.settings = ctx.agent.carry(config, "tools", "read_only")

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
        role = await Role.of(self.ctx, self.settings(parent), job, self.inherits)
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
        cwd, resume = folder or job.session.cwd, job.options.resume
        async with self.ctx.sessions.open(resume=resume, cwd=cwd, parent=job.session, on_event=Relay(job)) as child:
            child.agent = job.agent
            if child.cwd != cwd:  # Or a resume would open another folder to it.
                raise SeamlineError("USAGE", f"the session {child.id} works in {child.cwd}. Give that as cwd.")
            if folder and (workspace := (await self.ctx.fs.resolve(child, ".")).path) != folder:
                job.ignore("cwd", f"its world has one workspace, {workspace}")
            job.emit(Started(child.id))
            yield child


class Relay:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.running: dict[str, ToolUse] = {}
        self.questions: dict[int, ExitStack] = {}

    def __call__(self, event: Event) -> None:
        job, data = self.job, event.data
        job.touch()
        match event.type, data:
            case EventType.ASSISTANT_CHUNK, {"chunk": {"type": "text-delta", "text": text}}:
                job.emit(TextDelta(text))
            case EventType.ASSISTANT_CHUNK, {"chunk": {"type": "reasoning-delta", "text": text}}:
                job.emit(ReasoningDelta(text))
            case EventType.TURN_START | EventType.TURN_MODEL, {"model": model}:
                job.emit(Started(model=model))
            case EventType.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
                self.running[id] = ToolUse(id, name, ToolCall(id, name, arguments).input or {})
                job.emit(self.running[id])
            case EventType.TOOL_DENIED, {"id": id} if id in self.running:
                job.note_refusal(self.running[id].gist)
            case EventType.TOOL_RESULT, {"id": id, "content": content, "is_error": is_error}:
                self.running.pop(id, None)
                job.emit(ToolOutput(id, "".join(block.get("text", "") for block in content), is_error))
            case EventType.USER_ASK, _:
                self.questions[event.seq] = ExitStack()
                self.questions[event.seq].enter_context(job.waiting())
            case EventType.USER_ANSWER, {"ask": seq}:
                self.questions.pop(seq).close()
            case EventType.SUBAGENT_EVENT, {"event": {"type": "started" | "tool-use" | "tool-output"}}:
                job.session.append(event.type, data | {"agent": f"{job.agent}/{data['agent']}"})
            case EventType.SUBAGENT_END, {"refused": refused}:
                for deed in refused:
                    job.note_refusal(deed)
        may_cost = event.type in (EventType.ASSISTANT_MESSAGE, EventType.TOOL_RESULT, EventType.USAGE_EXTRA)
        if may_cost and "usage" in data:
            job.emit(Usage.from_figures(data["usage"]))


def _inherit(child: Session, parent: Session) -> None:
    """The messages, to the byte, so that the cache holds; and what was seen in them, but not what they cost or changed.

    Each is an event of its own, since a compaction can cut only between events.
    """
    history, places = parent.history, []
    answers = [Message("tool", (ToolResult(id, [Text(_FORKED)]),)) for id in history.open_calls]
    for message in (*history.messages, *answers):
        at = child.history.seq
        places.append(at)
        fork = {"start": at, "end": at, "reason": "fork", "messages": [message.as_json()]}
        child.append(EventType.HISTORY_REPLACE, fork)
    for seen in history.recall(EventType.FILE_SHOWN):
        child.append(EventType.FILE_SHOWN, seen)
    moved = dict(zip(history.seqs, places, strict=False))
    for load in history.recall(EventType.SKILL_LOADED):
        child.append(EventType.SKILL_LOADED, load | {"seq": moved.get(load["seq"], 0)})
