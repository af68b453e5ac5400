"""After the usual places, Google's application default credentials. google-auth turns those into short-lived tokens."""

import asyncio
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from seamline.auth import Credential, Credentials
from seamline.llm import LlmError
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

    def file(self) -> dict[str, Any]:
        """Empty if it cannot be read. google-auth says why, when a token is needed."""
        try:
            return dict(from_json(_path().read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def token(self, refused: str | None) -> str:
        """Blocks."""
        import google.auth
        from google.auth.exceptions import GoogleAuthError

        try:
            with self._lock:
                if self._loaded is None or self.file() != self._loaded_from:
                    self._loaded_from = self.file()
                    self._loaded, _ = google.auth.default(_SCOPES, _send)  # type: ignore[arg-type]
                if not self._loaded.valid or self._loaded.token == refused:
                    self._loaded.refresh(_send)
                return str(self._loaded.token)
        except (GoogleAuthError, ValueError) as error:
            said = f"{self.source()} gave no token: {one_line(str(error.args[0]), 400)}"
            raise LlmError("SERVER" if getattr(error, "retryable", False) else "AUTH", said) from None


@dataclass(kw_only=True)
class GoogleCredentials(Credentials):
    """A key from the usual places is an access token, such as "!gcloud auth print-access-token" prints."""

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
        return Credential(
            await asyncio.to_thread(self.default.token, refused.secret if refused else None), is_token=True
        )


def _path() -> Path:
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    return Path(os.environ.get(FILE_VARIABLE) or gcloud / "application_default_credentials.json")


def _send(url: str, method: str = "GET", body: Any = None, headers: Any = None, timeout: float = 30, **_: Any) -> Any:
    """google-auth's transport, on httpx. Its own needs requests."""
    import httpx
    from google.auth.exceptions import TransportError

    headers = dict(headers or {}) | {"user-agent": USER_AGENT}
    try:  # A proxy cannot reach the metadata server, which alone is plain HTTP.
        answer = httpx.request(
            method, url, content=body, headers=headers, timeout=timeout, trust_env=url[:5] == "https"
        )
    except httpx.HTTPError as error:
        raise TransportError(str(error), retryable=True) from error  # type: ignore[no-untyped-call]
    return SimpleNamespace(status=answer.status_code, headers=answer.headers, data=answer.content)
