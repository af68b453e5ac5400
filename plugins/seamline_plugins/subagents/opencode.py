"""OpenCode, over JSON lines. Without the bypass, commands and edits are set to "ask", which OpenCode then refuses."""

import posixpath
from typing import Any, get_args

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json, JsonLinesCli, Program
from seamline.llm import ReasoningDelta, TextDelta, Thinking, Usage
from seamline.subagents import McpServer, Started, ToolOutput
from seamline.text import from_json, to_json

inject, Config = INJECT, CliConfig

_SETTINGS_VARIABLE = "OPENCODE_CONFIG_CONTENT"  # OpenCode merges this over the user's files.
_ASK = {"permission": {"bash": {"*": "ask"}, "edit": {"*": "ask"}}, "experimental": {"continue_loop_on_deny": True}}
_REFUSALS = "The user rejected permission", "The user has specified a rule"


class OpenCode(JsonLinesCli):
    title = "OpenCode"
    program = "opencode"
    install = "Install it: npm install -g opencode-ai."
    tested_with = "1.19.5"
    credentials = "OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"
    honours = "system", "max_turns", "mcp_servers", "skills"
    flags = {"model": "--model", "thread_name": "--title", "resume": "--session", "thinking": "--variant"}
    levels = {level: "none" if level == "off" else level for level in get_args(Thinking)}
    reserved = """--format --command -i --interactive --mini --attach --dir -c --continue -s --fork
        --auto --yolo --dangerously-skip-permissions"""
    allowing = """put a rule such as OPENCODE_PERMISSION: '{"edit": "allow"}' in its env"""

    _steps = 0
    _reason: str | None = None  # Why the latest step ended. Nothing else marks the end of a run.

    async def arguments(self) -> list[str]:
        if resume := self.options.resume:  # For another folder's session, OpenCode would work there and then hang.
            output = await self.output_of("session", "list", "--format=json", "--max-count=100000")
            sessions = from_json(output.strip() or "[]")
            if (resume, self.cwd) not in ((each["id"], each["directory"]) for each in sessions):
                raise self.failure(f"{self.job.agent} has no session {resume} in {self.cwd}. Check resume and cwd.")
            if self.options.thread_name:
                self.job.ignore("thread_name", "a resumed session keeps its name")
        bypass = ["--auto"] if self.config.bypass_permissions else []
        return ["run", "--format=json", "--thinking", f"--dir={self.cwd}", *bypass]

    async def environment(self) -> dict[str, str]:
        try:
            existing = dict(from_json(await self.variable(_SETTINGS_VARIABLE) or "{}"))
        except (TypeError, ValueError):
            raise self.failure(f"{_SETTINGS_VARIABLE} is not a JSON object. Write it as plain JSON.", "USAGE") from None
        added: Json = {"mcp": {name: await self._server_entry(each) for name, each in self.options.mcp_servers.items()}}
        if self.options.system:
            added["instructions"] = [await self.file("system.md", self.options.system)]
        if skills := await self.skills():  # This list replaces the user's list, so include the user's skills.
            known = [skill["location"] for skill in from_json(await self.output_of("debug", "skill"))]
            added["skills"] = {"paths": [*(posixpath.dirname(path) for path in known if path[0] == "/"), skills]}
        settings = _deep_merge(_deep_merge({} if self.config.bypass_permissions else _ASK, existing), added)
        return {_SETTINGS_VARIABLE: to_json(settings).decode()}

    async def read(self, message: Json, program: Program) -> None:
        self.job.emit(Started(message.get("sessionID"), self.options.model))  # It never reports its model.
        match message:
            case {"type": "step_start"}:
                self._reason = None
            case {"type": "text" | "reasoning" as kind, "part": {"text": text}}:
                self.job.emit(TextDelta(text) if kind == "text" else ReasoningDelta(text))
            case {"type": "tool_use", "part": {"callID": id, "tool": name, "state": state}}:
                self.use(id, name, state.get("input") or {})
                if (error := state.get("error") or "").startswith(_REFUSALS):
                    self.refuse(id, error)
                else:
                    self.job.emit(ToolOutput(id, error or state.get("output", ""), state["status"] == "error"))
            case {"type": "step_finish", "part": {"tokens": tokens, "reason": reason} as part}:
                output, cache = tokens["output"] + tokens["reasoning"], tokens["cache"]
                cost = part.get("cost") or None  # 0 means that the price is unknown.
                self.job.emit(Usage(tokens["input"], output, cache["read"], cache["write"], cost))
                self._steps, self._reason = self._steps + 1, reason
                if reason == "tool-calls" and self._steps == self.options.max_turns:  # Its own limit is not enforced.
                    raise self.failure(f"{self.job.agent} has used its turns. Raise max_turns.", "MAX_STEPS")
            case {"type": "error", "error": error}:
                data, self._reason = error.get("data") or {}, "error"
                status = f"HTTP {data['statusCode']}: " if data.get("statusCode") else ""
                code = "AUTH" if error.get("name") == "ProviderAuthError" else None
                self.fail(status + (data.get("message") or error["name"]), code)

    async def conclude(self, status: int | None, program: Program) -> None:
        if self._reason == "stop" and not status:
            self.succeed()
        elif self._reason == "length":
            self.fail("its model's reply was cut off at the limit of tokens.", "MAX_TOKENS")
        elif self._reason == "tool-calls" and self.job.refused:
            self.fail(f"it stopped at what it was not allowed. {self.remedy}", "DENIED")

    async def models(self) -> list[str]:
        return (await self.output_of("models")).split()

    async def _server_entry(self, server: McpServer) -> Json:
        """Put the secrets in files, and refer to the files, because OpenCode's commands can read its settings."""
        secrets = {
            name: f"{{file:{await self.file(f'secret-{id(server)}-{number}', value)}}}"
            for number, (name, value) in enumerate((server.env | server.headers).items())
        }
        if server.url:
            return {"type": "remote", "url": server.url, "headers": secrets}
        return {"type": "local", "command": [server.command, *server.args], "environment": secrets}


def _deep_merge(base: Any, update: Any) -> Any:
    if isinstance(base, dict) and isinstance(update, dict):
        return base | {name: _deep_merge(base.get(name), value) for name, value in update.items()}
    return base + update if isinstance(base, list) and isinstance(update, list) else update


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    OpenCode.register(ctx, config)
