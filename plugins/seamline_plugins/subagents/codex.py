"""Codex, over the JSON-RPC of its app server. It asks before it acts, and the approval policy answers."""

import shlex
from contextlib import suppress
from typing import get_args

from seamline import Context, __version__, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonRpcCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Thinking, Usage
from seamline.subagents import McpServer, Started, ToolOutput, ToolUse
from seamline.text import to_json

inject, Config = INJECT, CliConfig

MAX_RETRIES = 15
_SERVER_ARGS = "app-server", "--listen", "stdio://"
# These are set on the turn. On the thread, they would make Codex mark the folder as trusted in the user's config.
_ASK_SETTINGS = {"approvalPolicy": "untrusted", "sandboxPolicy": {"type": "workspaceWrite", "excludeSlashTmp": True}}
_BYPASS_SETTINGS = {"approvalPolicy": "never", "sandboxPolicy": {"type": "dangerFullAccess"}}


class Codex(JsonRpcCli):
    title = "Codex"
    program = "codex"
    install = "Install it: npm install -g @openai/codex."
    tested_with = "0.177.3"
    credentials = "OPENAI_API_KEY", "CODEX_API_KEY"
    honours = "model", "system", "thread_name", "resume", "mcp_servers", "skills"
    levels = {level: "none" if level == "off" else level for level in get_args(Thinking)}
    reserved = "--listen --stdio"

    _thread = _turn = _total = None
    _uses: dict[str, ToolUse]
    _retries = 0  # The number of retries since the model last answered.

    async def drive(self) -> str | None:
        # When killed, Codex's sandbox leaves these folders in every writable folder. So /tmp is kept read-only too.
        await self.sweep(".git", ".codex", ".agents", ".aws")
        temporary = await self.ctx.fs.scratch(self.job.session)
        async with self.started([*_SERVER_ARGS, *self.option_flags()], {"TMPDIR": temporary}) as program:
            await self._initialize(program)
            await self._open_thread(program)
            input = [{"type": "text", "text": self.job.task}]
            settings = {"effort": self.level, **(_BYPASS_SETTINGS if self.config.bypass_permissions else _ASK_SETTINGS)}
            started = await self.call(program, "turn/start", threadId=self._thread, input=input, **settings)
            self._turn = started["turn"]["id"]
            turn = (await self.listen(program, self._is_turn_end))["params"]["turn"]
        if turn["status"] != "completed":
            raise self.failure(f"{self.job.agent} failed: {(turn.get('error') or {}).get('message', turn['status'])}")
        return next((item["text"] for item in turn.get("items", [])[::-1] if item["type"] == "agentMessage"), None)

    async def models(self) -> list[str]:
        async with self.started(_SERVER_ARGS) as program:
            await self._initialize(program)
            return [model["model"] for model in (await self.call(program, "model/list", limit=1000))["data"]]

    def hear(self, method: str, params: Json) -> None:
        if params.get("threadId") != self._thread:  # From one of Codex's own subagents.
            return
        match method, params:
            case "turn/started", {"turn": {"id": id}}:
                self._turn = id
            case "error", {"willRetry": True, "error": error}:
                self._count_retry(" ".join(filter(None, [error["message"], error.get("additionalDetails")])))
            case "mcpServer/startupStatus/updated", {"status": "failed", "name": name} if (
                name in self.options.mcp_servers
            ):
                self.job.ignore("mcp_servers", f'the server "{name}" did not start')
            case "item/agentMessage/delta", {"delta": text}:
                self.job.emit(TextDelta(text))
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", {"delta": text}:
                self.job.emit(ReasoningDelta(text))
            case "item/started", {"item": item} if use := _parse_tool_use(item):
                self._uses[use.id] = use
                self.job.emit(use)
            case "item/completed", {"item": item} if item["id"] in self._uses:
                output = item.get("aggregatedOutput") or item.get("error") or item.get("result") or ""
                text = output if isinstance(output, str) else to_json(output).decode()
                self.job.emit(ToolOutput(item["id"], text, item.get("status") in ("failed", "declined")))
            # A resumed thread first repeats the usage of its last turn.
            case "thread/tokenUsage/updated", {"turnId": self._turn, "tokenUsage": {"last": last, "total": total}} if (
                total != self._total
            ):
                self._total, self._retries = total, 0
                read, written = last["cachedInputTokens"], last.get("cacheWriteInputTokens", 0)
                self.job.emit(Usage(last["inputTokens"] - read - written, last["outputTokens"], read, written))

    async def answer(self, method: str, params: Json) -> Json | None:
        match method, params:
            case "item/commandExecution/requestApproval", {"command": str(command)}:
                refusal = await self.refusal("command", _unwrap_shell(command))
            case "item/fileChange/requestApproval", {"itemId": id} if id in self._uses:
                refusal = None
                for path in self._uses[id].input["paths"]:
                    refusal = refusal or await self.refusal("write", path)
            case "item/commandExecution/requestApproval" | "item/fileChange/requestApproval", _:
                refusal = await self.refusal("tool", method.split("/")[1], to_json(params).decode())
            case "mcpServer/elicitation/request", {"_meta": {"codex_approval_kind": _}, "serverName": server}:
                refusal = await self.refusal("tool", server, params.get("message", ""))
                return {"action": "decline"} if refusal else {"action": "accept", "content": {}}
            case _:
                return None
        return {"decision": "decline" if refusal else "accept"}

    async def _initialize(self, program: Program) -> None:
        self._uses = {}
        await self.call(program, "initialize", clientInfo={"name": "seamline", "version": __version__})
        await self.notify(program, "initialized")

    async def _open_thread(self, program: Program) -> None:
        options = self.options
        if options.resume and options.system:
            self.job.ignore("system", "a resumed thread keeps the instructions that it had")
        if skills := await self.skills():
            await self.call(program, "skills/extraRoots/set", extraRoots=[skills])
        servers = {f"mcp_servers.{name}": _encode_server(server) for name, server in options.mcp_servers.items()}
        opened = await self.call(
            program,
            "thread/resume" if options.resume else "thread/start",
            threadId=options.resume,
            excludeTurns=True if options.resume else None,
            cwd=self.cwd,
            model=options.model,
            developerInstructions=options.system,
            config=servers or None,
        )
        self._thread = opened["thread"]["id"]
        self.job.emit(Started(self._thread, opened.get("model")))
        if options.thread_name:
            await self.call(program, "thread/name/set", threadId=self._thread, name=options.thread_name)

    def _count_retry(self, message: str) -> None:
        """Fail after too many retries. With no network, Codex retries forever, and so never hits the idle timeout."""
        self._retries += 1
        if self._retries > MAX_RETRIES:
            raise self.failure(f"{self.job.agent} cannot reach its model: {message}", "TRANSPORT")
        self.job.note_trouble(message)

    def _is_turn_end(self, message: Json) -> bool:
        return message.get("method") == "turn/completed" and message["params"]["threadId"] == self._thread


