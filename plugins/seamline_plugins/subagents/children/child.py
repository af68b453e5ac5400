"""Runs a task in a child session, and forwards the child's events to the job."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from seamline import Context, SeamlineError
from seamline._util import event_types
from seamline.llm import Message, ReasoningDelta, Text, TextDelta, ToolCall, ToolResult, Usage, format_sources
from seamline.sessions import Event, Session
from seamline.subagents import AgentInfo, Job, Option, Started, ToolOutput, ToolUse
from seamline_plugins.subagents.children.powers import child_powers
from seamline_plugins.subagents.children.role import Config, Role, enforce_roles

INJECT = ("subagents", "agent", "sessions", "tools", "fs", "skills", "llm")

_OPTIONS: list[Option] = ["cwd", "model", "system", "max_turns", "idle_timeout", "resume", "thinking", "skills"]
_SPAWN_DESCRIPTION = "One like you, with a clean context."
_FORK_DESCRIPTION = "A copy of you, with this conversation so far."
_FORK_RESULT = (
    "You are now a fork of the agent that made this call. Do only the task that follows, and answer with its result."
)


class ChildAgent:
    def __init__(self, ctx: Context, config: Config, inherits: bool) -> None:
        self.ctx, self.config, self.inherits = ctx, config, inherits
        self.settings = ctx.agent.carry(config, "tools", "read_only")

    def register(self) -> None:
        self.ctx.subagents.register([self.ctx.id], self)
        enforce_roles(self.ctx, self.config)
        self.ctx.declare_powers(lambda: child_powers(self.ctx, self.config))

    def describe(self, agent: str) -> AgentInfo:
        description = self.config.description or (_FORK_DESCRIPTION if self.inherits else _SPAWN_DESCRIPTION)
        return AgentInfo(description=description, options=_OPTIONS, defaults=self.config, concern=None)

    async def run(self, job: Job) -> str:
        parent = job.session
        role = await Role.for_job(self.ctx, self.settings(parent), job, self.inherits)
        async with self._open_session(job) as child:
            role.assign_to(child)
            if self.inherits and not job.options.resume:
                _copy_history(child, parent)
            # A resumed child keeps its own model.
            model = job.options.model or (None if child.history.model else parent.history.model)
            result = await self.ctx.agent.run(child, job.task, model)
        if result.error:
            raise result.error
        return "\n\n".join(filter(None, [result.text, format_sources(result.citations)]))

    @asynccontextmanager
    async def _open_session(self, job: Job) -> AsyncIterator[Session]:
        folder = await job.folder(self.ctx.fs) if job.options.cwd else None
        cwd, resume, forward = folder or job.session.cwd, job.options.resume, EventForwarder(job)
        async with self.ctx.sessions.open(resume=resume, cwd=cwd, parent=job.session, on_event=forward) as child:
            child.agent = job.agent
            if child.cwd != cwd:  # Otherwise a resume would give the child access to another folder.
                raise SeamlineError("USAGE", f"the session {child.id} works in {child.cwd}. Give that as cwd.")
            if folder and (workspace := (await self.ctx.fs.resolve(child, ".")).path) != folder:
                job.ignore("cwd", f"its world has one workspace, {workspace}")
            job.emit(Started(child.id))
            yield child


class EventForwarder:
    """Turns the events that a child logs into the events of its job."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.running: dict[str, ToolUse] = {}
        self.questions: dict[int, ExitStack] = {}

    def __call__(self, event: Event) -> None:
        job, data = self.job, event.data
        job.touch()
        match event.type, data:
            case event_types.ASSISTANT_CHUNK, {"chunk": {"type": "text-delta", "text": text}}:
                job.emit(TextDelta(text))
            case event_types.ASSISTANT_CHUNK, {"chunk": {"type": "reasoning-delta", "text": text}}:
                job.emit(ReasoningDelta(text))
            case event_types.TURN_START | event_types.TURN_MODEL, {"model": model}:
                job.emit(Started(model=model))
            case event_types.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
                self.running[id] = ToolUse(id, name, ToolCall(id, name, arguments).input or {})
                job.emit(self.running[id])
            case event_types.TOOL_DENIED, {"id": id} if id in self.running:
                job.note_refusal(self.running[id].gist)
            case event_types.TOOL_RESULT, {"id": id, "content": content, "is_error": is_error}:
                self.running.pop(id, None)
                job.emit(ToolOutput(id, "".join(block.get("text", "") for block in content), is_error))
            case event_types.USER_ASK, _:
                self.questions[event.seq] = ExitStack()
                self.questions[event.seq].enter_context(job.waiting())
            case event_types.USER_ANSWER, {"ask": seq}:
                self.questions.pop(seq).close()
            case event_types.SUBAGENT_EVENT, {"event": {"type": "started" | "tool-use" | "tool-output"}}:
                job.session.append(event.type, data | {"agent": f"{job.agent}/{data['agent']}"})
            case event_types.SUBAGENT_END, {"refused": refused}:
                for action in refused:
                    job.note_refusal(action)
        may_cost = event.type in (event_types.ASSISTANT_MESSAGE, event_types.TOOL_RESULT, event_types.USAGE_EXTRA)
        if may_cost and "usage" in data:
            job.emit(Usage.from_figures(data["usage"]))


def _copy_history(child: Session, parent: Session) -> None:
    """Copy the parent's messages, and its record of what the model was shown, but not its costs or changes.

    The messages are copied exactly, so that the vendor's prompt cache still matches. Each message is a separate event,
    because compaction can cut only between events.
    """
    history, new_seqs = parent.history, []
    answers = [Message("tool", (ToolResult(id, [Text(_FORK_RESULT)]),)) for id in history.open_calls]
    for message in (*history.messages, *answers):
        at = child.history.seq
        new_seqs.append(at)
        fork = {"start": at, "end": at, "reason": "fork", "messages": [message.as_json()]}
        child.append(event_types.HISTORY_REPLACE, fork)
    for kind in (event_types.FILE_SHOWN, event_types.SESSION_OBSERVED, event_types.SESSION_NOTICE):
        for seen in history.recall(kind):
            child.append(kind, seen)
    new_seq_of = dict(zip(history.seqs, new_seqs, strict=False))
    for load in history.recall(event_types.SKILL_LOADED):
        child.append(event_types.SKILL_LOADED, load | {"seq": new_seq_of.get(load["seq"], 0)})
