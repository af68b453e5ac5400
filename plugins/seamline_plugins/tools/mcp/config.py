from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError, model_validator

from seamline import PluginConfig
from seamline.wire import Headers


def _url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("this must be a URL such as https://example.com/mcp")
    return text.strip()


class Server(PluginConfig):
    command: str | None = Field(None, min_length=1, description="A program that speaks MCP on stdin and stdout.")
    args: list[str] = Field([], description="Its arguments.")
    env: dict[str, str] = Field({}, description="Added to the environment that commands get.")
    cwd: str | None = Field(None, description="Where it runs, from the workspace.")
    url: Annotated[str, AfterValidator(_url)] | None = Field(None, description="Or the address of a server.")
    headers: Headers = Field({}, description="Sent with every request to it.")
    transport: Literal["http", "sse"] | None = Field(None, description='Of url. "sse" if that ends in /sse.')
    include: list[str] = Field(["*"], description="Globs of the tools to offer, by the server's names.")
    exclude: list[str] = Field([], description="Globs of those to leave out.")
    required: bool = Field(False, description="Whether the run stops if it cannot be reached at start.")
    disabled: bool = Field(False, description="Leaves it out.")
    handshake: bool = Field(False, description="Whether to skip asking for the protocol of 2026, which some mind.")
    start_timeout: float = Field(60, gt=0, description="Seconds to connect and list its tools.")
    timeout: float = Field(300, gt=0, description="Seconds for one call.")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        """It may have neither yet, where it only adds to an entry of the file."""
        if (self.command or self.args or self.env or self.cwd) and (self.url or self.headers or self.transport):
            raise ValueError("a server has either command, args, env and cwd, or url, headers and transport")
        return self

    @classmethod
    def complete(cls, settings: Mapping[str, Any]) -> Self:
        """From all of its settings. Raises `ValueError`."""
        server = cls.model_validate(settings)
        if not (server.command or server.url):
            raise ValueError("it has neither a command nor a url. Give one")
        return server

    @property
    def is_sse(self) -> bool:
        return self.transport == "sse" if self.transport else urlsplit(self.url or "").path.rstrip("/").endswith("/sse")

    def offers(self, tool: str) -> bool:
        is_included = any(fnmatchcase(tool, pattern) for pattern in self.include)
        return is_included and not any(fnmatchcase(tool, pattern) for pattern in self.exclude)


class Config(PluginConfig):
    servers: dict[str, Server] = Field({}, description="By name. One that is in the file too adds to that entry.")
    file: Path | None = Field(None, description='A JSON file with "mcpServers", as other MCP clients have.')


def complaint(error: ValueError) -> str:
    """As a sentence. pydantic's own text would quote the values, which may be secret."""
    if not isinstance(error, ValidationError):
        return str(error).rstrip(".") + "."
    first = error.errors()[0]
    where, what = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{where}: {what}." if where else f"{what}."


class ServerFailure(Exception):
    """`what` finishes a sentence that begins with the server's name."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix
