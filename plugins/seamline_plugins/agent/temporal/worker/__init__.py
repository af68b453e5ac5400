"""The face of a worker: it takes turns from Temporal, and runs them. It also puts their questions to the caller."""

from seamline import Context, Invocation, SeamlineError, hookimpl, require_extra
from seamline_plugins.agent.temporal.worker.config import Config

__all__ = ["Config", "apply", "inject"]

inject = ["agent", "sessions", "temporal", "llm", "tools", "fs", "subagents", "user", "slash"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    from seamline_plugins.agent.temporal.worker.relay import Relay
    from seamline_plugins.agent.temporal.worker.shift import Shift

    relay = Relay(ctx, config)
    ctx.user.register(["caller"], relay)
    ctx.on("agent/turn", relay.narrow)
    ctx.on("agent/step", relay.between_steps)

    @ctx.face
    async def run(invocation: Invocation) -> int:
        if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork or invocation.schema:
            raise SeamlineError("USAGE", "a worker takes no task or session. Give those to: seamline --patch fleet")
        if "temporal" in ctx.agent.routes or not ctx.sessions.is_shared:
            raise SeamlineError("USAGE", 'a worker needs the row "postgres", and the ordinary loop, not --patch fleet.')
        return await Shift(ctx, config).work(invocation.stdout)
