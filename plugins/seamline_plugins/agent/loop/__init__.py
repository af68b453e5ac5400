"""The agent loop: ask the model, run the tools it calls, and repeat until it answers."""

from collections.abc import AsyncIterator

from seamline import Context, Finding, hookimpl
from seamline.agent import AgentConfig as Config
from seamline.sessions import Session
from seamline_plugins.agent.loop.loop import Loop

__all__ = ["Config", "apply", "inject"]

inject = ["agent", "llm", "tools"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.agent.register(["loop"], Loop(ctx, config))

    @ctx.doctor
    def model_can_be_asked(session: Session) -> AsyncIterator[Finding]:
        from seamline_plugins.agent.loop.examine import examine

        return examine(ctx.llm, config)

    @ctx.warn_if
    def route_is_unknown() -> str | None:
        route, slash, _ = config.model.partition("/")
        if slash and route not in ctx.llm.routes and not any(config.model in ctx.llm.models(r) for r in ctx.llm.routes):
            return f'no row provides the route "{route}" of its model. There are: {", ".join(ctx.llm.routes)}.'
        return None
