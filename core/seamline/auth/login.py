"""The two ways for a person to log in with OAuth. Each blocks, and returns the tokens to store."""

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
from seamline.auth.tokens import Refused, ask, new_tokens

PATIENCE_SECONDS = 600
_TOO_LATE = "nobody finished the login in time. Try again."


def log_in_with_browser(oauth: OAuth, visit: Callable[[str], object]) -> Json:
    """The authorization code flow with PKCE (RFC 7636), coming back to this machine (RFC 8252)."""
    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    with _Callback(oauth.redirect_port, state) as callback:
        query = {
            "response_type": "code",
            "client_id": oauth.client_id,
            "redirect_uri": callback.url,
            "state": state,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        scope = {"scope": " ".join(oauth.scopes)} if oauth.scopes else {}
        visit(str(httpx.URL(oauth.authorize_url or "").copy_merge_params(query | scope)))
        answer = callback.wait()
    if "code" not in answer:
        raise Refused(answer.get("error", "nothing"), answer.get("error_description", ""))
    grant = {"code": answer["code"], "redirect_uri": callback.url, "code_verifier": verifier}
    return new_tokens(oauth, grant_type="authorization_code", **grant)


def log_in_with_device_code(oauth: OAuth, show: Callable[[str, str], object]) -> Json:
    """RFC 8628, for a machine with no browser. `show` gets the address, and the code to type there."""
    offer = ask(oauth, oauth.device_url or "", scope=" ".join(oauth.scopes))
    try:
        address = offer.get("verification_uri") or offer["verification_url"]  # The second is Google's spelling.
        grant = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": offer["device_code"]}
        interval, life = max(1, float(offer.get("interval", 5))), float(offer.get("expires_in", PATIENCE_SECONDS))
        show(str(address), str(offer["user_code"]))
    except (KeyError, TypeError, ValueError):
        raise LlmError("AUTH", f"{oauth.device_url} gave no device code. Check that URL.") from None
    deadline = time.monotonic() + life
    while time.monotonic() + interval < deadline:
        time.sleep(interval)
        try:
            return new_tokens(oauth, **grant)
        except Refused as refusal:
            if refusal.reason not in ("authorization_pending", "slow_down"):
                raise
            interval += 5 * (refusal.reason == "slow_down")
    raise LlmError("AUTH", _TOO_LATE)


class _Callback(ThreadingHTTPServer):
    """With threads, since a browser may open a connection and send nothing on it."""

    def __init__(self, port: int, state: str) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Page)
        except OSError as error:
            raise LlmError(
                "AUTH", f"cannot listen on port {port}: {error.strerror}. Free it, or add --device."
            ) from None
        self.url = f"http://127.0.0.1:{self.server_port}/callback"
        self.state = state
        self.answers: Queue[httpx.QueryParams] = Queue()
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def wait(self) -> httpx.QueryParams:
        try:
            return self.answers.get(timeout=PATIENCE_SECONDS)
        except Empty:
            raise LlmError("AUTH", _TOO_LATE) from None

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Page(BaseHTTPRequestHandler):
    server: _Callback

    def do_GET(self) -> None:
        query = httpx.QueryParams(self.path.partition("?")[2])
        is_ours = secrets.compare_digest(query.get("state", "").encode(), self.server.state.encode())
        self.send_response(200 if is_ours else 400)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can go back to the terminal." if is_ours else b"This is not the login that is awaited.")
        if is_ours:
            self.server.answers.put(query)

    def log_message(self, *_: object) -> None:
        """The request line holds the code."""
