import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from seamline import PluginConfig


def _base_url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or re.search(r"\s", text.strip()):
        raise ValueError("this must be a URL such as http://localhost:8000/v1")
    return url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions")).geturl()


def _route_name(name: str) -> str:
    if "/" in name:
        raise ValueError('a route\'s name cannot hold "/", which parts it from the model in ROUTE/MODEL')
    return name


def _variable(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("this is the name of a variable, such as LAB_KEY. The key itself goes in api_key")
    return name


def _header(text: str) -> str:
    if not (text.isascii() and text.strip().isprintable()):
        raise ValueError("a header holds only printable ASCII characters")
    return text.strip()


Header = Annotated[str, AfterValidator(_header)]


class Compat(PluginConfig):
    """Where a server differs from the usual."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    system_role: Literal["system", "developer"] = "system"
    stream_usage: bool = Field(True, description="Whether it takes stream_options.")
    thinking: bool = Field(True, description="Whether it takes reasoning_effort.")
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = Field(
        None, description="The field in which it wants its reasoning back."
    )
    call_ids: Literal["any", "nine-characters"] = "any"
    assistant_after_tool: bool = Field(False, description="Whether it refuses a user message after a tool's.")
    key_optional: bool = Field(False, description="Whether to try without a key when api_key_env is not set.")


class Cost(PluginConfig):
    """US dollars for a million tokens. Cached tokens cost the same as others unless they have a price."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class Model(PluginConfig):
    context_window: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1, description="The most that it can write in one reply.")
    images: bool = True
    cost: Cost | None = None


_UNLISTED = Model.model_construct()


class Route(PluginConfig):
    base_url: Annotated[str, AfterValidator(_base_url)]
    api_key: SecretStr | None = None
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    headers: dict[Header, Header] = {}
    compat: Compat = Field(default_factory=Compat)
    models: dict[str, Model] = {}

    def model(self, id: str) -> Model:
        return self.models.get(id) or _UNLISTED


class Config(PluginConfig):
    routes: dict[Annotated[str, AfterValidator(_route_name)], Route] = {}
