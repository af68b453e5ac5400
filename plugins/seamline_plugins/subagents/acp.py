"""Runs any agent that serves the Agent Client Protocol. The row gives the agent's command."""

import re
from typing import Literal, get_args

from pydantic import Field

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json
from seamline.llm import Thinking

inject = INJECT

ProtocolOption = Literal["model", "system", "thread_name", "resume", "mcp_servers", "thinking"]
_ERROR_TEXT = re.compile(r"(Error|HTTP [45]\d\d): .+", re.DOTALL)


class Config(CliConfig):
    lacks: list[ProtocolOption] = Field([], description="Options that the agent does not support.")
    skills_folder: str | None = Field(
        None, description="Where in its folder it reads skills. If unset, its task names them."
    )


class AnyAgent(AcpCli):
    async def prompt(self) -> Json:
        """Detect an error that the agent sent as the model's answer. Such a turn reports no usage."""
        result = await super().prompt()
        if not result.get("usage") and (error := _ERROR_TEXT.match(self.job.answer.rpartition("Retrying...")[2])):
            raise self.failure(f"{self.job.agent} failed: {error[0]}")
        return result


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    class Agent(AnyAgent):
        title = ctx.id if config.command else "Any ACP agent"
        program = config.command[0] if config.command else ""
        install = "Install it." if config.command else f"Set {ctx.id}.command to that of an ACP agent: [goose, acp]."
        tested_with = None if config.command else "Kimi Code 2.1.0"
        honours = [option for option in get_args(ProtocolOption) if option not in config.lacks]
        levels = {} if "thinking" in config.lacks else {level: level for level in get_args(Thinking)}
        skills_folder = config.skills_folder

    Agent.register(ctx, config)
