"""The OAuth settings of a route."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from seamline._kernel.plugins import PluginConfig

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _require_secure_url(text: str) -> str:
    url = urlsplit(text)
    if not url.hostname or not (url.scheme == "https" or (url.scheme == "http" and url.hostname in LOOPBACK)):
        raise ValueError("this must be an https URL, or an http one on this machine")
    return text


SecureUrl = Annotated[str, AfterValidator(_require_secure_url)]


class OAuth(PluginConfig):
    """An OAuth client of your own, as registered with the vendor."""

    client_id: str = Field(description="The id that the vendor gave the client.")
    client_secret: SecretStr | None = Field(None, description="Only if the vendor gives public clients one.")
    token_url: SecureUrl = Field(description="Where a code or a refresh token is exchanged.")
    authorize_url: SecureUrl | None = Field(None, description="For a login in a browser, with PKCE.")
    device_url: SecureUrl | None = Field(None, description="For a login with a device code.")
    scopes: list[str] = Field([], description="The scopes that a login asks for.")
    redirect_port: int = Field(0, ge=0, le=65535, description="PORT in http://127.0.0.1:PORT/callback. 0 is any.")

    @model_validator(mode="after")
    def _require_a_flow(self) -> Self:
        if not (self.authorize_url or self.device_url):
            raise ValueError("give authorize_url, device_url or both")
        return self
