from typing import Literal

from pydantic import Field

from seamline import PluginConfig, wire

Family = Literal["anthropic", "nova", "gpt", "other"]


class Compat(wire.Compat):
    family: Family | None = Field(None, description="Whose thinking and cache marks it has. By default, its id tells.")


class Route(wire.Route):
    base_url: wire.BaseUrl = Field("", description="By default, Amazon's for the region.")
    region: str | None = Field(None, description="By default, $AWS_REGION, or that of the AWS profile.")
    profile: str | None = Field(None, description="Of the AWS configuration. By default, $AWS_PROFILE.")
    metadata: bool = Field(False, description="Whether to ask the metadata server of an EC2 machine.")
    compat: Compat = Field(default_factory=Compat, description="Where this server differs from the usual.")


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The servers, by name.")


_MARKS: dict[str, Family] = {"anthropic.": "anthropic", "amazon.nova": "nova", "gpt-oss": "other", "openai.": "gpt"}


def family(target: wire.Target) -> Family:
    compat: Compat = target.compat
    return compat.family or next((family for mark, family in _MARKS.items() if mark in target.id), "other")
