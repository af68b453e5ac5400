"""The settings of a server's login, and what auth.json holds for the login. Nothing here imports the SDK."""

from contextlib import suppress

from seamline import Context, SeamlineError
from seamline._util import Json
from seamline.auth import Login
from seamline_plugins.tools.mcp.config import Server, ServerOAuth


class StoredLogin(Login):
    """What it stores is the SDK's own record of the tokens."""

    def __init__(self, ctx: Context, name: str, server: Server) -> None:
        super().__init__(ctx, name, server.url or "")
        self.server = server
        self.settings = server.oauth or ServerOAuth()
        self.client_secret = self.settings.client_secret.get_secret_value() if self.settings.client_secret else ""
        ctx.secrets.add_settings({"client_secret": self.client_secret})
        self.last_used: Json | None = None  # What was stored when a request last looked.

    def usable(self) -> Json | None:
        """Return what is stored. An auth.json that cannot be read must not stop a server that needs no login."""
        with suppress(SeamlineError):
            return self.stored()
        return None

    def login_server(self, field: str) -> str | None:
        """Return the `issuer` or the `token_endpoint` of the stored login."""
        match self.usable():
            case {"tokens": {"authorization_server": dict(server)}} if isinstance(server.get(field), str):
                return str(server[field])
        return None

    def check_host(self, url: str | None) -> None:
        if url:
            self._check_policies(url)
