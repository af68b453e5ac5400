"""Offers `seamline auth login` for each MCP server at a URL. The SDK is imported only when a login is used."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from seamline import Context, Finding, Power, SeamlineError
from seamline._util import Json
from seamline.auth import Login
from seamline.powers import host_of
from seamline.sessions import Session
from seamline_plugins.tools.mcp.config import Server, ServerOAuth

if TYPE_CHECKING:
    from seamline.agent import Result, Turn
    from seamline_plugins.tools.mcp.toolset import Toolset


class ServerLogin(Login):
    """The login to one server. What it stores is the SDK's own record of the tokens."""

    def __init__(self, ctx: Context, name: str, server: Server) -> None:
        super().__init__(ctx, name, server.url or "")
        self.server = server
        self.settings = server.oauth or ServerOAuth()
        self.client_secret = self.settings.client_secret.get_secret_value() if self.settings.client_secret else ""
        ctx.secrets.add_settings({"client_secret": self.client_secret})
        self.last_used: Json | None = None  # What was stored when a request last looked.

    def log_in(self, scopes: Sequence[str]) -> None:
        from seamline_plugins.tools.mcp.oauth import finish_login, redirect_port, start_login

        with self._browser(redirect_port(self.settings)) as browser, asyncio.Runner() as runner:
            auth, request = runner.run(start_login(self, browser.port, scopes))
            runner.run(finish_login(self, auth, browser.visit(request.url, request.state)))

    def obstacle(self) -> str | None:
        from seamline_plugins.tools.mcp.oauth import has_ended

        return f"the login has ended. Run: {self.command()}" if has_ended(self.usable()) else None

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

    def powers(self, tools: str) -> Iterator[Power]:
        """A run discovers nothing. So apart from the server, it reaches only the stored login's token endpoint."""
        url = self.login_server("token_endpoint")
        if url and host_of(url) not in (host_of(self.url), host_of(self.settings.issuer or "")):
            yield Power("network", host_of(url), tools=[tools], by=f"the login of {self.name}")


def offer_logins(ctx: Context, toolsets: Sequence[Toolset]) -> None:
    """Give a login to each toolset whose server can take one. Call this in `apply`."""
    logins = {each: ServerLogin(ctx, each.name, each.server) for each in toolsets if each.server.can_log_in}
    for toolset, login in logins.items():
        toolset.login = login
        login.register()
        ctx.declare_powers(partial(login.powers, f"{ctx.tools.prefix}{toolset.prefix}*"))

    async def connect_after_login(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        """A server that failed at start is tried again once its login has changed, as from another terminal."""
        changed = [each for each, login in logins.items() if each.failure and login.usable() != login.last_used]
        await asyncio.gather(*(toolset.connect() for toolset in changed))
        return await next(turn)

    async def doctor(session: Session) -> AsyncIterator[Finding]:
        for toolset, login in logins.items():
            if not toolset.failure and (issuer := login.login_server("issuer")):
                yield Finding("ok", f"{login.name}: logged in at {host_of(issuer)}")

    if logins:
        ctx.on("agent/turn", connect_after_login)
        ctx.doctor(doctor)
