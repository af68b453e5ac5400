"""The settings of a Bedrock route."""

from typing import Literal

from pydantic import Field

from seamline import PluginConfig, wire

Family = Literal["anthropic", "nova", "gpt", "other"]


class Compat(wire.Compat):
    family: Family | None = Field(None, description="Sets the form of thinking and caching. By default, from the id.")


class Route(wire.Route):
    base_url: wire.BaseUrl = Field("", description="By default, Amazon's address for the region.")
    region: str | None = Field(None, description="By default, $AWS_REGION, or the AWS profile's region.")
    profile: str | None = Field(None, description="The AWS profile to use. By default, $AWS_PROFILE.")
    metadata: bool = Field(False, description="Whether to ask the metadata server of an EC2 machine.")
    compat: Compat = Field(default_factory=Compat, description="The server's quirks.")


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The servers, by name.")


_ID_PARTS: dict[str, Family] = {"anthropic.": "anthropic", "amazon.nova": "nova", "gpt-oss": "other", "openai.": "gpt"}


def family_of(target: wire.Target) -> Family:
    compat: Compat = target.compat
    return compat.family or next((family for part, family in _ID_PARTS.items() if part in target.id), "other")
