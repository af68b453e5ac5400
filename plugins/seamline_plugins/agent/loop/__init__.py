"""The agent loop: ask the model, run the tools it calls, and repeat until it answers."""

from collections.abc import AsyncIterator

from seamline import Context, Finding, SeamlineError, hookimpl
from seamline._util.adhoc import qualify_adhoc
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
        from seamline_plugins.agent.loop.doctor import examine

        return examine(ctx.llm, config)

    @ctx.warn_if
    def model_is_unknown() -> str | None:
        try:
            ctx.llm.resolve(config.model, by_credential=False)
        except SeamlineError as error:
            if error.code == "MODEL_NOT_FOUND" and config.model != qualify_adhoc(None):
                return f'no route of this profile has its model, "{config.model}".'
        return None
