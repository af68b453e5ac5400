"""Serves the whole agent through the Messages API, under a model name of its own. Each request is one turn."""

from pydantic import Field

from seamline import Context, PluginConfig, Power, SeamlineError, hookimpl

inject = ["agent", "messages_models", "sessions"]


class Config(PluginConfig):
    model: str = Field("seamline/agent", min_length=1, description="The model name with which a caller asks for it.")
    max_running: int = Field(500, ge=1, description="The most turns that can run at once.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    from seamline_plugins.http.messages.agent_turns import AgentExchange
    from seamline_plugins.http.messages.conversations import Conversations

    if config.model in ctx.messages_models:
        raise SeamlineError("USAGE", f'another row serves the model "{config.model}". Set {ctx.id}.model.')
    conversations = Conversations(ctx, config.max_running)
    ctx.messages_models[config.model] = lambda body: AgentExchange(ctx, conversations, body)
    ctx.declare_powers([Power("code", "a Messages API for the whole agent")])
