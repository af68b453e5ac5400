"""The two OAuth login flows of a route. Each blocks until the user has logged in, and returns the tokens to store."""

import base64
import hashlib
import secrets
import time
from collections.abc import Callable

import httpx

from seamline._util import Json
from seamline._util.errors import LlmError
from seamline.auth.browser import LOGIN_SECONDS, TIMED_OUT, Browser
from seamline.auth.config import OAuth
from seamline.auth.tokens import OAuthError, post_form, request_tokens


def log_in_with_browser(oauth: OAuth, open_url: Callable[[str], object]) -> Json:
    """Run the authorization code flow with PKCE (RFC 7636), with a redirect to this machine (RFC 8252)."""
    verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    with Browser(oauth.redirect_port, open_url) as browser:
        redirect_uri = f"http://127.0.0.1:{browser.port}/callback"
        query = {
            "response_type": "code",
            "client_id": oauth.client_id,
            "redirect_uri": redirect_uri,
            "state": state,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        scope = {"scope": " ".join(oauth.scopes)} if oauth.scopes else {}
        address = browser.visit(str(httpx.URL(oauth.authorize_url or "").copy_merge_params(query | scope)), state)
    answer = httpx.QueryParams(address.partition("?")[2].partition("#")[0])
    if "code" not in answer:
        raise OAuthError(answer.get("error", "nothing"), answer.get("error_description", ""))
    grant = {"code": answer["code"], "redirect_uri": redirect_uri, "code_verifier": verifier}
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
    raise LlmError("AUTH", TIMED_OUT)
