"""Checks the Host, the Origin, the token and the body's size of every request except a health probe."""

import hmac
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seamline.http import HttpError, json_response
from seamline.wire import LOOPBACK

BY_COOKIE = "seamline.by_cookie"  # Set in the scope of a request that may only load pages.

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_TOKEN_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Seamline</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<h1>Seamline needs its token</h1><p>Open the address that the server printed, or type the token that you gave it.</p>
<form action="/"><label>Token <input name="token" type="password" required autofocus></label>
<button>Open</button></form>
"""


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, token: str, hosts: Sequence[str], max_body: int, is_ready: bool) -> None:
        self.app = app
        self.is_ready = is_ready
        self.token = token
        self.hosts = {_hostname(host if "//" in host else f"//{host}") or host for host in hosts}
        self.max_body = max_body
        # A browser sends a host's cookies to all its ports. So the cookie is not the token, and only loads pages.
        digest = hmac.digest(token.encode(), b"pages", "sha256").hex()
        self.cookie_name, self.cookie_value = f"seamline-{digest[:8]}", digest[8:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        if request.method in ("GET", "HEAD") and scope["path"] == "/health":
            # A probe has no token, and any Host. Answer it here, so that nothing unchecked reaches a route.
            status, word = (200, "ok") if self.is_ready else (503, "waiting")
            return await json_response({"status": word}, status, _HEADERS)(scope, receive, send)
        has_query_token = request.method == "GET" and _is_equal(request.query_params.get("token", ""), self.token)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if has_query_token:
                    cookie = f"{self.cookie_name}={self.cookie_value}; Max-Age=31536000; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("set-cookie", cookie)
            await send(message)

        try:
            self._check_host(request)
            if not self._has_token(request):
                if not (has_query_token or _is_equal(request.cookies.get(self.cookie_name, ""), self.cookie_value)):
                    raise missing_token_error()
                scope[BY_COOKIE] = True
            self._check_size(int(request.headers.get("content-length", 0)))
        except HttpError as error:
            is_browser = error.status == 401 and "text/html" in request.headers.get("accept", "")
            response = HTMLResponse(_TOKEN_PAGE, 401, error.headers) if is_browser else error_response(error)
            return await response(scope, receive, with_headers)
        return await self.app(scope, self._limit_body(receive), with_headers)

    def _check_host(self, request: Request) -> None:
        """Stop DNS rebinding, in which a stranger points a name at this address, and stop cross-site requests."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if _hostname(f"//{host}") not in {*self.hosts, *LOOPBACK, request.scope["server"][0]}:
            raise HttpError(403, "DENIED", "this server does not accept that Host. To add a name, set server.hosts.")
        is_same_origin = origin is None or origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}")
        if not (is_same_origin or _hostname(origin or "") in self.hosts - {*LOOPBACK, request.scope["server"][0]}):
            raise HttpError(403, "DENIED", "a page from another Origin may not use this server.")

    def _has_token(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = request.headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""
        return any(_is_equal(each.strip(), self.token) for each in given)

    def _check_size(self, size: int) -> None:
        if size > self.max_body:
            raise HttpError(413, "USAGE", f"the body is over {self.max_body:,} bytes. Raise server.max_body.")

    def _limit_body(self, receive: Receive) -> Receive:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            self._check_size(size := size + len(message.get("body", b"")))
            return message

        return limited


def missing_token_error() -> HttpError:
    message = "send the server's token, as Authorization: Bearer TOKEN, or as x-api-key."
    return HttpError(401, "AUTH", message, headers={"www-authenticate": "Bearer"})


def error_response(error: HttpError) -> Response:
    return json_response(error.as_json(), error.status, error.headers)


def _is_equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
