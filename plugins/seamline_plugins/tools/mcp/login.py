"""Offers `seamline auth login` for each MCP server at a URL. The SDK is imported only when a login is used."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from seamline import Context, Finding, Power
from seamline.powers import host_of
from seamline.sessions import Session
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.stored_login import StoredLogin

if TYPE_CHECKING:
    from seamline.agent import Result, Turn


class _Toolset(Protocol):
    name: str
    prefix: str
    server: Server
    failure: Finding | None
    login: ServerLogin | None

    async def connect(self) -> None: ...


class ServerLogin(StoredLogin):
    """The login to one server, as `seamline auth` and `seamline reach` see it."""

    def log_in(self, scopes: Sequence[str]) -> None:
        from seamline_plugins.tools.mcp.oauth import finish_login, redirect_port, start_login

        with self._browser(redirect_port(self.settings)) as browser, asyncio.Runner() as runner:
            auth, request = runner.run(start_login(self, browser.port, scopes))
            runner.run(finish_login(self, auth, browser.visit(request.url, request.state)))

    def obstacle(self) -> str | None:
        from seamline_plugins.tools.mcp.oauth import has_ended

        return f"the login has ended. Run: {self.command()}" if has_ended(self.usable()) else None

    def powers(self, tools: str) -> Iterator[Power]:
        """A run discovers nothing. So apart from the server, it reaches only the stored login's token endpoint."""
        url = self.login_server("token_endpoint")
        if url and host_of(url) not in (host_of(self.url), host_of(self.settings.issuer or "")):
            yield Power("network", host_of(url), tools=())  # Connecting needs a token, even if the tools are denied.
            yield Power("network", host_of(url), tools=[tools], by=f"the login of {self.name}")


def offer_logins(ctx: Context, toolsets: Sequence[_Toolset]) -> None:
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
