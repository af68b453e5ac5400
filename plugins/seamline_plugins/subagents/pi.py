"""Pi, over JSON lines. It has no permission checks, and exits with 0 even if its model failed."""

import re

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonLinesCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import McpServer, Started, ToolOutput, ToolUse
from seamline.text import to_json

inject, Config = INJECT, CliConfig

# Pi has no flag for MCP servers or a turn limit, and its system prompt flag would hide the user's APPEND_SYSTEM.md.
_EXTENSION = """
export default function (pi) {
  for (const [name, server] of Object.entries(servers)) pi.registerMcpServer(name, server);
  pi.on("before_agent_start", (event) => {
    if (system) event.systemPromptOptions.sections.caller_instructions = system;
  });
  let turns = 0;
  pi.on("turn_end", (event, context) => {
    if (++turns === maxTurns && event.toolResults.length) context.abort();
  });
}
"""


class Pi(JsonLinesCli):
    title = "Pi"
    program = "pi"
    install = "Install it: npm install -g @earendil-works/pi-coding-agent."
    tested_with = "1.10.0"
    credentials = "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"
    checks = False
    honours = "system", "max_turns", "mcp_servers", "skills"
    flags = {"model": "--model", "thread_name": "--name", "resume": "--session", "thinking": "--thinking"}
    levels = {level: level for level in ("off", "minimal", "low", "medium", "high", "xhigh", "max")}
    reserved = "--mode --export -c --continue -r --resume --session-id --fork --no-session -a --approve"

    _turns = 0

    async def arguments(self) -> list[str]:
        options = self.options
        if options.resume and not re.fullmatch(r"[\w-]+", options.resume):  # Pi would create a session at that path.
            raise self.failure(f'"{options.resume}" is no session id of Pi\'s. Give that of an earlier task.', "USAGE")
        arguments = ["--print", "--mode", "json"]
        if skills := await self.skills():
            arguments += ["--skill", skills]
        if options.mcp_servers or options.system or options.max_turns:
            servers = {name: _encode_server(server) for name, server in options.mcp_servers.items()}
            given = to_json([servers, options.system, options.max_turns]).decode()
            source = f"const [servers, system, maxTurns] = {given};{_EXTENSION}"
            arguments += ["--extension", await self.file("seamline.mjs", source)]
        if self.config.bypass_permissions:
            arguments.append("--approve")  # Makes Pi trust the folder's extensions.
        return arguments

    def option_flags(self) -> list[str]:
        """Split each `--flag=value` in two, because Pi does not accept that form."""
        flags, extra = super().option_flags(), self.options.extra_args
        return [part for flag in flags[: len(flags) - len(extra)] for part in flag.split("=", 1)] + extra

    async def begin(self, program: Program) -> None:
        # A leading slash would start a Pi command. Pi strips a leading space, but not a word joiner.
        task = self.job.task
        await program.write(f"\N{WORD JOINER}{task}" if task.lstrip().startswith("/") else task)
        await program.close_stdin()

    async def read(self, message: Json, program: Program) -> None:
        match message:
            case {"type": "session", "id": id}:
                self.job.emit(Started(id))
            case {"type": "message_start", "message": {"role": "assistant", "provider": provider, "model": model}}:
                self.job.emit(Started(model=f"{provider}/{model}"))
            case {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": text}}:
                self.job.emit(TextDelta(text))
            case {"type": "message_update", "assistantMessageEvent": {"type": "thinking_delta", "delta": text}}:
                self.job.emit(ReasoningDelta(text))
            case {"type": "tool_execution_start", "toolCallId": id, "toolName": name, "args": input}:
                self.job.emit(ToolUse(id, name, input))
            case {"type": "tool_execution_end", "toolCallId": id, "result": result}:
                self.job.emit(ToolOutput(id, _text_of(result), bool(message.get("isError"))))
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                self._emit_usage(reply["usage"])
                self._handle_reply(reply)
            case {"type": "compaction_end", "result": {"usage": usage}}:
                self._emit_usage(usage)

    async def models(self) -> list[str]:
        heading, *rows = (line.split() for line in (await self.output_of("--list-models")).strip().split("\n"))
        return [f"{row[0]}/{row[1]}" for row in rows] if heading[:2] == ["provider", "model"] else []

    def _emit_usage(self, usage: Json) -> None:
        if usage["totalTokens"]:  # A cost of 0 means that the price is unknown.
            counts = usage["input"], usage["output"], usage["cacheRead"], usage["cacheWrite"]
            self.job.emit(Usage(*counts, usage["cost"]["total"] or None))

    def _handle_reply(self, reply: Json) -> None:
        """Record success or failure. Pi may retry after an error, and then the later reply counts."""
        self._turns, limit = self._turns + 1, self.options.max_turns
        if (reason := reply["stopReason"]) == "stop":
            self.succeed(_text_of(reply).strip())  # The deltas may include a failed attempt.
        elif reason == "length":
            self.fail("its model's reply was cut off at the limit of tokens.", "MAX_TOKENS")
        elif limit and (self._turns > limit or (self._turns == limit and reason == "toolUse")):
            self.fail("it has used its turns. Raise max_turns.", "MAX_STEPS")
        elif reason != "toolUse":
            error = reply.get("errorMessage") or f"its model's reply ended as {reason}."
            self.fail(f"HTTP {error}" if error[:3].isdecimal() else error)


def _encode_server(server: McpServer) -> Json:
    """Escape "$" and a leading "!" in the values, which Pi would read as a variable and a command."""
    literal = {name: re.sub(r"\$|^!", r"$\g<0>", value) for name, value in (server.env | server.headers).items()}
    field = "headers" if server.url else "env"
    return server.model_dump(exclude_defaults=True) | {field: literal, "exposure": "direct"}


def _text_of(message: Json) -> str:
    return "".join(block.get("text", "") for block in message.get("content") or ())


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Pi.register(ctx, config)
