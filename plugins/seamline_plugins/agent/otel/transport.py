"""Sends the exporter's requests with Seamline's client. The exporter takes only a session of `requests`."""

import io
import os
from typing import Any

import httpx
import requests
from requests.adapters import BaseAdapter

from seamline.network import explain_failure, make_client

_PROVIDER_VARIABLES = [f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{signal}CREDENTIAL_PROVIDER" for signal in ("", "TRACES_")]


def new_session() -> requests.Session | None:
    """Return None if a credential provider is named, since that provider brings its own session."""
    if any(map(os.getenv, _PROVIDER_VARIABLES)):
        return None
    session = requests.Session()
    session.adapters.update(dict.fromkeys(session.adapters, _Adapter(session)))
    return session


class _Adapter(BaseAdapter):
    def __init__(self, session: requests.Session) -> None:
        self.session = session
        self.client: httpx.Client | None = None

    def send(self, request: Any, *_: Any, **options: Any) -> requests.Response:
        if not self.client:  # By now the exporter has put its own variables for certificates on the session.
            verify, identity = self.session.verify, self.session.cert
            bundle = ("OTEL_EXPORTER_OTLP_CERTIFICATE", verify) if isinstance(verify, str) else None
            self.client = make_client(httpx.Client, bundle=bundle, identity=identity)
        request.headers.pop("proxy-authorization", None)  # After a redirect, requests adds this by its own rules.
        try:
            answer = self.client.post(
                request.url, content=request.body, headers=dict(request.headers), timeout=options["timeout"]
            )
        except httpx.LocalProtocolError:  # Its text would quote the header.
            raise requests.exceptions.InvalidHeader from None
        except httpx.HTTPError as error:
            failure = explain_failure(error, request.url)
            raise (requests.ConnectionError if failure.retryable else requests.RequestException)() from failure
        response = requests.Response()
        response.status_code, response.reason = answer.status_code, answer.reason_phrase
        response.url, response.raw = request.url, io.BytesIO(answer.content)
        response.headers.update(answer.headers)
        response.request = request  # Needed to follow a redirect.
        return response

    def close(self) -> None:
        if self.client:
            self.client.close()
