"""Gets and refreshes OAuth tokens. A refresh token may work only once, so a refresh holds the lock of auth.json."""

import asyncio
import time
from urllib.parse import urlsplit

import httpx

from seamline._util import Json
from seamline._util.errors import LlmError
from seamline._util.secrets import register_credentials
from seamline._util.version import USER_AGENT
from seamline.auth import store
from seamline.auth.config import OAuth
from seamline.network import explain_failure, make_client
from seamline.text import from_json, one_line

REQUEST_SECONDS = 20
MARGIN_SECONDS = 60


class OAuthError(LlmError):
    """The login server refused a request. `reason` is its OAuth error code."""

    def __init__(self, reason: str, description: str) -> None:
        super().__init__("AUTH", one_line(f"the login server said {reason}. {description}"))
        self.reason = reason


def post_form(oauth: OAuth, url: str, **form: str) -> Json:
    secret = {"client_secret": oauth.client_secret.get_secret_value()} if oauth.client_secret else {}
    host = urlsplit(url).hostname
    fields = {name: value for name, value in form.items() if value} | {"client_id": oauth.client_id} | secret
    try:
        with make_client(httpx.Client, timeout=REQUEST_SECONDS) as client:
            response = client.post(url, data=fields, headers={"accept": "application/json", "user-agent": USER_AGENT})
    except httpx.HTTPError as error:
        failure = explain_failure(error, url)
        raise failure.reworded(f"cannot reach the login server {host}: {failure.message}") from None
    if response.is_server_error or response.status_code == 429:
        raise LlmError("SERVER", f"the login server {host} answered {response.status_code}.")
    try:
        answer: Json = from_json(response.content) | {}
    except (ValueError, TypeError):
        raise LlmError("AUTH", f"{url} answered {response.status_code}, with no JSON object. Check that URL.") from None
    if answer.get("error") or not response.is_success:
        raise OAuthError(str(answer.get("error") or response.status_code), str(answer.get("error_description") or ""))
    return answer


def request_tokens(oauth: OAuth, **form: str) -> Json:
    """Ask the token endpoint for tokens, and return them in the form that auth.json stores."""
    answer = post_form(oauth, oauth.token_url, **form)
    if not isinstance(answer.get("access_token"), str):
        raise LlmError("AUTH", f"{oauth.token_url} gave no access token. Check that URL.")
    register_credentials(answer["access_token"], str(answer.get("refresh_token") or ""))
    lifetime = str(answer.get("expires_in")).partition(".")[0]
    seconds = int(lifetime) if lifetime.isdecimal() else None
    return {
        "access_token": answer["access_token"],
        "refresh_token": answer.get("refresh_token") or form.get("refresh_token"),
        # Expire early, so that the token outlasts a request. A short-lived token keeps half of its lifetime.
        "expires_at": None if seconds is None else time.time() + max(seconds / 2, seconds - MARGIN_SECONDS),
        "token_url": oauth.token_url,
    }


async def access_token(route: str, oauth: OAuth | None, stored: Json, refused: str | None) -> str:
    if oauth is None or stored.get("token_url") != oauth.token_url:  # Send a token only to its issuer.
        advice = f"Run: seamline auth {'login' if oauth else 'logout'} {route}"
        raise LlmError("AUTH", f'the login for "{route}" was made with other OAuth settings than it has now. {advice}')
    if not _is_fresh(stored, refused):
        # A thread cannot be cancelled, so the new tokens are stored even if this task is cancelled.
        stored = await asyncio.to_thread(_refresh, route, oauth, refused)
    return str(stored["access_token"])


def _is_fresh(tokens: Json, refused: str | None) -> bool:
    expiry = tokens.get("expires_at")
    return tokens["access_token"] != refused and (expiry is None or time.time() < expiry)


def _refresh(route: str, oauth: OAuth, refused: str | None) -> Json:
    log_in_again = f'The login for "{route}" has ended. Run: seamline auth login {route}'
    with store.editing() as entries:
        tokens: Json | None = entries.get(route, {}).get("oauth")
        if tokens and _is_fresh(tokens, refused):  # Another process has refreshed the tokens.
            return tokens
        if not (tokens and tokens.get("refresh_token")):
            raise LlmError("AUTH", log_in_again)
        try:
            tokens = request_tokens(oauth, grant_type="refresh_token", refresh_token=tokens["refresh_token"])
        except OAuthError as refusal:
            raise LlmError("AUTH", f"{refusal.message.rstrip('.')}. {log_in_again}") from None
        entries[route]["oauth"] = tokens
        return tokens
