"""Any agent that serves the Agent Client Protocol, by its command."""

from typing import Literal, get_args

from pydantic import Field

from seamline import Context, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig
from seamline.llm import Thinking

inject = INJECT

ByProtocol = Literal["model", "system", "thread_name", "resume", "mcp_servers", "thinking"]


class Config(CliConfig):
    lacks: list[ByProtocol] = Field([], description="The options that it is known not to have.")
    skills_folder: str | None = Field(None, description="Where it reads skills, under its working directory.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    class Agent(AcpCli):
        title = ctx.id if config.command else "Any ACP agent"
        program = config.command[0] if config.command else ""
        install = "Install it." if config.command else f"Set {ctx.id}.command to that of an ACP agent: [goose, acp]."
        honours = [option for option in get_args(ByProtocol) if option not in config.lacks]
        levels = {} if "thinking" in config.lacks else {level: level for level in get_args(Thinking)}
        skills_folder = config.skills_folder

    Agent.register(ctx, config)
