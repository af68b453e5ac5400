"""Overrides entries of the model catalog, on any route, whichever plugin serves the route."""

import fnmatch
from typing import Annotated

from pydantic import AfterValidator, Field

from seamline import Context, PluginConfig, hookimpl
from seamline.llm import Model

inject = ["llm"]


def _require_route(name: str) -> str:
    if "/" not in name:
        raise ValueError(f'write ROUTE/ID, or "*/{name}" for any route')
    return name


class Config(PluginConfig):
    models: dict[Annotated[str, AfterValidator(_require_route)], Model] = Field(
        {}, description="By ROUTE/ID. * matches anything."
    )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.llm.add_models(config.models, override=True)

    @ctx.warn_if
    def warn_of_unknown_route() -> str | None:
        unmatched = [name for name in config.models if not fnmatch.filter(ctx.llm.routes, name.partition("/")[0])]
        return f"no route fits {', '.join(unmatched)}. There are: {', '.join(ctx.llm.routes)}." if unmatched else None
