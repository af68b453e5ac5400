"""Vertex's credentials: a token from the usual places, or else from Google's application default credentials."""

import asyncio
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from seamline.auth import Credential, Credentials
from seamline.llm import LlmError
from seamline.network import explain_failure, make_client
from seamline.text import from_json, one_line
from seamline.wire import USER_AGENT

FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class ApplicationDefault:
    def __init__(self, metadata: bool) -> None:
        self.metadata = metadata
        self._lock = threading.Lock()
        self._loaded: Any = None
        self._loaded_from: dict[str, Any] = {}

    def source(self) -> str | None:
        if os.environ.get(FILE_VARIABLE):
            return f"the file in ${FILE_VARIABLE}"
        if _path().exists():
            return "gcloud's application default login"
        return "the metadata server" if self.metadata else None

    def read_file(self) -> dict[str, Any]:
        """Return the credentials file, or {} if it is unreadable. google-auth reports why when a token is needed."""
        try:
            return dict(from_json(_path().read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def token(self, refused: str | None) -> str:
        """Return a short-lived access token. This blocks, since google-auth may ask a server."""
        import google.auth
        from google.auth.exceptions import GoogleAuthError

        try:
            with self._lock:
                if self._loaded is None or self.read_file() != self._loaded_from:
                    self._loaded_from = self.read_file()
                    self._loaded, _ = google.auth.default(_SCOPES, _send)  # type: ignore[arg-type]
                if not self._loaded.valid or self._loaded.token == refused:
                    self._loaded.refresh(_send)
                return str(self._loaded.token)
        except (GoogleAuthError, ValueError) as error:
            if isinstance(failure := error.__cause__, LlmError):
                raise failure.reworded(f"{self.source()} gave no token: {failure.message}") from None
            message = f"{self.source()} gave no token: {one_line(str(error.args[0]), 400)}"
            raise LlmError("SERVER" if getattr(error, "retryable", False) else "AUTH", message) from None


@dataclass(kw_only=True)
class GoogleCredentials(Credentials):
    """Vertex's credentials. A stored key must be an access token, as from "!gcloud auth print-access-token"."""

    default: ApplicationDefault

    @property
    def required(self) -> bool:
        return not self.optional

    @property
    def advice(self) -> str:
        return f"set {FILE_VARIABLE}, or run: gcloud auth application-default login"

    def sources(self) -> list[str]:
        return super().sources() + list(filter(None, [self.default.source()]))

    async def find(self, given: str | None = None, *, refused: Credential | None = None) -> Credential | None:
        if (found := await super().find(given, refused=refused)) or not self.default.source():
            return found
        token = await asyncio.to_thread(self.default.token, refused.secret if refused else None)
        return Credential(token, is_token=True)


def _path() -> Path:
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    return Path(os.environ.get(FILE_VARIABLE) or gcloud / "application_default_credentials.json")


def _send(url: str, method: str = "GET", body: Any = None, headers: Any = None, timeout: float = 30, **_: Any) -> Any:
    """Send a request for google-auth through httpx. Its own transport needs the `requests` package."""
    import httpx
    from google.auth.exceptions import TransportError

    headers = dict(headers or {}) | {"user-agent": USER_AGENT}
    is_metadata = not url.startswith("https")  # Only the metadata server is on plain HTTP, and a proxy cannot reach it.
    try:
        with make_client(httpx.Client, direct=is_metadata) as client:
            answer = client.request(method, url, content=body, headers=headers, timeout=timeout)
    except httpx.HTTPError as error:
        raise TransportError(str(error), retryable=True) from explain_failure(error, url)  # type: ignore[no-untyped-call]
    return SimpleNamespace(status=answer.status_code, headers=answer.headers, data=answer.content)
