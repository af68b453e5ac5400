"""Kiro CLI, over ACP with its v3 engine. It asks before it acts, and the approval policy answers."""

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json

inject, Config = INJECT, CliConfig


class Kiro(AcpCli):
    title = "Kiro CLI"
    program = "kiro-cli"
    install = "Install it from https://kiro.dev/cli."
    credentials = ("KIRO_API_KEY",)
    levels = {"low": "low", "medium": "medium", "high": "high", "xhigh": "xhigh", "max": "max"}
    skills_folder = ".kiro/skills"
    invents_sessions = True
    reserved = "--agent-engine --auth-method -a --trust-all-tools --trust-tools"

    async def arguments(self) -> list[str]:
        return ["acp", "--agent-engine=v3", "--auth-method=cli"]  # By default, Kiro asks the ACP client for a token.

    async def prompt(self) -> Json:
        """Turn autopilot off first. A session starts on autopilot, which never asks for approval."""
        if not self.config.bypass_permissions:
            await self.call("session/set_config_option", sessionId=self.session_id, configId="autopilot", value="off")
        return await super().prompt()


@hookimpl
def apply(ctx: Context, config: CliConfig) -> None:
    Kiro.register(ctx, config)
