"""The vendors of LiteLLM's SDK, with no proxy. Needs the `litellm` extra.

The library only translates: from Chat Completions to a vendor's protocol, and back. It runs in a process that has no
network and none of our variables, and the HTTP request is made here, like any other route's. In this process, the
library would read `.env`, download tables and tokenizers, and share its global settings with the embedding program.

A route is one vendor at one address, so that a key, `reach` and a policy each mean one vendor.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl, require_extra, wire
from seamline.auth import Credential
from seamline.llm import Chunk, Request, RouteInfo
from seamline_plugins.llm import openai_chat
from seamline_plugins.llm.litellm_sdk.catalog import VendorModels

inject = ["llm"]

_KEY = "seamline-litellm-key"  # Carries the key to `receive`, and is never sent. The library knows the vendor's header.
# LiteLLM's users may keep a vendor's key in these variables too. No route reads them, and no command should.
_OTHER_KEY_VARIABLES = {
    "cohere": ["CO_API_KEY"],
    "featherless_ai": ["FEATHERLESS_API_KEY"],
    "friendliai": ["FRIENDLI_TOKEN"],
    "perplexity": ["PERPLEXITY_API_KEY"],
    "vercel_ai_gateway": ["VERCEL_OIDC_TOKEN"],
    "volcengine": ["ARK_API_KEY"],
}


class Compat(openai_chat.Compat):
    # For many vendors, the library's way to get JSON leaves the model unable to call a tool.
    json_with_tools: bool = Field(False, description="If false, a request with tools asks for JSON in the prompt.")


class Route(openai_chat.Route):
    vendor: str = Field(pattern=r"^[\w-]+$", description="LiteLLM's name for the vendor, such as cohere.")
    base_url: wire.BaseUrl = Field(description="What LiteLLM calls api_base. Requests go to this host alone.")
    compat: Compat = Field(default_factory=Compat, description="The server's quirks.")


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The vendors, by the route's name.")


class LiteLlm(openai_chat.OpenAIChat):
    list_models = None  # type: ignore[assignment]  # The library's table is the listing.

    def __init__(self, ctx: Context, routes: Mapping[str, Route]) -> None:
        super().__init__(ctx, routes)
        self.vendors = {name: route.vendor for name, route in routes.items()}
        self.models = {name: VendorModels(route.vendor, route.models) for name, route in routes.items()}

    def describe(self, name: str) -> RouteInfo:
        return replace(super().describe(name), models=self.models[name])

    def prepare(self, request: Request, target: wire.Target) -> wire.Post:
        from seamline_plugins.llm.litellm_sdk.signatures import with_signatures

        return replace(with_signatures(super().prepare(request, target), request), headers={_KEY: ""})

    def receive(
        self, endpoint: wire.Endpoint, post: wire.Post, target: wire.Target
    ) -> AsyncGenerator[Sequence[Chunk], None]:
        from seamline_plugins.llm.litellm_sdk.relay import relay

        headers = dict(endpoint.headers)
        key = headers.pop(_KEY)
        return relay(self.vendors[target.route], key, replace(endpoint, headers=headers), post, target)

    def _endpoint(
        self,
        target: wire.Target,
        credential: Credential | None,
        post_headers: Mapping[str, str],
        request: Request | None = None,
    ) -> wire.Endpoint:
        if _KEY in post_headers and credential and not (credential.is_token or target.compat.key_header):
            return super()._endpoint(target, None, {_KEY: credential.secret}, request)
        return super()._endpoint(target, credential, post_headers, request)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("litellm", "litellm")
    LiteLlm(ctx, config.routes).register()
    ctx.hide_variables(name for route in config.routes.values() for name in _OTHER_KEY_VARIABLES.get(route.vendor, ()))
    ctx.declare_powers([Power("code", "LiteLLM", where="in a process of its own")])
