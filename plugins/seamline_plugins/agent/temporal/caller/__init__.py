"""Hands each turn to a worker, through Temporal, and follows it in the log. The overlay `fleet` has it."""

from pydantic import Field

from seamline import Context, SeamlineError, hookimpl, require_extra
from seamline.agent import AgentConfig

inject = ["agent", "sessions", "temporal", "llm", "tools", "fs", "subagents", "user"]


class Config(AgentConfig):
    silence: float = Field(4, ge=1, description="Seconds without a heartbeat, after which a turn moves.")
    commands: list[str] = Field(["compact", "undo"], description="Slash commands that run on the session's worker.")
    caller_only: list[str] = Field(
        ["checkpoints", "diffs", "otel", "steering", "user"],
        description="Ids of rows with middleware that workers may lack.",
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    if config.api_key:
        advice = "Leave it out, and give the key to the workers: in their environment, or with seamline auth login."
        raise SeamlineError("USAGE", f"--api-key ({ctx.id}.api_key) would have to travel to a worker. {advice}")
    from seamline_plugins.agent.temporal.caller.runner import Remote

    ctx.agent.carry(config, *config.carried())
    ctx.agent.register(["temporal"], remote := Remote(ctx, config))
    ctx.on("slash/run", remote.run_command)
