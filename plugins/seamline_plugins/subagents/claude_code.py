"""Claude Code, over JSON lines in both directions. It asks before it acts, and the approval policy answers."""

from collections.abc import Sequence
from typing import ClassVar

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonLinesCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import Started, ToolOutput, ToolUse
from seamline.text import to_json

__all__ = ["PROTOCOL", "ClaudeCode", "Config", "apply", "inject"]

inject, Config = INJECT, CliConfig

PROTOCOL = ["--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
_COUNTS = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"


class ClaudeCode(JsonLinesCli):
    """The provider for Claude Code. Subclass it for a program that speaks the same protocol."""

    title = "Claude Code"
    program = "claude"
    install = "Install it: npm install -g @anthropic-ai/claude-code."
    tested_with: ClassVar[str | None] = "2.1.358"
    credentials: ClassVar[Sequence[str]] = "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"
    is_two_way = True
    honours = "system", "mcp_servers", "skills"
    flags = {
        "model": "--model",
        "thread_name": "--name",
        "max_turns": "--max-turns",
        "resume": "--resume",
        "thinking": "--effort",
    }
    levels = {"low": "low", "medium": "medium", "high": "high", "xhigh": "xhigh", "max": "max"}
    reserved = """--input-format --output-format --bg --background -c --continue -r --session-id --fork-session
        --permission-mode --permission-prompt-tool --permission-prompts --dangerously-skip-permissions"""

    _is_streaming = False

    async def arguments(self) -> list[str]:
        arguments = [
            *PROTOCOL,
            "--include-partial-messages",
            "--permission-mode=default",  # Always ask, because its own bypass mode refuses to run as root.
            "--permission-prompt-tool=stdio",
            "--disallowedTools=AskUserQuestion,EnterPlanMode,ExitPlanMode",  # Nobody could answer these.
        ]
        if self.options.system:  # Without the second flag, a resumed session keeps its old prompt.
            prompt = await self.file("system.md", self.options.system)
            arguments += [f"--append-system-prompt-file={prompt}", "--system-prompt-snapshot=off"]
        if skills := await self.skills(".claude/skills"):
            arguments.append(f"--add-dir={skills}")
        return arguments + await self.mcp_arguments()

    async def mcp_arguments(self) -> list[str]:
        """Return the arguments that give the program the task's MCP servers."""
        servers = {
            name: server.model_dump(exclude_defaults=True) | {"type": "http" if server.url else "stdio"}
            for name, server in self.options.mcp_servers.items()
        }
        return [f"--mcp-config={await self.file('mcp.json', {'mcpServers': servers})}"] if servers else []

    async def begin(self, program: Program) -> None:
        content = [{"type": "text", "text": self.job.task}]
        # Without client_composed, Claude Code runs a task that starts with "/" as a command, and reads any "@path".
        await program.send({"type": "user", "message": {"role": "user", "content": content}, "client_composed": True})

    async def read(self, message: Json, program: Program) -> None:
        match message:
            case {"type": "control_request", "request_id": id, "request": request}:
                await program.send(
                    {"type": "control_response", "response": {"request_id": id, **await self._answer_request(request)}}
                )
            case {"parent_tool_use_id": str()} | {"type": "assistant", "error": str()}:
                pass  # Output of its own subagents, or a failure that the result will repeat.
            case {"type": "system", "subtype": "init"}:
                self.job.emit(Started(message["session_id"], message.get("model")))
                for server in message.get("mcp_servers") or ():
                    if server["status"] == "failed" and server["name"] in self.options.mcp_servers:
                        self.job.ignore("mcp_servers", f'the server "{server["name"]}" did not start')
            case {"type": "system", "subtype": "api_retry"}:
                self.job.note_trouble(
                    f"it tries again, after {message.get('error_status') or ''} {message.get('error')}"
                )
            case {"type": "stream_event", "event": {"type": "content_block_delta", "delta": delta}}:
                self._is_streaming = True
                self._emit_text(delta)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._emit_block(block, with_text=message["type"] == "assistant" and not self._is_streaming)
            case {"type": "result"}:
                self._handle_result(message)

    async def models(self) -> list[str] | None:
        async with self.started(PROTOCOL) as program:
            await program.send({"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}})
            while (message := await program.receive()) is not None:
                if message.get("type") == "control_response":
                    return [model["value"] for model in message["response"]["response"]["models"]]
            raise self.failure(await program.ending())

    def permission(self, input: Json, refusal: str | None) -> Json:
        """Build the answer to a permission request, from the tool's input and the result of `refusal`."""
        return {"behavior": "deny", "message": refusal} if refusal else {"behavior": "allow", "updatedInput": input}

    async def _answer_request(self, request: Json) -> Json:
        match request:
            case {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": str(command)}}:
                refusal = await self.refusal("command", command)
            case {"subtype": "can_use_tool", "tool_name": "Read" | "Edit" | "Write", "input": {"file_path": str(path)}}:
                refusal = await self.refusal("read" if request["tool_name"] == "Read" else "write", path)
            case {"subtype": "can_use_tool", "tool_name": name, "input": input}:
                refusal = await self.refusal("tool", name, to_json(input).decode())
            case _:
                return {"subtype": "error", "error": "Seamline has no answer to this."}
        return {"subtype": "success", "response": self.permission(request["input"], refusal)}

    def _emit_text(self, block: Json) -> None:
        match block:
            case {"text": str(text)}:
                self.job.emit(TextDelta(text))
            case {"thinking": str(text)}:
                self.job.emit(ReasoningDelta(text))

    def _emit_block(self, block: Json, with_text: bool) -> None:
        if block["type"] == "tool_use":
            self.job.emit(ToolUse(block["id"], block["name"], block["input"]))
        elif block["type"] == "tool_result":
            content = block.get("content") or ""
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            self.job.emit(ToolOutput(block["tool_use_id"], text, bool(block.get("is_error"))))
        elif with_text:
            self._emit_text(block)

    def _handle_result(self, result: Json) -> None:
        """Read the final message. A rejected key has the subtype "success", so check is_error too."""
        uncached, output, read, written = ((result.get("usage") or {}).get(name) or 0 for name in _COUNTS)
        self.job.emit(Usage(uncached, output, read, written, self._cost(result)))
        if (denials := result.get("permission_denials")) and not self.job.refused:  # Refused by its own rules.
            self.job.note_refusal(f"tool {denials[0]['tool_name']}")
        if result.get("subtype") == "error_max_turns":
            self.fail("it has used its turns. Raise max_turns.", "MAX_STEPS")
        elif result.get("is_error") or result.get("subtype") != "success":
            self.fail(result.get("result") or " ".join(result.get("errors") or ()) or result["subtype"])
        else:
            self.succeed(result.get("result"))

    def _cost(self, result: Json) -> float | None:
        """Return this task's cost. `total_cost_usd` covers the entire session, so it is no use after a resume."""
        if (by_model := result.get("model_usage_since_last_result")) is not None:
            return float(sum(usage["costUSD"] for usage in by_model.values()))
        return None if self.options.resume else result.get("total_cost_usd")


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    ClaudeCode.register(ctx, config)
