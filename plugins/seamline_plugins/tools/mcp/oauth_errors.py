"""Rewords the SDK's OAuth errors, which advise a programmer, so that they name a setting or a command."""

import re

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError, PreRegistrationRequiredError

from seamline import SeamlineError
from seamline.text import one_line
from seamline_plugins.tools.mcp.config import NeedsLogin, ServerFailure
from seamline_plugins.tools.mcp.stored_login import StoredLogin

MAX_SCOPES = 50
_SCOPE = re.compile(r"[!#-\[\]-~]{1,200}")  # RFC 6749, section 3.3.
_FIXES = {  # By the SDK's `reason`.
    "access_denied": "Allow the access in the browser, or use an account that may give it.",
    "client_rejected": "Check its oauth.client_id and oauth.client_secret.",
    "insecure_server_url": "A login needs an https url.",
    "issuer_mismatch": "If you trust the issuer that the metadata names, set it as the server's oauth.issuer.",
    "issuer_not_listed": "Set its oauth.issuer to the URL of its login server.",
    "metadata_not_found": "It may need no login, or a token in its headers. Otherwise set its oauth.issuer.",
    "pkce_not_advertised": "If the login server does support PKCE, set the server's oauth.assume_pkce.",
    "resource_mismatch": "Check its url, or set its oauth.resource to the URL that the metadata names.",
    "unsafe_url": "If that login server is your own, and has an https URL, set it as the server's oauth.issuer.",
}


class _RequestFailure(NeedsLogin, OAuthError):
    """The SDK hands an `OAuthError` to the request's caller, and keeps the connection."""

    def __init__(self, cause: str, fix: str) -> None:
        OAuthError.__init__(self, cause)
        self.cause, self.fix = cause, fix


def explain_request_error(login: StoredLogin, error: OAuthError | SeamlineError) -> ServerFailure:
    """Explain why a request of a run could not be authorized."""
    try:
        is_logged_in = bool(login.stored())
    except SeamlineError as unreadable:
        return _RequestFailure("needs a login, which cannot be read:", unreadable.message)
    if isinstance(error, SeamlineError):
        return _RequestFailure("cannot use its login:", error.message)
    run = f"Run: {login.command()}"
    challenge = error.challenge if isinstance(error, AuthorizationRequiredError) else None
    if challenge and not is_logged_in and challenge.resource_metadata_url:
        return _RequestFailure("needs a login.", run)
    if challenge and not is_logged_in:  # Nothing says that the server has OAuth.
        status = error.response.status_code if error.response else 401
        return _RequestFailure(f"answered {status}.", f"Give it a valid token in its headers, or log in. {run}")
    if challenge and challenge.insufficient_scope:
        scopes = list(filter(_SCOPE.fullmatch, challenge.scopes))[:MAX_SCOPES]
        return _RequestFailure("needs a login with more scopes.", f"Run: {login.command(scopes)}")
    if isinstance(error, AuthorizationRequiredError):
        return _RequestFailure(f"needs a new login. {_describe(login, error)}", run)
    fix = "Try again later." if isinstance(error, OAuthUnavailableError) else _FIXES.get(error.reason, "")
    cause = f"could not be given a token. {_describe(login, error)}"
    return _RequestFailure(cause, f"{fix} If that does not help, log in again. {run}".lstrip())


def explain_login_error(login: StoredLogin, error: OAuthError | httpx2.RequestError) -> SeamlineError:
    """Explain why `seamline auth login` failed."""
    if isinstance(error, httpx2.RequestError):
        text = str(error) or type(error).__name__
    elif isinstance(error, PreRegistrationRequiredError):
        text = (
            f"its login server, {one_line(error.issuer)}, does not let Seamline register itself. Register a client"
            " there, with a redirect URI such as http://127.0.0.1:8765/callback. Then set the server's"
            " oauth.client_id and oauth.redirect_port, and oauth.client_secret if the client has one."
        )
    else:
        text = f"{_describe(login, error)} {_FIXES.get(error.reason, '')}".rstrip()
    return SeamlineError("AUTH", f'cannot log in to "{login.name}": {text}')


def _describe(login: StoredLogin, error: OAuthError) -> str:
    """Keep the SDK's first sentence, which has the cause. Seamline's own explanation of the cause is better still."""
    cause = error.__cause__
    while cause and not isinstance(cause, SeamlineError):
        cause = cause.__cause__
    if isinstance(cause, SeamlineError):
        return cause.message
    said = f" ({one_line(login.ctx.masked(error.description))})" if error.description else ""
    return f"{one_line(str(error).partition('. ')[0], 500)}{said}."
