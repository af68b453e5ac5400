"""The two OAuth login flows. Each blocks until the user has logged in, and returns the tokens to store."""

import base64
import hashlib
import secrets
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, Queue
from threading import Thread

import httpx

from seamline._util import Json
from seamline._util.errors import LlmError
from seamline.auth.config import OAuth
from seamline.auth.tokens import OAuthError, post_form, request_tokens

LOGIN_SECONDS = 600
_TIMED_OUT = "nobody finished the login in time. Try again."


def log_in_with_browser(oauth: OAuth, open_url: Callable[[str], object]) -> Json:
    """Run the authorization code flow with PKCE (RFC 7636), with a redirect to this machine (RFC 8252)."""
    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    with _CallbackServer(oauth.redirect_port, state) as callback:
        query = {
            "response_type": "code",
            "client_id": oauth.client_id,
            "redirect_uri": callback.url,
            "state": state,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        scope = {"scope": " ".join(oauth.scopes)} if oauth.scopes else {}
        open_url(str(httpx.URL(oauth.authorize_url or "").copy_merge_params(query | scope)))
        try:
            answer = callback.answers.get(timeout=LOGIN_SECONDS)
        except Empty:
            raise LlmError("AUTH", _TIMED_OUT) from None
    if "code" not in answer:
        raise OAuthError(answer.get("error", "nothing"), answer.get("error_description", ""))
    grant = {"code": answer["code"], "redirect_uri": callback.url, "code_verifier": verifier}
    return request_tokens(oauth, grant_type="authorization_code", **grant)


def log_in_with_device_code(oauth: OAuth, show: Callable[[str, str], object]) -> Json:
    """Run the device flow (RFC 8628), which needs no browser here. `show` gets the URL, and the code to type there."""
    offer = post_form(oauth, oauth.device_url or "", scope=" ".join(oauth.scopes))
    try:
        address = offer.get("verification_uri") or offer["verification_url"]  # The second is Google's spelling.
        grant = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": offer["device_code"]}
        interval, lifetime = max(1, float(offer.get("interval", 5))), float(offer.get("expires_in", LOGIN_SECONDS))
        show(str(address), str(offer["user_code"]))
    except (KeyError, TypeError, ValueError):
        raise LlmError("AUTH", f"{oauth.device_url} gave no device code. Check that URL.") from None
    deadline = time.monotonic() + lifetime
    while time.monotonic() + interval < deadline:
        time.sleep(interval)
        try:
            return request_tokens(oauth, **grant)
        except OAuthError as refusal:
            if refusal.reason not in ("authorization_pending", "slow_down"):
                raise
            interval += 5 * (refusal.reason == "slow_down")
    raise LlmError("AUTH", _TIMED_OUT)


class _CallbackServer(ThreadingHTTPServer):
    """Receives the redirect. It uses threads, since a browser may open a connection and send nothing on it."""

    def __init__(self, port: int, state: str) -> None:
        try:
            super().__init__(("127.0.0.1", port), _CallbackHandler)
        except OSError as error:
            message = f"cannot listen on port {port}: {error.strerror}. Free it, or add --device."
            raise LlmError("AUTH", message) from None
        self.url = f"http://127.0.0.1:{self.server_port}/callback"
        self.state = state
        self.answers: Queue[httpx.QueryParams] = Queue()
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _CallbackHandler(BaseHTTPRequestHandler):
    server: _CallbackServer

    def do_GET(self) -> None:
        query = httpx.QueryParams(self.path.partition("?")[2])
        is_ours = secrets.compare_digest(query.get("state", "").encode(), self.server.state.encode())
        self.send_response(200 if is_ours else 400)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can go back to the terminal." if is_ours else b"Seamline is not waiting for this login.")
        if is_ours:
            self.server.answers.put(query)

    def log_message(self, *_: object) -> None:
        """Log nothing, since the request line holds the authorization code."""
