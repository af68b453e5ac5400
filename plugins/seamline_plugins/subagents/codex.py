"""Codex, over the JSON-RPC of its app server. It asks before it acts, and the approval policy answers."""

import shlex
from contextlib import suppress
from functools import cached_property
from typing import get_args

from seamline import Context, __version__, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonRpcCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Thinking, Usage
from seamline.subagents import McpServer, Started, ToolOutput, ToolUse
from seamline.text import to_json

inject = INJECT
Config = CliConfig

MOST_RETRIES = 15
_SERVE = "app-server", "--listen", "stdio://"
# Set on the turn, since on the thread they would make Codex note the folder as trusted in the user's own config.
_ASKING = {"approvalPolicy": "untrusted", "sandboxPolicy": {"type": "workspaceWrite", "excludeSlashTmp": True}}
_BYPASSING = {"approvalPolicy": "never", "sandboxPolicy": {"type": "dangerFullAccess"}}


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
    _retries = 0  # Since its model last answered.

    async def drive(self) -> str | None:
        # If it is killed, its sandbox leaves these in each folder that it can write, so /tmp is not one of those.
        await self.sweep(".git", ".codex", ".agents", ".aws")
        temporary = await self.ctx.fs.scratch(self.job.session)
        async with self.started([*_SERVE, *self.option_flags()], {"TMPDIR": temporary}) as program:
            await self._greet(program)
            await self._open_thread(program)
            input = [{"type": "text", "text": self.job.task}]
            settings = {"effort": self.level, **(_BYPASSING if self.config.bypass_permissions else _ASKING)}
            started = await self.call(program, "turn/start", threadId=self._thread, input=input, **settings)
            self._turn = started["turn"]["id"]
            turn = (await self.listen(program, self._is_the_end))["params"]["turn"]
        if turn["status"] != "completed":
            raise self.failure(f"{self.job.agent} failed: {(turn.get('error') or {}).get('message', turn['status'])}")
        return next((item["text"] for item in turn.get("items", [])[::-1] if item["type"] == "agentMessage"), None)

    async def models(self) -> list[str]:
        async with self.started(_SERVE) as program:
            await self._greet(program)
            return [model["model"] for model in (await self.call(program, "model/list", limit=1000))["data"]]

    def hear(self, method: str, params: Json) -> None:
        if params.get("threadId") != self._thread:  # That of a subagent of its own.
            return
        match method, params:
            case "turn/started", {"turn": {"id": id}}:
                self._turn = id
            case "error", {"willRetry": True, "error": error}:
                self._retry(" ".join(filter(None, [error["message"], error.get("additionalDetails")])))
            case "mcpServer/startupStatus/updated", {"status": "failed", "name": name} if (
                name in self.options.mcp_servers
            ):
                self.job.ignore("mcp_servers", f'the server "{name}" did not start')
            case "item/agentMessage/delta", {"delta": text}:
                self.job.emit(TextDelta(text))
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta", {"delta": text}:
                self.job.emit(ReasoningDelta(text))
            case "item/started", {"item": item} if use := _use_of(item):
                self._uses[use.id] = use
                self.job.emit(use)
            case "item/completed", {"item": item} if item["id"] in self._uses:
                said = item.get("aggregatedOutput") or item.get("error") or item.get("result") or ""
                text = said if isinstance(said, str) else to_json(said).decode()
                self.job.emit(ToolOutput(item["id"], text, item.get("status") in ("failed", "declined")))
            # A resumed thread first repeats the figure of its last turn.
            case "thread/tokenUsage/updated", {"turnId": self._turn, "tokenUsage": {"last": last, "total": total}} if (
                total != self._total
            ):
                self._total, self._retries = total, 0
                read, written = last["cachedInputTokens"], last.get("cacheWriteInputTokens", 0)
                self.job.emit(Usage(last["inputTokens"] - read - written, last["outputTokens"], read, written))

    async def answer(self, method: str, params: Json) -> Json | None:
        match method, params:
            case "item/commandExecution/requestApproval", {"command": str(command)}:
                refusal = await self.refusal("command", _unwrapped(command))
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

    @cached_property
    def _uses(self) -> dict[str, ToolUse]:
        return {}

    async def _greet(self, program: Program) -> None:
        await self.call(program, "initialize", clientInfo={"name": "seamline", "version": __version__})
        await self.notify(program, "initialized")

    async def _open_thread(self, program: Program) -> None:
        options = self.options
        if options.resume and options.system:
            self.job.ignore("system", "a resumed thread keeps the instructions that it had")
        if skills := await self.skills():
            await self.call(program, "skills/extraRoots/set", extraRoots=[skills])
        servers = {f"mcp_servers.{name}": _server(server) for name, server in options.mcp_servers.items()}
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

    def _retry(self, words: str) -> None:
        """With no network it would try for ever, and never be silent."""
        self._retries += 1
        if self._retries > MOST_RETRIES:
            raise self.failure(f"{self.job.agent} cannot reach its model: {words}", "TRANSPORT")
        self.job.note_trouble(words)

    def _is_the_end(self, message: Json) -> bool:
        return message.get("method") == "turn/completed" and message["params"]["threadId"] == self._thread


def _server(server: McpServer) -> Json:
    if server.url:
        return {"url": server.url, "http_headers": server.headers}
    return server.model_dump(exclude_defaults=True)


def _use_of(item: Json) -> ToolUse | None:
    match item:
        case {"type": "commandExecution", "command": command}:
            return ToolUse(item["id"], "shell", {"command": _unwrapped(command)})
        case {"type": "fileChange", "changes": changes}:
            paths = [path for change in changes for path in (change["path"], change["kind"].get("move_path")) if path]
            return ToolUse(item["id"], "apply_patch", {"paths": paths})
        case {"type": "mcpToolCall", "server": server, "tool": tool}:
            return ToolUse(item["id"], f"{server}__{tool}", item.get("arguments") or {})
        case {"type": "webSearch"}:
            return ToolUse(item["id"], "web_search", {"query": item.get("query", "")})
    return None


def _unwrapped(command: str) -> str:
    """Rules and people judge the line that it gives to its shell."""
    with suppress(ValueError):
        match shlex.split(command):
            case ["/bin/bash" | "/usr/bin/bash" | "/bin/zsh" | "/usr/bin/zsh" | "/bin/sh", "-c" | "-lc", line]:
                return line
    return command


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Codex.register(ctx, config)
