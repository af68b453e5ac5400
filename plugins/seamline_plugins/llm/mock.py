"""A scripted model, for trying a profile with no key. In Python, `seamline.testing.ScriptedModel` is the same."""

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl
from seamline.scripted import Part, ScriptedModel

inject = ["llm"]


class Config(PluginConfig):
    replies: list[Part | list[Part]] = Field(
        ["This is the mock model. Script it with mock.replies."],
        description="Each is text, {tool, input}, {error, message}, or a list of those. The last one repeats.",
        min_length=1,
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ScriptedModel(*config.replies).apply(ctx)
    ctx.declare_powers([Power("model", "mock", where="in this process", through="llm")])
