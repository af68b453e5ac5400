"""Bedrock's credentials: an API key from the usual places, or else AWS's credential chain, which signs with SigV4."""

from __future__ import annotations

import asyncio
import os
import re
import threading
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from seamline import Secrets
from seamline.auth import Credential, Credentials
from seamline.llm import LlmError
from seamline.network import explain_failure, make_client
from seamline.text import one_line
from seamline_plugins.llm.bedrock.config import Route

if TYPE_CHECKING:
    import httpx

REQUEST_SECONDS = 60
_ROLE_VARIABLES = ["AWS_WEB_IDENTITY_TOKEN_FILE", *(f"AWS_CONTAINER_CREDENTIALS_{k}_URI" for k in ("RELATIVE", "FULL"))]
SECRET_VARIABLES = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", *_ROLE_VARIABLES]
SECRET_VARIABLES += ["AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]
_PROFILE_KEYS = {"aws_access_key_id", "credential_process", "role_arn", "sso_session", "sso_start_url", "login_session"}


class Account:
    """The AWS configuration that applies to one route."""

    def __init__(self, route: Route, secrets: Secrets) -> None:
        self.route = route
        self._secrets = secrets
        self._lock = threading.Lock()

    def region(self) -> str:
        """Return the region. Raises `ValueError`, saying what to set, if there is none."""
        region = self.route.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not re.fullmatch("[a-z0-9-]+", region := region or self._profile().get("region", "")):
            raise ValueError("set AWS_REGION, or the route's region, to one such as us-east-1")
        return region

    def source(self) -> str | None:
        """Name where the credentials would come from, looking only at files and variables."""
        if os.environ.get("AWS_ACCESS_KEY_ID") and not self.route.profile:
            return "$AWS_ACCESS_KEY_ID"
        try:
            if _PROFILE_KEYS & self._profile().keys():
                return f'the AWS profile "{self._session.profile or "default"}"'
        except ValueError:
            return None
        role = next((f"${name}" for name in _ROLE_VARIABLES if os.environ.get(name)), None)
        return role or ("the metadata server" if self.route.metadata else None)

    def credential(self) -> Credential | None:
        """Get the credentials. This blocks, since botocore may run a program or ask a server."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            with self._lock:
                if not self.route.metadata:
                    self._session.get_component("credential_provider").remove("iam-role")
                found = self._session.get_credentials()
                keys = found and found.get_frozen_credentials()
        except (BotoCoreError, ClientError, OSError, ValueError) as error:
            raise LlmError("AUTH", f"{self.source()} gave no AWS credentials: {one_line(str(error), 400)}") from None
        self._secrets.add([keys.secret_key] if keys else [])
        # The session token must be masked, since a server that refuses a signature quotes the token.
        return Credential(keys.token or keys.secret_key, sign=partial(_sign, keys, self.region())) if keys else None

    @cached_property
    def _session(self) -> Any:
        from botocore.session import Session

        session = Session(profile=self.route.profile)
        session.register("before-send", self._send)
        return session

    def _send(self, request: Any, **_: Any) -> Any:
        """Send one of botocore's requests, such as to STS or SSO, with Seamline's proxy and certificates."""
        import httpx
        from botocore.awsrequest import AWSResponse

        path = self._session.get_config_variable("ca_bundle")
        bundle = ("AWS_CA_BUNDLE or the AWS profile's ca_bundle", path) if path else None
        try:
            with make_client(httpx.Client, bundle=bundle, timeout=REQUEST_SECONDS) as client:
                answer = client.request(
                    request.method, request.url, content=request.body, headers=dict(request.headers)
                )
        except httpx.HTTPError as error:
            failure = explain_failure(error, request.url)
            raise failure.reworded(f"{self.source()} gave no AWS credentials: {failure.message}") from None
        body = SimpleNamespace(stream=lambda: [answer.content])
        return AWSResponse(request.url, answer.status_code, answer.headers, body)

    def _profile(self) -> dict[str, str]:
        from botocore.exceptions import BotoCoreError

        try:
            return dict(self._session.get_scoped_config())
        except BotoCoreError as error:
            raise ValueError(f"fix the AWS configuration: {one_line(str(error))}") from None


@dataclass(kw_only=True)
class AwsCredentials(Credentials):
    account: Account

    @property
    def required(self) -> bool:
        return not self.optional

    @property
    def advice(self) -> str:
        return f"set up AWS credentials, or {super().advice}"

    def sources(self) -> list[str]:
        return super().sources() + list(filter(None, [self.account.source()]))

    async def find(self, given: str | None = None, *, refused: Credential | None = None) -> Credential | None:
        return await super().find(given, refused=refused) or await asyncio.to_thread(self.account.credential)


def _sign(keys: Any, region: str, request: httpx.Request) -> None:
    """Sign the exact URL and bytes that are sent. Most headers stay unsigned, since a proxy may change them."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    headers = {name: value for name, value in request.headers.items() if name.startswith(("x-amz", "content-type"))}
    signed = AWSRequest(request.method, str(request.url), headers, request.content)
    SigV4Auth(keys, "bedrock", region).add_auth(signed)
    request.headers.update(dict(signed.headers.items()))
