"""The settings of a route, whatever its protocol."""

import re
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationError, model_validator

from seamline._kernel.plugins import OnDemand, PluginConfig
from seamline._util.errors import suggest
from seamline.auth import OAuth
from seamline.llm import Model, Option
from seamline.llm.catalog import Headers, shipped_routes


def clean_url(text: str) -> str:
    """Validate a base URL, and remove an endpoint's path, which users often paste with it."""
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or re.search(r"\s", text.strip()):
        raise ValueError("this must be a URL such as http://localhost:8000/v1")
    return url._replace(path=re.sub("/(chat/completions|responses|messages)$", "", url.path.rstrip("/"))).geturl()


def _validate_route_name(name: str) -> str:
    if "/" in name:
        raise ValueError('a route\'s name cannot hold "/", which separates it from the model in ROUTE/MODEL')
    return name


def _validate_variable(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):  # Otherwise a key pasted here could be shown as a name.
        raise ValueError("this is the name of a variable, in capitals, such as LAB_KEY. A key itself goes in api_key")
    return name


BaseUrl = Annotated[str, AfterValidator(lambda text: text if text[:1] in ("", "/") else clean_url(text))]
Variable = Annotated[str, AfterValidator(_validate_variable)]


class Compat(PluginConfig):
    """How a server differs from the protocol's usual behaviour. A protocol may subclass it to add flags."""

    key_optional: bool = Field(False, description="Whether to try without a key when none is found.")
    key_header: str | None = Field(None, pattern=r"^[\w-]+$", description="Replaces the usual header for the key.")
    overflow: list[Annotated[str, Field(min_length=1)]] = Field([], description="Errors that mean a full context.")
    json_with_tools: bool = Field(True, description="If false, a request with tools asks for JSON in the prompt.")
    web_search: bool = Field(False, description="Whether the server runs its protocol's own web search.")
    lacks: list[Option] = Field([], description="Options that the protocol has, and this server does not.")

    def under(self, flags: dict[str, Any]) -> Self:
        """Return these flags, overridden by a model's `flags`. The two `lacks` are joined. Raises `ValueError`."""
        if unknown := flags.keys() - (known := type(self).model_fields):
            raise ValueError(f'compat has no flag "{min(unknown)}". {suggest(min(unknown), known)}')
        try:
            merged = self.model_validate(vars(self) | flags)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise ValueError(f"compat.{error['loc'][0]}: {error['msg']}") from None
        return merged.model_copy(update={"lacks": [*self.lacks, *merged.lacks]})


class Route(PluginConfig):
    """The settings of one server. A protocol may subclass it to add settings."""

    base_url: BaseUrl = Field(description="The server's address, which ends in its version, such as /v1.")
    host_env: Variable | None = Field(None, description="A variable with the host, if base_url is only a path.")
    api_key: SecretStr | None = Field(None, description="Used if no other credential is found.")
    api_key_env: Variable | None = Field(None, description="The variable that holds its key.")
    oauth: Annotated[OAuth, OnDemand] | None = Field(None, description="For seamline auth login.")
    headers: Headers = Field({}, description="Sent with every request.")
    retries: int = Field(0, ge=0, description="Silent retries before a reply begins, in each try of the agent.")
    catalog: str | None = Field(None, description="A shipped route whose catalog entries also apply here.")
    compat: Annotated[Compat, OnDemand] = Field(default_factory=Compat, description="The server's quirks.")
    models: dict[str, Annotated[Model, OnDemand]] = Field({}, description="Catalog entries for its models, by id.")

    @model_validator(mode="after")
    def _validate_route(self) -> Self:
        is_missing = not self.base_url and type(self).model_fields["base_url"].is_required()
        if is_missing or (self.base_url.startswith("/") and not self.host_env):
            raise ValueError("base_url must be a URL such as http://localhost:8000/v1")
        if self.catalog and self.catalog not in (shipped := shipped_routes()):
            raise ValueError(f'no catalog "{self.catalog}" is shipped. {suggest(self.catalog, shipped)}')
        for id, model in self.models.items():
            try:
                _ = model.compat and self.compat.under(model.compat)
            except ValueError as error:
                raise ValueError(f'in the model "{id}", {error}') from None
        return self


AnyRoute = TypeVar("AnyRoute", bound=Route)
Routes = dict[Annotated[str, AfterValidator(_validate_route_name)], AnyRoute]


class Config(PluginConfig):
    """The `Config` of a plugin whose protocol adds no settings."""

    routes: Routes[Route] = Field({}, description="The servers, by name.")
