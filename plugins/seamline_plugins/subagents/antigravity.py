"""Antigravity CLI, over ACP. It asks before a command or an edit, and the approval policy answers."""

from typing import Any

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json

inject, Config = INJECT, CliConfig

_INPUT_KEYS = {"CommandLine": "command", "Cwd": "cwd", "TargetFile": "path", "AbsolutePath": "path"}
_ERROR_NOTICES = {  # Antigravity sends these errors as the model's answer.
    "Usage Limit Reached": "QUOTA",
    "Verification Required": "AUTH",
    "Our servers are experiencing high traffic": "SERVER",
}


class Antigravity(AcpCli):
    title = "Antigravity CLI"
    program = "agy"
    install = "Install 1.5 or later from https://antigravity.google/docs/cli/install."
    credentials = "GEMINI_API_KEY", "GOOGLE_API_KEY"
    honours = "model", "system", "resume", "mcp_servers"
    levels = {"low": "low", "medium": "medium", "high": "high"}
    skills_folder = ".agents/skills"
    capabilities = {"sessionCapabilities": {"systemPrompt": {}}}
    invents_sessions = True
    reserved = "--login --dangerously-skip-permissions --mode -p --print --output-format -c --continue --conversation"

    async def arguments(self) -> list[str]:
        return ["acp"]

    async def call(self, method: str, **params: Any) -> Json:
        if params.pop("systemPrompt", None):
            params["_meta"] = {"antigravity": {"systemPrompt": {"append": self.options.system}}}
        return await super().call(method, **params)

    async def prompt(self) -> Json:
        await self.call("session/set_mode", sessionId=self.session_id, modeId="default")  # This mode asks.
        result = await super().prompt()
        for notice, code in _ERROR_NOTICES.items():
            if self.job.answer.lstrip("⚠\ufe0f*# ").startswith(notice):
                raise self.failure(f"{self.job.agent} failed: {self.job.answer}", code)
        return result

    def tool_call(self, call: Json) -> Json:
        if isinstance(input := call.get("rawInput"), dict):
            renamed = {standard: input[key] for key, standard in _INPUT_KEYS.items() if key in input}
            return call | {"rawInput": input | renamed}
        return call


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Antigravity.register(ctx, config)
