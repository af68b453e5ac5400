"""Gemini and Claude on Google Cloud's Vertex AI. Needs the `vertex` extra."""

import os
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl, require_extra, wire
from seamline.auth import Credentials
from seamline.llm import Capabilities, Chunk, Model, Request
from seamline_plugins.llm.anthropic import Anthropic
from seamline_plugins.llm.google import Google
from seamline_plugins.llm.vertex.credentials import FILE_VARIABLE, ApplicationDefault, GoogleCredentials

inject = ["llm"]


class Route(wire.Route):
    base_url: wire.BaseUrl = Field("", description="By default, Google's address for the location.")
    project: str | None = Field(None, description="By default, $GOOGLE_CLOUD_PROJECT, or the credentials' project.")
    location: str = Field("global", pattern="^[a-z0-9-]+$", description="Such as europe-west4.")
    metadata: bool = Field(False, description="Whether to ask the metadata server of a machine in the cloud.")


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The servers, by name.")


class Vertex(wire.HttpAdapter[Route]):
    def __init__(self, ctx: Context, routes: Mapping[str, Route]) -> None:
        super().__init__(ctx, routes)
        self.claude, self.gemini = Anthropic(ctx, {}), Google(ctx, {})
        self.defaults = {name: ApplicationDefault(route.metadata) for name, route in routes.items()}

    def offers(self, target: wire.Target) -> Capabilities:
        return (self.claude if _is_claude(target) else self.gemini).offers(target)

    def schema_rules(self, target: wire.Target) -> wire.SchemaRules:
        return (self.claude if _is_claude(target) else self.gemini).schema_rules(target)

    def prepare(self, request: Request, target: wire.Target) -> wire.Post:
        project, location = self._project(target.route), self.routes[target.route].location
        publishers = f"/projects/{quote(project or '', safe='')}/locations/{location}/publishers"
        quota_project = self.defaults[target.route].read_file().get("quota_project_id")
        headers = {"x-goog-user-project": quota_project} if quota_project else {}
        if not _is_claude(target):
            post = self.gemini.prepare(request, target)
            body = {name: value for name, value in post.body.items() if name != "toolConfig"}  # Vertex refuses ours.
            return replace(post, path=f"{publishers}/google{post.path}", body=body, headers=headers)
        post = self.claude.prepare(request, target)
        body = {name: value for name, value in post.body.items() if name != "model"}
        path = f"{publishers}/anthropic/models/{quote(target.id, safe='@')}:streamRawPredict"
        return wire.Post(path, body | {"anthropic_version": "vertex-2023-10-16"}, post.reader, headers)

    def receive(
        self, endpoint: wire.Endpoint, post: wire.Post, target: wire.Target
    ) -> AsyncGenerator[Sequence[Chunk], None]:
        if _is_claude(target):
            return self.claude.receive(endpoint, post, target)
        from seamline_plugins.llm.google.reply import read_to_the_end

        return read_to_the_end(endpoint, post, _beta(endpoint))

    def base_url(self, name: str) -> str:
        if not self._project(name):
            raise ValueError("set GOOGLE_CLOUD_PROJECT, or the route's project")
        return super().base_url(name) or f"https://{_google_host(self.routes[name].location)}/v1"

    def credentials(self, name: str) -> Credentials:
        return GoogleCredentials(**vars(super().credentials(name)), default=self.defaults[name])

    async def read_listing(self, endpoint: wire.Endpoint) -> Mapping[str, Model]:
        ids = []
        for publisher in ("google", "anthropic"):
            path = f"/publishers/{publisher}/models"
            entries = await _beta(endpoint).get_all(path, "publisherModels", "nextPageToken", "pageToken")
            ids += [entry["name"].rpartition("/")[2] for entry in entries]
        return {id: Model() for id in ids if id.startswith(("gemini", "claude"))}

    def _host(self, name: str) -> tuple[str, str]:
        route = self.routes[name]
        return super()._host(name) if route.base_url else (_google_host(route.location), "location")

    def _login_powers(self, name: str) -> Iterator[Power]:
        route = self.routes[name]
        yield from super()._login_powers(name)
        yield Power("variable", "your Google Cloud credentials")
        if route.project:
            yield Power("network", f'the project "{route.project}"', setting=("project",))
        if route.metadata:
            yield Power("network", "the metadata server", setting=("metadata",))

    def _project(self, name: str) -> str | None:
        if project := self.routes[name].project or os.environ.get("GOOGLE_CLOUD_PROJECT"):
            return project
        file = self.defaults[name].read_file()
        return file.get("project_id") or file.get("quota_project_id")


def _google_host(location: str) -> str:
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    return f"{hosts.get(location, f'{location}-aiplatform')}.googleapis.com"


def _beta(endpoint: wire.Endpoint) -> wire.Endpoint:
    """Return the endpoint of the beta version. v1 lists no models, and continues no reply."""
    return replace(endpoint, base_url=endpoint.base_url.removesuffix("/v1").removesuffix("/v1beta1") + "/v1beta1")


def _is_claude(target: wire.Target) -> bool:
    return target.id.startswith("claude")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("vertex", "google.auth")
    Vertex(ctx, config.routes).register()
    ctx.hide_variables([FILE_VARIABLE])
