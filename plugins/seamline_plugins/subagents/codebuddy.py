"""CodeBuddy Code, which speaks the protocol of Claude Code."""

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, CliConfig, Json
from seamline_plugins.subagents.claude_code import PROTOCOL, ClaudeCode

inject, Config = INJECT, CliConfig


class CodeBuddy(ClaudeCode):
    title = "CodeBuddy Code"
    program = "codebuddy"
    install = "Install it: npm install -g @tencent-ai/codebuddy-code."
    tested_with = None
    credentials = "CODEBUDDY_API_KEY", "CODEBUDDY_AUTH_TOKEN"
    flags = {
        "model": "--model",
        "system": "--append-system-prompt",
        "max_turns": "--max-turns",
        "resume": "--resume",
        "thinking": "--effort",
    }
    levels = {"minimal": "minimal", **ClaudeCode.levels}
    skills_folder = ".codebuddy/skills"
    reserved = f"{ClaudeCode.reserved} -y --subagent-permission-mode --acp --serve"

    async def arguments(self) -> list[str]:
        # CodeBuddy's --permission-prompt-tool takes an MCP tool. Without that flag, CodeBuddy asks on stdout.
        unanswerable = "--disallowedTools", "AskUserQuestion", "EnterPlanMode", "ExitPlanMode"
        asking = "--include-partial-messages", "--permission-mode=default"
        return [*PROTOCOL, *unanswerable, *asking, *await self.mcp_arguments()]

    async def models(self) -> list[str] | None:
        return None

    def permission(self, input: Json, refusal: str | None) -> Json:
        return super().permission(input, refusal) | {"allowed": not refusal} | ({"reason": refusal} if refusal else {})


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    CodeBuddy.register(ctx, config)
