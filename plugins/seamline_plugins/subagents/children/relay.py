"""Turns what a child logs into the events of its task."""

from contextlib import ExitStack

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
            case "assistant/chunk", {"chunk": {"type": "text-delta", "text": text}}:
                job.emit(TextDelta(text))
            case "assistant/chunk", {"chunk": {"type": "reasoning-delta", "text": text}}:
                job.emit(ReasoningDelta(text))
            case "turn/start" | "turn/model", {"model": model}:
                job.emit(Started(model=model))
            case "tool/call", {"id": id, "name": name, "arguments": arguments}:
                self.running[id] = ToolUse(id, name, ToolCall(id, name, arguments).input or {})
                job.emit(self.running[id])
            case "tool/denied", {"id": id} if id in self.running:
                job.note_refusal(self.running[id].gist)
            case "tool/result", {"id": id, "content": content, "is_error": is_error}:
                self.running.pop(id, None)
                job.emit(ToolOutput(id, "".join(block.get("text", "") for block in content), is_error))
            case "user/ask", _:
                self.questions[event.seq] = ExitStack()
                self.questions[event.seq].enter_context(job.waiting())
            case "user/answer", {"ask": seq}:
                self.questions.pop(seq).close()
            case "subagent/event", {"event": {"type": "started" | "tool-use" | "tool-output"}}:
                job.session.append(event.type, data | {"agent": f"{job.agent}/{data['agent']}"})
            case "subagent/end", {"refused": refused}:
                for deed in refused:
                    job.note_refusal(deed)
        if event.type in ("assistant/message", "tool/result", "usage/extra") and "usage" in data:
            job.emit(Usage.from_figures(data["usage"]))
