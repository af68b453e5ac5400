"""Runs the SDK's OAuth client on auth.json. The SDK discovers, registers, and refreshes once for all processes."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from filelock import FileLock, Timeout
from mcp.client.oauth import (
    AuthorizationRequest,
    Challenge,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
)

from seamline import SeamlineError, seamline_home
from seamline._util import Json
from seamline._util.fingerprint import fingerprint
from seamline.network import make_client
from seamline.wire import USER_AGENT
from seamline_plugins.tools.mcp.config import ServerOAuth
from seamline_plugins.tools.mcp.oauth_errors import explain_login_error, explain_request_error
from seamline_plugins.tools.mcp.stored_login import StoredLogin

PROBE_SECONDS = 30
_USER = "user"  # The SDK serves many users and browser sessions. auth.json has one user's tokens.


class StoredLoginAuth(httpx2.Auth):
    """Sends the stored login's token, and refreshes the token. It never starts a login, and so waits for nobody."""

    def __init__(self, login: StoredLogin) -> None:
        self.login = login

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        login, store = self.login, _AuthJsonStore(self.login)
        try:
            login.last_used = login.usable()
            login.check_host(login.login_server("token_endpoint"))
            auth = _make_auth(login, store, _RunSteps(), _make_settings(login, login.login_server("issuer")))
            async with aclosing(auth.async_auth_flow(request)) as flow:
                with suppress(StopAsyncIteration):
                    request = await anext(flow)
                    while True:
                        request = await flow.asend((yield request))
        except (OAuthError, SeamlineError) as error:
            raise explain_request_error(login, error) from None
        finally:
            store.refreshing.release()


def has_ended(stored: Json | None) -> bool:
    with suppress(ValueError):
        return StoredTokens.model_validate_json(json.dumps(stored)).status.state != "authorized"
    return True


def redirect_port(settings: ServerOAuth) -> int:
    return urlsplit(settings.redirect_uri or "").port or settings.redirect_port


async def start_login(login: StoredLogin, port: int, scopes: Sequence[str]) -> tuple[UserAuth, AuthorizationRequest]:
    """Find the login server, register with it if need be, and return the page to send the user to."""
    given, store, steps = login.settings, _AuthJsonStore(login), _LoginSteps(login)
    if login.client_secret and not given.client_id:
        raise SeamlineError("USAGE", f'"{login.name}" has an oauth.client_secret, but no oauth.client_id. Add the id.')
    # A path for each login server stops one server from getting another's code. A client of the user's has one path.
    path = "callback" if given.client_id or given.redirect_port else "{issuer_hash}/callback"
    redirect_uri = given.redirect_uri or f"http://127.0.0.1:{port}/{path}"
    with _explaining(login):
        challenge, issuer = await _request_challenge(login), given.issuer
        if given.client_id and not issuer:  # The SDK binds a client to its login server.
            context = StepContext(
                server_url=login.url,
                settings=_make_settings(login, None),
                challenge=challenge,
                http_client_factory=lambda: _make_http_client(login),
            )
            issuer = (await steps.discover(context)).authorization_server.issuer
        auth = _make_auth(login, store, steps, _make_settings(login, issuer, redirect_uri))
        return auth, await auth.start_authorization(challenge, session_id=_USER, additional_scopes=_split(scopes))


async def finish_login(login: StoredLogin, auth: UserAuth, redirected_to: str) -> None:
    with _explaining(login):
        await auth.finish_authorization(redirected_to, session_id=_USER)


@contextmanager
def _explaining(login: StoredLogin) -> Iterator[None]:
    try:
        yield
    except (OAuthError, httpx2.RequestError) as error:
        raise explain_login_error(login, error) from error


async def _request_challenge(login: StoredLogin) -> Challenge | None:
    """Ask as a run does. The SDK would ask without the server's headers, and with a POST, which SSE does not take."""
    server = login.server
    ping = None if server.is_sse else {"jsonrpc": "2.0", "id": 0, "method": "ping"}
    async with _make_http_client(login) as client:
        client.headers.update({"accept": "application/json, text/event-stream"})
        client.headers.update(server.headers)
        async with client.stream("POST" if ping else "GET", login.url, json=ping, timeout=PROBE_SECONDS) as response:
            return Challenge.from_response(response, login.url)


