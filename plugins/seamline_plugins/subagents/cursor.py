"""Cursor's agent, over JSON lines. It cannot ask for approval, and continues after a refused action."""

import re

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonLinesCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import Started, ToolOutput
from seamline.text import to_json

inject, Config = INJECT, CliConfig

_COUNTS = "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"
_SNAKE_COUNTS = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
_REFUSALS = "rejected", "permissionDenied", "writePermissionDenied"


class Cursor(JsonLinesCli):
    title = "Cursor"
    program = "cursor-agent"
    install = "Install it as https://cursor.com/docs/cli/installation says."
    credentials = ("CURSOR_API_KEY",)
    flags = {"model": "--model", "resume": "--resume"}
    skills_folder = ".cursor/skills"
    reserved = """--output-format --stream-partial-output --continue --workspace -w --worktree -c --cloud
        -f --force --yolo --sandbox"""
    allowing = "add to permissions.allow in Cursor's cli-config.json"

    _has_output = False

    async def arguments(self) -> list[str]:
        bypass = ["--force", "--trust", "--approve-mcps"] if self.config.bypass_permissions else []
        return ["--print", "--output-format=stream-json", f"--workspace={self.cwd}", *bypass]

    async def read(self, message: Json, program: Program) -> None:
        self._has_output = True
        match message:
            case {"type": "system", "subtype": "init", "session_id": id}:
                if self.options.resume not in (None, id):
                    raise self.failure(f"{self.job.agent} has no session {self.options.resume}. Leave resume out.")
                self.job.emit(Started(id, message.get("model")))
            case {"type": "assistant", "message": {"content": blocks}}:
                self.job.emit(TextDelta("".join(block.get("text", "") for block in blocks)))
            case {"type": "thinking", "text": str(text)}:
                self.job.emit(ReasoningDelta(text))
            case {"type": "tool_call", "subtype": "started" | "completed" as stage, "call_id": id, "tool_call": call}:
                self._emit_call(id.partition("\n")[0], call, stage)  # The id's second line is in only one event.
            case {"type": "error"}:
                self.fail(_text_of(message.get("error") or message))
            case {"type": "result"}:
                if usage := message.get("usage"):
                    keys = zip(_COUNTS, _SNAKE_COUNTS, strict=True)
                    self.job.emit(Usage(*(usage.get(camel) or usage.get(snake) or 0 for camel, snake in keys)))
                if message.get("is_error") or message.get("subtype") != "success":
                    self.fail(_text_of(message.get("result") or message.get("error") or message))
                else:
                    self.succeed()  # The result's text also includes the text before the tool calls.

    async def conclude(self, status: int | None, program: Program) -> None:
        ending = "" if self._has_output else await program.ending()
        if "--trust" in ending:
            self.fail(
                f"it does not trust {self.cwd}. Run cursor-agent there once and trust the folder, or add --trust to "
                f"its extra_args, or set {self.job.agent}.bypass_permissions.",
                "DENIED",
            )
        elif "API key is invalid" in ending:
            raise self.failure(ending, "AUTH")

    async def models(self) -> list[str]:
        return re.findall(r"(?m)^(\S+) - ", await self.output_of("--list-models"))

    def _emit_call(self, id: str, call: Json, stage: str) -> None:
        """Emit a call or its result. `call` is like {"readToolCall": {"args": {}, "result": {"success": {}}}}."""
        key = next((key for key in call if key.endswith("ToolCall")), "function")
        body = call.get(key) or {}
        kinds = {kind: value for kind, value in (body.get("result") or {}).items() if isinstance(value, dict)}
        kind, result = next(iter(kinds.items()), ("success", {}))
        if stage == "started":
            input = body.get("args") or ({"arguments": body["arguments"]} if "arguments" in body else {})
            self.use(id, body.get("name") or key.removesuffix("ToolCall"), input)
        elif kind in _REFUSALS:
            self.refuse(id, _text_of(result))
        else:
            self.job.emit(ToolOutput(id, _text_of(result), kind != "success"))


def _text_of(value: Json | str) -> str:
    if isinstance(value, str):
        return value
    texts = (value.get(name) for name in ("content", "stdout", "stderr", "message", "reason", "error"))
    return "".join(text for text in texts if isinstance(text, str)) or to_json(value).decode()


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Cursor.register(ctx, config)