def _encode_server(server: McpServer) -> Json:
    if server.url:
        return {"url": server.url, "http_headers": server.headers}
    return server.model_dump(exclude_defaults=True)


def _parse_tool_use(item: Json) -> ToolUse | None:
    match item:
        case {"type": "commandExecution", "command": command}:
            return ToolUse(item["id"], "shell", {"command": _unwrap_shell(command)})
        case {"type": "fileChange", "changes": changes}:
            paths = [path for change in changes for path in (change["path"], change["kind"].get("move_path")) if path]
            return ToolUse(item["id"], "apply_patch", {"paths": paths})
        case {"type": "mcpToolCall", "server": server, "tool": tool}:
            return ToolUse(item["id"], f"{server}__{tool}", item.get("arguments") or {})
        case {"type": "webSearch"}:
            return ToolUse(item["id"], "web_search", {"query": item.get("query", "")})
    return None


def _unwrap_shell(command: str) -> str:
    """Return the line inside `bash -c LINE`, because that line is what rules and people should check."""
    with suppress(ValueError):
        match shlex.split(command):
            case ["/bin/bash" | "/usr/bin/bash" | "/bin/zsh" | "/usr/bin/zsh" | "/bin/sh", "-c" | "-lc", line]:
                return line
    return command


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Codex.register(ctx, config)
