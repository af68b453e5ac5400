"""The part of an HTTP adapter that is the same for every protocol."""

import asyncio
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, Generic
from urllib.parse import urlsplit

from seamline._kernel.context import BaseContext
from seamline._util.errors import SeamlineError
from seamline._util.version import USER_AGENT
from seamline.auth import Credential, Credentials
from seamline.llm import Capabilities, Chunk, LlmError, Model, Request, RouteInfo, TextDelta
from seamline.powers import Power, host_of
from seamline.wire.config import AnyRoute, clean_url
from seamline.wire.endpoint import Endpoint, Post, Target
from seamline.wire.errors import add_key_source, missing_key_error, translate_errors
from seamline.wire.fitting import stream_fitted
from seamline.wire.tool_schemas import SchemaRules

PROBE_HEADER = "seamline-probe"  # Lets a scripted server tell a probe from the requests of its script.
PING_PATIENCE = 6  # A server that only pings gets this many idle timeouts. Hidden thinking sends nothing else.


class HttpAdapter(ABC, Generic[AnyRoute]):
    """The base of an HTTP adapter. Override `offers` and `prepare`, and call `register` in the plugin's `apply`."""

    key_header = "authorization"  # In this header a key is sent as a bearer token. In any other, it is sent bare.
    headers: Mapping[str, str] = {}  # Sent with every request.

    def __init__(self, ctx: BaseContext, routes: Mapping[str, AnyRoute]) -> None:
        self.ctx = ctx
        self.routes = routes

    @abstractmethod
    def offers(self, target: Target) -> Capabilities:
        """Return what the protocol supports. The catalog and `compat.lacks` then narrow it."""

    @abstractmethod
    def prepare(self, request: Request, target: Target) -> Post:
        """Build the request, once for each try. Send only what was asked for: strict servers refuse unknown fields."""

    def schema_rules(self, target: Target) -> SchemaRules:
        """Return what the protocol demands of JSON Schemas. The request that `prepare` gets already follows them."""
        return SchemaRules()

    def receive(self, endpoint: Endpoint, post: Post, target: Target) -> AsyncGenerator[Sequence[Chunk], None]:
        """Send `post`, and yield its reader's chunks without calling `end`. An empty list counts as a ping."""
        return endpoint.events(post)

    async def read_listing(self, endpoint: Endpoint) -> Mapping[str, Model]:
        """Return the server's models by id. Override this if the server's listing differs from OpenAI's."""
        from seamline.wire.listing import listed_models

        return listed_models(await endpoint.get("/models"))

    def base_url(self, name: str) -> str:
        """Return the route's URL. Raises `ValueError`, saying what to set, if the route has no URL yet."""
        route = self.routes[name]
        if not route.base_url.startswith("/"):
            return route.base_url
        try:
            host = clean_url(os.environ.get(route.host_env or "", ""))
        except ValueError:
            raise ValueError(f"set {route.host_env} to its address, which starts with https://") from None
        return "/".join(host.partition("?")[0].split("/")[:3]) + route.base_url.rstrip("/")

    def credentials(self, name: str) -> Credentials:
        """Return where to look for the route's credential. Override this to look in more places."""
        route = self.routes[name]
        return Credentials(
            name,
            api_key_env=route.api_key_env,
            api_key=route.api_key,
            oauth=route.oauth,
            optional=route.compat.key_optional,
        )

    def register(self) -> None:
        """Register the routes on `ctx.llm`, and hide their key variables from commands, and declare their hosts."""
        self.ctx.llm.register(self.routes, self)
        self.ctx.hide_variables(route.api_key_env for route in self.routes.values() if route.api_key_env)
        self.ctx._declare_for_toolkit(self._powers)

    async def probe(self, request: Request, path: str) -> Any:
        """GET JSON from the server that `request` goes to, with the same credential, headers and connection."""
        credential = await self._credential(request.route, request.api_keys.get(request.route), None)
        endpoint = self._endpoint(self._target(request.route, request.model), credential, {PROBE_HEADER: "1"}, request)
        with translate_errors(endpoint.headers, credential):
            return await endpoint.get(path)

    # The `llm` seam calls the remaining public methods.

    def capabilities(self, route: str, model: str) -> Capabilities:
        offered = self.offers(target := self._target(route, model))
        lacks = target.compat.lacks
        return replace(offered, options=[each for each in offered.options if each not in lacks]) if lacks else offered

    def describe(self, name: str) -> RouteInfo:
        route, credentials = self.routes[name], self.credentials(name)
        return RouteInfo(
            models=route.models,
            catalog=route.catalog,
            credentials=credentials,
            base_url=route.base_url,
            problem=self._problem(name),
        )

    async def list_models(self, name: str) -> Mapping[str, Model]:
        target = Target(name, "", Model(), self.routes[name].compat)
        endpoint = self._endpoint(target, credential := await self._credential(name, None, None), {})
        with translate_errors(endpoint.headers, credential, target.compat.overflow):
            return await self.read_listing(endpoint)

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        target = self._target(request.route, request.model)
        rules = self.schema_rules(target)
        rules = rules if target.compat.json_with_tools else replace(rules, json_with_tools=False)
        return stream_fitted(request, partial(self._send, target), rules)

    async def _send(self, target: Target, request: Request) -> AsyncGenerator[Chunk, None]:
        refused, retries, patience = None, itertools.count(1), PING_PATIENCE * request.idle_timeout
        while True:
            credential = await self._credential(request.route, request.api_keys.get(request.route), refused)
            post, has_begun = self.prepare(request, target), False
            endpoint = self._endpoint(target, credential, post.headers, request)
            deadline = monotonic() + patience
            try:
                with translate_errors(endpoint.headers, credential, target.compat.overflow):
                    async with aclosing(self.receive(endpoint, post, target)) as batches:
                        async for batch in batches:
                            for chunk in batch:
                                has_begun = True
                                yield chunk
                            if any(map(_has_content, batch)):
                                deadline = monotonic() + patience
                            elif not batch:
                                if monotonic() > deadline:
                                    raise _only_pings_error(request.route, patience)
                                yield TextDelta("")  # Resets the idle timeout.
                    ending = list(post.reader.end())
                break
            except LlmError as error:
                if error.code == "AUTH" and credential and credential.is_token and not (refused or has_begun):
                    refused = credential  # The token may have been revoked before it expired.
                    continue
                if error.code == "AUTH" and credential:
                    raise add_key_source(error, self.credentials(request.route), request) from None
                if has_begun or (wait := error.wait_before(next(retries), self.routes[request.route].retries)) is None:
                    raise
            for _ in range(pauses := 1 + int(2 * wait / request.idle_timeout)):
                yield TextDelta("")  # Resets the idle timeout, since this wait is not the model's silence.
                await asyncio.sleep(wait / pauses)
        for chunk in ending:
            yield chunk

    def _powers(self) -> Iterator[Power]:
        for name, route in self.routes.items():
            host, setting = self._host(name)
            where = f"at {host}"
            path = urlsplit(route.base_url).path  # At a gateway, another path may be another account.
            yield Power("model", name, "asks", ("routes", name, setting), where, through="llm", fingerprint=path)
            if key := route.api_key_env:
                yield Power("variable", key, "asks", ("routes", name, "api_key_env"), where, through="llm", by=name)
            for power in self._login_powers(name):
                yield power._replace(setting=("routes", name, *power.setting), through="llm", by=name)

    def _host(self, name: str) -> tuple[str, str]:
        """Return the route's host, and the setting that gives the host. A reviewer's machine may not be set up."""
        route = self.routes[name]
        if not self._problem(name):
            return host_of(self.base_url(name)), "base_url"
        unset = f"${route.host_env}" if route.host_env else "an address that is not set up"
        return host_of(route.base_url) or unset, "base_url"

    def _login_powers(self, name: str) -> Iterator[Power]:
        """Yield what the route uses to get a credential. Each `setting` is a tuple of keys inside the route."""
        for key in ("token_url", "authorize_url", "device_url"):
            if url := getattr(self.routes[name].oauth, key, None):
                yield Power("network", host_of(url), setting=("oauth", key))

    def _problem(self, name: str) -> str | None:
        try:
            self.base_url(name)
        except ValueError as error:
            return str(error)
        return None

    def _target(self, route: str, id: str) -> Target:
        model, compat = self.ctx.llm.model(route, id), self.routes[route].compat
        try:
            return Target(route, id, model, compat.under(model.compat) if model.compat else compat)
        except ValueError as error:
            raise SeamlineError("COMPOSITION", f"in the catalog's entry for {route}/{id}, {error}") from None

    async def _credential(self, name: str, given: str | None, refused: Credential | None) -> Credential | None:
        if problem := self._problem(name):
            raise LlmError("AUTH", f'the route "{name}" is not set up: {problem}.')
        credentials = self.credentials(name)
        if not (credential := await credentials.find(given, refused=refused)) and credentials.required:
            raise missing_key_error(credentials, self.ctx.llm)
        return credential

    def _endpoint(
        self,
        target: Target,
        credential: Credential | None,
        post_headers: Mapping[str, str],
        request: Request | None = None,
    ) -> Endpoint:
        key = {}
        if credential and not credential.sign:
            name = "authorization" if credential.is_token else (target.compat.key_header or self.key_header).lower()
            key = {name: f"Bearer {credential.secret}" if name == "authorization" else credential.secret}
        configured = (self.routes[target.route].headers, target.model.headers, request.headers if request else {})
        layers = ({"user-agent": USER_AGENT}, self.headers, post_headers, key, *configured)
        headers = {name.lower(): value for layer in layers for name, value in layer.items()}
        sign = credential.sign if credential else None
        return Endpoint(self.base_url(target.route), headers, sign, request.session if request else None)


def _only_pings_error(route: str, seconds: float) -> LlmError:
    advice = "For a model that thinks longer, raise agent-loop.idle_timeout."
    return LlmError("TRANSPORT", f'"{route}" sent nothing but pings for {seconds:g} s. {advice}')


def _has_content(chunk: Chunk) -> bool:
    return bool(getattr(chunk, "text", None) or getattr(chunk, "arguments", None))
