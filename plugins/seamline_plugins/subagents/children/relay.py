"""Turns what a child logs into the events of its task."""

from contextlib import ExitStack

from seamline._util.events import EventType
from seamline.llm import ReasoningDelta, TextDelta, ToolCall, Usage
from seamline.sessions import Event
from seamline.subagents import Job, Started, ToolOutput, ToolUse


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
