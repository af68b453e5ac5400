"""The face of a worker, which takes turns from Temporal and runs them. Questions for the user go to the caller."""

from pydantic import Field

from seamline import Context, Invocation, PluginConfig, SeamlineError, hookimpl, require_extra

inject = ["agent", "sessions", "temporal", "llm", "tools", "fs", "subagents", "user", "slash"]


class Config(PluginConfig):
    concurrency: int = Field(50, ge=1, description="The most new turns that the worker runs at once.")
    drain: float = Field(25, ge=0, description="Seconds that running steps get after SIGTERM.")
    optional_tools: list[str] = Field([], description="Tools that a turn gets only if its caller has them too.")
    check_files: bool = Field(True, description="Whether to check that the caller and the workers share files.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("fleet", "temporalio")
    from seamline_plugins.agent.temporal.worker.channel import CallerProxy
    from seamline_plugins.agent.temporal.worker.loop import WorkerLoop

    proxy = CallerProxy(ctx, config.optional_tools)
    ctx.user.register(["caller"], proxy)
    ctx.on("agent/turn", proxy.filter_tools)
    ctx.on("agent/step", proxy.before_step)

    @ctx.face
    async def run(invocation: Invocation) -> int:
        if invocation.task or invocation.resume or invocation.resume_latest or invocation.fork or invocation.schema:
            raise SeamlineError("USAGE", "a worker takes no task or session. Send tasks with: seamline --patch fleet")
        if "temporal" in ctx.agent.routes or not ctx.sessions.is_shared:
            raise SeamlineError("USAGE", 'a worker needs the row "postgres", and the ordinary loop, not --patch fleet.')
        return await WorkerLoop(ctx, config.concurrency, config.drain, config.check_files).run(invocation.stdout)
