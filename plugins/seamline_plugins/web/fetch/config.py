"""The fetcher's settings."""

from typing import Annotated

from pydantic import AfterValidator, Field

from seamline import Grants, PluginConfig
from seamline._util.hosts import parse_allow_rule


def _validate_allow_rule(entry: str) -> str:
    parse_allow_rule(entry)
    return entry


class Config(PluginConfig):
    allow: Annotated[list[Annotated[str, AfterValidator(_validate_allow_rule)]], Grants()] = Field(
        [], description="Non-public networks and hosts that may be fetched, such as localhost:3000."
    )
    proxy_resolves: Annotated[bool, Grants()] = Field(
        False, description="Whether your proxy gets a host's name, and not an address that Seamline has checked."
    )
    max_bytes: int = Field(10_000_000, gt=0, description="The largest body, both before and after decompression.")
    timeout: float = Field(
        30, gt=0, allow_inf_nan=False, description="Seconds for a fetch, with its redirects and conversion."
    )