def _make_settings(login: StoredLogin, issuer: str | None, redirect_uri: str | None = None) -> ServerSettings:
    given, client = login.settings, None
    if given.client_id and (issuer := given.issuer or issuer):
        client = RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=login.client_secret or None)
    return ServerSettings(
        client=client,
        issuer=given.issuer,
        resource=given.resource,
        scopes=None if given.scopes is None else _split(given.scopes),
        redirect_uri=redirect_uri,
        allow_fixed_redirect_uri=True,
        assume_pkce_support=given.assume_pkce,
    )


def _split(scopes: Sequence[str]) -> list[str]:
    return " ".join(scopes).split()


def _make_auth(login: StoredLogin, store: "_AuthJsonStore", steps: OAuthSteps, settings: ServerSettings) -> UserAuth:
    app = OAuthApp(
        "Seamline",
        store=store,
        server_settings={login.url: settings},
        steps=steps,
        http_client_factory=lambda: _make_http_client(login),
    )
    return app.auth(login.url, user_id=_USER)


def _make_http_client(login: StoredLogin) -> httpx2.AsyncClient:
    async def check_host(request: httpx2.Request) -> None:
        try:
            login.check_host(str(request.url))
        except SeamlineError as error:  # The SDK releases its lock only after an error of its own kind.
            raise OAuthError(reason="policy") from error

    return make_client(httpx2.AsyncClient, headers={"user-agent": USER_AGENT}, event_hooks={"request": [check_host]})


class _LoginSteps(OAuthSteps):
    def __init__(self, login: StoredLogin) -> None:
        self.login = login

    async def discover(self, ctx: StepContext, /) -> Discovery:
        found = await super().discover(ctx)
        self.login.check_host(found.authorization_server.token_endpoint)  # Before the user takes the trouble.
        return found


class _RunSteps(OAuthSteps):
    async def discover(self, ctx: StepContext, /) -> Discovery:
        """Refuse, so that a run reaches only the hosts that `seamline reach` shows. The SDK then just refreshes."""
        raise OAuthError("A run does not look for a login server")


class _AuthJsonStore(InMemoryOAuthStore):
    """Keeps the tokens in auth.json, and a login that is in progress in memory.

    During a refresh the SDK stores a `lock` with the tokens, which outlasts a killed process by over a minute. So the
    process also holds a file lock, and a stored lock without the file lock is abandoned.
    """

    def __init__(self, login: StoredLogin) -> None:
        super().__init__()
        self.login = login
        self.refreshing = FileLock(seamline_home() / "locks" / fingerprint(login.name, login.url), mode=0o600)

    async def get(self, key: StoreKey) -> str | None:
        if key.kind != "tokens":
            return await super().get(key)
        if (stored := self.login.usable()) and stored.get("lock") and self._try_to_lock():
            self.refreshing.release()
            await asyncio.to_thread(self.login.save, stored | {"lock": None}, replacing=stored)
            stored = self.login.usable()
        self._note(stored)
        return None if stored is None else json.dumps(stored)

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        if key.kind != "tokens":
            return await super().compare_and_set(key, expected, value, ttl)
        old, new = (None if each is None else json.loads(each) for each in (expected, value))
        old_lock, new_lock = (each and each.get("lock") for each in (old, new))
        if (starts_refresh := new_lock and new_lock != old_lock) and not self._try_to_lock():
            return False
        self._note(new)
        is_saved = await asyncio.to_thread(self.login.save, new, replacing=old)
        if (starts_refresh and not is_saved) or (is_saved and not new_lock):
            self.refreshing.release()
        return is_saved

    def _try_to_lock(self) -> bool:
        with suppress(Timeout):
            return not self.refreshing.is_locked and bool(self.refreshing.acquire(blocking=False))
        return False

    def _note(self, stored: Json | None) -> None:
        """Mask each credential before it is first sent, since a server may repeat it."""
        self.login.last_used = stored
        self.login.ctx.secrets.add(_credentials_in(stored))


def _credentials_in(value: Any) -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, str) and key.endswith(("_token", "_secret")):
            yield item
        yield from _credentials_in(item)
