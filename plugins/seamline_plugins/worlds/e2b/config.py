from typing import Annotated

from pydantic import Field, SecretStr

from seamline import Grants, PluginConfig

KEY_VARIABLE = "E2B_API_KEY"


class Config(PluginConfig):
    api_key: SecretStr | None = Field(None, description=f"By default, {KEY_VARIABLE}.")
    domain: str | None = Field(None, description="Of an E2B that you host. By default, E2B_DOMAIN or e2b.app.")
    template: str = Field("base", min_length=1, description="What a new sandbox is made from. It needs python3.")
    sandbox_id: str = Field("", pattern=r"^[A-Za-z0-9-]*$", description="A sandbox to use instead, and to leave alive.")
    workspace: str = Field("/home/user", min_length=1, description="A folder in the sandbox.")
    env: dict[str, str] = Field({}, description="Added to the environment of commands there.")
    network: Annotated[bool, Grants()] = Field(False, description="Whether the sandbox may use the internet.")
    timeout: int = Field(300, ge=1, description="Seconds for which the sandbox outlives a harness that has died.")
