"""GitHub Copilot CLI, over JSON lines. It cannot ask for approval, and continues after a refused action."""

import posixpath
import re
import uuid
from typing import get_args

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonLinesCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Thinking, Usage
from seamline.subagents import McpServer, Started, ToolOutput
from seamline.text import from_json

inject, Config = INJECT, CliConfig

_CODES = {"authentication": "AUTH", "quota": "QUOTA", "rate_limit": "RATE_LIMIT", "context_limit": "CONTEXT_OVERFLOW"}
_COUNTS = "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"
_DIRS_VARIABLE = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"
# The output has no token counts. Each run appends the totals to the session's log, so subtract the last two.
_READ_TOTALS = """grep '^{"type":"session.shutdown"' "${COPILOT_HOME:-$HOME/.copilot}/session-state/$1/events.jsonl" |
    tail -n 2"""


class Copilot(JsonLinesCli):
    title = "GitHub Copilot CLI"
    program = "copilot"
    install = "Install it: npm install -g @github/copilot."
    tested_with = "1.0.102"
    credentials = "COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN"
    honours = "system", "thread_name", "mcp_servers", "skills"
    flags = {"model": "--model", "resume": "--resume", "thinking": "--reasoning-effort"}
    levels = {level: "none" if level == "off" else level for level in get_args(Thinking)}
    reserved = """--output-format --stream -s --silent -p --prompt -i --interactive --acp -C -r --continue --session-id
        --connect --allow-all --allow-all-tools --allow-all-paths --yolo --assisted-approval"""
    allowing = "add a flag such as --allow-tool=write to its extra_args"

    _new_id: str | None = None
    _closed_id: str | None = None

    async def arguments(self) -> list[str]:
        arguments = ["--output-format=json", "--stream=on", "--no-ask-user", "--no-auto-update"]
        if not self.options.resume:  # Otherwise Copilot reports the session id only at the end.
            self._new_id = str(uuid.uuid4())
            arguments.append(f"--session-id={self._new_id}")
            if self.options.thread_name:
                arguments.append(f"--name={self.options.thread_name}")
        elif self.options.thread_name:
            self.job.ignore("thread_name", "a resumed session keeps its name")
        if skills := await self.skills(".github/skills"):
            arguments.append(f"--add-dir={skills}")
        if servers := {name: _encode_server(server) for name, server in self.options.mcp_servers.items()}:
            arguments.append(f"--additional-mcp-config=@{await self.file('mcp.json', {'mcpServers': servers})}")
        if self.config.bypass_permissions:
            arguments.append("--allow-all")
        return arguments

    async def environment(self) -> dict[str, str]:
        # COPILOT_ALLOW_ALL also decides whether Copilot trusts the folder's hooks and servers.
        env = {"COPILOT_ALLOW_ALL": str(self.config.bypass_permissions).lower(), "SEAMLINE_DOLLAR": "$"}
        if self.options.system:
            path = await self.file("instructions/task.instructions.md", self.options.system)
            env[_DIRS_VARIABLE] = f"{await self.variable(_DIRS_VARIABLE)},{posixpath.dirname(path)}".lstrip(",")
        return env

    async def read(self, message: Json, program: Program) -> None:
        kind, data = message.get("type"), message.get("data") or {}
        match kind, data:
            case "tool.execution_complete", {"error": {"code": "denied", "message": text}}:
                self.refuse(data["toolCallId"], text)
            case _ if message.get("agentId"):
                pass  # From one of Copilot's own subagents.
            case "model.call_start", _:
                self.job.emit(Started(self._new_id or self.options.resume, data.get("model")))
            case "assistant.message_delta", {"deltaContent": text}:
                self.job.emit(TextDelta(text))
            case "assistant.reasoning_delta", {"deltaContent": text}:
                self.job.emit(ReasoningDelta(text))
            case "tool.execution_start", {"toolCallId": id, "toolName": name}:
                input = data.get("arguments") or {}
                self.use(id, name, input if isinstance(input, dict) else {"input": input})  # A patch is plain text.
            case "tool.execution_complete", {"toolCallId": id, "success": has_succeeded}:
                text = (data.get("result") or {}).get("content") or (data.get("error") or {}).get("message", "")
                self.job.emit(ToolOutput(id, text, not has_succeeded))
            case "assistant.message", {"content": answer} if not data.get("toolRequests"):
                self.succeed(answer)
            case "session.error", {"message": text}:
                self.fail(text, _CODES.get(data.get("errorType", "")))
            case "abort", _:  # Copilot exits with 0 after this.
                self.fail("it was interrupted.")
            case "result", _:
                self._closed_id = message["sessionId"]
                self.job.emit(Started(self._closed_id))

    async def conclude(self, status: int | None, program: Program) -> None:
        if self._closed_id and (lines := (await self.shell(_READ_TOTALS, self._closed_id)).rstrip()):
            totals = [[0] * len(_COUNTS), *map(_parse_counts, lines.split("\n"))]  # A first run starts from zero.
            before, after = totals[-2:]
            input, output, read, written = (max(0, now - then) for then, now in zip(before, after, strict=True))
            self.job.emit(Usage(max(0, input - read - written), output, read, written))

    async def models(self) -> list[str] | None:
        listed = re.search(r'`model`:.*\n((?: +- ".+"\n)+)', await self.output_of("help", "config"))
        return re.findall('"(.+)"', listed[1]) if listed else None


def _encode_server(server: McpServer) -> Json:
    """Copilot expands variables in these values, and has no escape for "$", so a variable supplies that character."""
    values = {name: value.replace("$", "${SEAMLINE_DOLLAR}") for name, value in (server.env | server.headers).items()}
    if server.url:
        return {"type": "http", "url": server.url, "headers": values, "tools": ["*"]}
    return {"type": "stdio", "command": server.command, "args": server.args, "env": values, "tools": ["*"]}


def _parse_counts(shutdown: str) -> list[int]:
    models = from_json(shutdown)["data"]["modelMetrics"].values()
    return [sum(model["usage"].get(name, 0) for model in models) for name in _COUNTS]


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Copilot.register(ctx, config)
