"""Hands each turn to a worker, through Temporal, and follows it in the log. The overlay `fleet` has it."""

from seamline import Context, SeamlineError, hookimpl, require_extra
from seamline_plugins.agent.temporal.caller.config import Config

__all__ = ["Config", "apply", "inject"]

inject = ["agent", "sessions", "temporal", "llm", "tools", "fs", "subagents", "user"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    if config.api_key:
        advice = "Leave it out, and give the key to the workers: in their environment, or with seamline auth login."
        raise SeamlineError("USAGE", f"--api-key ({ctx.id}.api_key) would have to travel to a worker. {advice}")
    from seamline_plugins.agent.temporal.caller.runner import Remote

    ctx.agent.carry(config, *config.carried())
    remote = Remote(ctx, config)
    ctx.agent.register(["temporal"], remote)
    ctx.on("slash/run", remote.run_command)
