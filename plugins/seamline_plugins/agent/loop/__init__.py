"""The agent loop: ask the model, run the tools it calls, and repeat until it answers."""

from collections.abc import AsyncIterator

from seamline import Context, Finding, SeamlineError, hookimpl
from seamline.agent import AgentConfig as Config
from seamline.sessions import Session
from seamline_plugins.agent.loop.loop import Loop
from seamline_plugins.agent.loop.selection import ADHOC_WITHOUT_ID

__all__ = ["Config", "apply", "inject"]

inject = ["agent", "llm", "tools"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.agent.register(["loop"], Loop(ctx, config))

    @ctx.doctor
    def doctor_check(session: Session) -> AsyncIterator[Finding]:
        from seamline_plugins.agent.loop.doctor import check_model

        return check_model(ctx.llm, config)

    @ctx.warn_if
    def warn_of_unknown_model() -> str | None:
        try:
            ctx.llm.resolve(config.model, by_credential=False)
        except SeamlineError as error:
            if error.code == "MODEL_NOT_FOUND" and config.model != ADHOC_WITHOUT_ID:
                return f'no route of this profile has its model, "{config.model}".'
        return None
