"""Amazon Bedrock's Converse protocol. Needs the `bedrock` extra, since botocore signs requests and parses frames."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from seamline import Context, Power, hookimpl, require_extra, wire
from seamline.auth import Credentials
from seamline.llm import Capabilities, Chunk, Model, Option, Request
from seamline_plugins.llm.bedrock.config import Config, Route, family_of
from seamline_plugins.llm.bedrock.credentials import SECRET_VARIABLES, Account, AwsCredentials

__all__ = ["Config", "apply", "inject"]

inject = ["llm"]


class Bedrock(wire.HttpAdapter[Route]):
    headers = {"accept": "*/*"}

    def __init__(self, ctx: Context, routes: Mapping[str, Route]) -> None:
        super().__init__(ctx, routes)
        self.accounts = {name: Account(route, ctx.secrets) for name, route in routes.items()}

    def offers(self, target: wire.Target) -> Capabilities:
        options: list[Option] = ["temperature", "top_p", "max_tokens", "stop", "schema"]
        if family_of(target) in ("anthropic", "nova"):
            options.append("cache")
        return Capabilities(images=True, audio=True, options=options, thinking=("off", "low", "medium", "high"))

    def schema_rules(self, target: wire.Target) -> wire.SchemaRules:
        return wire.SchemaRules(plain_names=family_of(target) == "anthropic", plain_answers=True)

    def prepare(self, request: Request, target: wire.Target) -> wire.Post:
        from seamline_plugins.llm.bedrock.reply import ReplyReader
        from seamline_plugins.llm.bedrock.request import request_body

        can_cache = "cache" in self.capabilities(target.route, target.id).options
        body, binding = request_body(request, target, can_cache)
        return wire.Post(f"/model/{quote(target.id, safe='')}/converse-stream", body, ReplyReader(binding))

    def receive(
        self, endpoint: wire.Endpoint, post: wire.Post, target: wire.Target
    ) -> AsyncGenerator[Sequence[Chunk], None]:
        from seamline_plugins.llm.bedrock.reply import read_frames

        return read_frames(endpoint, post)

    def base_url(self, name: str) -> str:
        region = self.accounts[name].region()
        return super().base_url(name) or f"https://bedrock-runtime.{region}.amazonaws.com"

    def credentials(self, name: str) -> Credentials:
        return AwsCredentials(**vars(super().credentials(name)), account=self.accounts[name])

    async def read_listing(self, endpoint: wire.Endpoint) -> Mapping[str, Model]:
        """List inference profiles as well as models, since newer models can be called only through a profile."""
        control = replace(endpoint, base_url=endpoint.base_url.replace("//bedrock-runtime", "//bedrock", 1))
        models = await control.get("/foundation-models?byInferenceType=ON_DEMAND&byOutputModality=TEXT")
        profiles = await control.get_all("/inference-profiles", "inferenceProfileSummaries", "nextToken", "nextToken")
        listed = {each["modelId"]: Model(name=each.get("modelName")) for each in models["modelSummaries"]}
        return listed | {each["inferenceProfileId"]: Model(name=each.get("inferenceProfileName")) for each in profiles}

    def _host(self, name: str) -> tuple[str, str]:
        host, setting = super()._host(name)
        return host, setting if self.routes[name].base_url else "region"

    def _login_powers(self, name: str) -> Iterator[Power]:
        route = self.routes[name]
        yield from super()._login_powers(name)
        credentials = f'the AWS profile "{route.profile}"' if route.profile else "your AWS credentials"
        yield Power("variable", credentials, setting=("profile",))
        if route.metadata:
            yield Power("network", "the metadata server", setting=("metadata",))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("bedrock", "botocore")
    Bedrock(ctx, config.routes).register()
    ctx.hide_variables(SECRET_VARIABLES)
