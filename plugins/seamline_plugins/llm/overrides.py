"""Has the last word in the catalog, on any route, whichever plugin serves it."""

from typing import Annotated

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline.llm import Model

inject = ["llm"]


class Config(PluginConfig):
    models: dict[Annotated[str, Field(pattern="/")], Model] = Field({}, description="By ROUTE/ID. * matches anything.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.llm.add_models(config.models, override=True)
