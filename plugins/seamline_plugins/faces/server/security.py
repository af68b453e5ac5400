"""What every request but a health probe must pass: its Host, its Origin, the token and the size of its body."""

import hmac
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seamline.http import HttpError, json_response
from seamline.wire import LOOPBACK

BY_COOKIE = "seamline.by_cookie"  # In the scope of a request that may load pages, and nothing else.

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_ASK_FOR_THE_TOKEN = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Seamline</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<h1>Seamline needs its token</h1><p>Open the address that the server printed, or type the token that you gave it.</p>
<form action="/"><label>Token <input name="token" type="password" required autofocus></label>
<button>Open</button></form>
"""


class Guard:
    def __init__(self, app: ASGIApp, token: str, hosts: Sequence[str], max_body: int) -> None:
        self.app = app
        self.token = token
        self.hosts = {_name_in(host if "//" in host else f"//{host}") or host for host in hosts}
        self.max_body = max_body
        # A browser sends a host's cookies to all its ports, so the cookie is not the token, and only loads pages.
        digest = hmac.digest(token.encode(), b"pages", "sha256").hex()
        self.cookie, self.page_pass = f"seamline-{digest[:8]}", digest[8:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        if request.method in ("GET", "HEAD") and scope["path"] == "/health":
            # A probe has no token, and any Host. It is answered here, so that nothing unchecked reaches a route.
            return await json_response({"status": "ok"}, headers=_HEADERS)(scope, receive, send)
        is_entering = request.method == "GET" and _same(request.query_params.get("token", ""), self.token)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if is_entering:
                    cookie = f"{self.cookie}={self.page_pass}; Max-Age=31536000; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("set-cookie", cookie)
            await send(message)

        try:
            self._check_host(request)
            if not self._has_token(request):
                if not (is_entering or _same(request.cookies.get(self.cookie, ""), self.page_pass)):
                    raise no_token()
                scope[BY_COOKIE] = True
            self._check_size(int(request.headers.get("content-length", 0)))
        except HttpError as error:
            is_a_person = error.status == 401 and "text/html" in request.headers.get("accept", "")
            response = HTMLResponse(_ASK_FOR_THE_TOKEN, 401, error.headers) if is_a_person else refusal(error)
            return await response(scope, receive, with_headers)
        return await self.app(scope, self._counting(receive), with_headers)

    def _check_host(self, request: Request) -> None:
        """A name that a stranger has pointed at this address would make their page this server's own."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if _name_in(f"//{host}") not in {*self.hosts, *LOOPBACK, request.scope["server"][0]}:
            raise HttpError(403, "DENIED", "this server does not go by that Host. To add a name, set server.hosts.")
        is_own = origin is None or origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}")
        if not (is_own or _name_in(origin or "") in self.hosts - {*LOOPBACK, request.scope["server"][0]}):
            raise HttpError(403, "DENIED", "a page of another Origin may not use this server.")

    def _has_token(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = request.headers.get("x-api-key", ""), bearer if scheme.lower() == "bearer" else ""
        return any(_same(each.strip(), self.token) for each in given)

    def _check_size(self, size: int) -> None:
        if size > self.max_body:
            raise HttpError(413, "USAGE", f"the body is over {self.max_body:,} bytes. Raise server.max_body.")

    def _counting(self, receive: Receive) -> Receive:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            self._check_size(size := size + len(message.get("body", b"")))
            return message

        return counted


def no_token() -> HttpError:
    message = "send the server's token, as Authorization: Bearer TOKEN, or as x-api-key."
    return HttpError(401, "AUTH", message, headers={"www-authenticate": "Bearer"})


def refusal(error: HttpError) -> Response:
    return json_response(error.as_json(), error.status, error.headers)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _name_in(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
