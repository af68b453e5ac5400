"""Hermes Agent, over ACP. It asks before an edit, and before a command that looks dangerous to it."""

import re
from typing import Any

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json

inject, Config = INJECT, CliConfig

_HINT = "HERMES_ENVIRONMENT_HINT"  # The only way to add to its system prompt over ACP.
_NO_REPLY = "⚠\ufe0f No reply: "
_PATCH_PATHS = re.compile(r"^\*\*\*\s*(?:(?:Update|Add|Delete)\s+File:(.+)|Move\s+File:(.+?)->(.+))", re.MULTILINE)


class Hermes(AcpCli):
    title = "Hermes Agent"
    program = "hermes"
    install = 'Install it: uv tool install "hermes-agent[acp,mcp]".'
    tested_with = "0.19.0"
    credentials = "OPENROUTER_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"
    honours = "model", "system", "resume", "mcp_servers"
    capabilities = {"mcpCapabilities": {"http": True}, "sessionCapabilities": {"systemPrompt": {}}}
    invents_sessions = True
    checks = False  # Most commands run without approval.
    reserved = "--yolo --accept-hooks --setup --setup-browser --check --version -y --yes"

    async def arguments(self) -> list[str]:
        return ["acp"]

    async def environment(self) -> dict[str, str]:
        env = {"HERMES_YOLO_MODE": ""}
        if self.options.system and self.options.resume:
            self.job.ignore("system", "a resumed session keeps the prompt that it had")
        elif self.options.system:  # The variable overrides the user's configured hint, so include that hint.
            hint = await self.variable(_HINT) or await self.output_of("config", "get", "agent.environment_hint")
            env[_HINT] = f"{hint.strip()}\n\n{self.options.system}".strip()
        return env

    async def call(self, method: str, **params: Any) -> Json:
        params.pop("systemPrompt", None)
        result = await super().call(method, **params)
        if "mcpServers" in params:
            self._session_params = params
        elif method == "session/set_model" and self.options.mcp_servers:  # set_model drops the MCP tools.
            await super().call("session/load", **self._session_params | {"sessionId": self.session_id})
        return result

    async def prompt(self) -> Json:
        """Detect an error that Hermes sent as the model's answer. Usually, the only sign is that usage is missing."""
        result = await super().prompt()
        is_error = not result.get("usage") or self.job.answer.startswith(_NO_REPLY)
        if is_error and result.get("stopReason") == "end_turn":
            cause = self.job.answer or "its model gave no reply. --debug shows what else it said."
            raise self.failure(f"{self.job.agent} failed: {cause}")
        return result

    def tool_call(self, call: Json) -> Json:
        match call:
            case {"rawInput": {"tool": "patch", "arguments": {"mode": "patch", "patch": str(patch)}}}:
                # The diff in the call joins all the paths into one string.
                paths = [path.strip() for found in _PATCH_PATHS.findall(patch) for path in found if path]
                return call | {"content": [], "locations": [{"path": path} for path in paths]}
            case {"title": str(title), "content": [{"content": {"text": str(text)}}]} if "rawInput" not in call:
                if title.startswith("terminal: ") and text.startswith("$ "):
                    return call | {"name": "terminal", "rawInput": {"command": text[2:]}}
        return call


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Hermes.register(ctx, config)
