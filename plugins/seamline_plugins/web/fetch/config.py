from typing import Annotated

from pydantic import AfterValidator, Field

from seamline import Grants, PluginConfig
from seamline_plugins.web.fetch.guard import allowance


def _checked(entry: str) -> str:
    allowance(entry)
    return entry


class Config(PluginConfig):
    allow: Annotated[list[Annotated[str, AfterValidator(_checked)]], Grants()] = Field(
        [], description="Networks and hosts to fetch from though they are not public, such as localhost:3000."
    )
    max_bytes: int = Field(10_000_000, gt=0, description="The largest body, both as it is sent and unpacked.")
    timeout: float = Field(
        30, gt=0, allow_inf_nan=False, description="Seconds for a whole fetch, with its redirects and conversion."
    )
