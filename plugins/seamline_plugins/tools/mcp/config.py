"""The settings of MCP servers, and the errors that a server can cause."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationError, model_validator

from seamline import PluginConfig
from seamline.wire import LOOPBACK, Headers


def _validate_url(text: str) -> str:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("this must be a URL such as https://example.com/mcp")
    return text.strip()


def _validate_issuer(text: str) -> str:
    url = urlsplit(text)
    if not url.hostname or not (url.scheme == "https" or (url.scheme == "http" and url.hostname in LOOPBACK)):
        raise ValueError("this must be an https URL, or an http one on this machine")
    return text


def _validate_redirect_uri(text: str) -> str:
    url = urlsplit(text)
    if url.scheme != "http" or url.hostname not in ("localhost", "127.0.0.1") or not url.port or "{" in text:
        raise ValueError("this must be a URL on this machine with a port, such as http://localhost:8080/callback")
    return text


def _validate_resource(text: str) -> str:
    url = urlsplit(text)
    is_ambiguous = re.search(r"[^!-~]|[#\\]|/\.\.?(/|\?|$)", unquote(text)) or "@" in url.netloc
    if not url.scheme or is_ambiguous:
        raise ValueError("this must be a URI such as https://example.com/mcp, with no user and no fragment")
    return text


class ServerOAuth(PluginConfig):
    """How to log in to a server. Most servers need none of these settings."""

    client_id: str | None = Field(None, min_length=1, description="A client that you registered yourself.")
    client_secret: SecretStr | None = Field(None, description="That client's secret, if it has one.")
    scopes: list[str] | None = Field(None, description="The scopes to ask for. By default, those that it suggests.")
    redirect_port: int = Field(0, ge=0, le=65535, description="PORT in http://127.0.0.1:PORT/callback. 0 is any.")
    redirect_uri: Annotated[str, AfterValidator(_validate_redirect_uri)] | None = Field(
        None, description="The whole redirect URI, in place of redirect_port."
    )
    issuer: Annotated[str, AfterValidator(_validate_issuer)] | None = Field(
        None, description="The login server. By default, the one that the MCP server names."
    )
    resource: Annotated[str, AfterValidator(_validate_resource)] | None = Field(
        None, description="What the tokens are for, if the server's metadata names another URL than its own."
    )
    assume_pkce: bool = Field(False, description="Whether to log in even if the login server lists no PKCE method.")


class Server(PluginConfig):
    command: str | None = Field(None, min_length=1, description="A program that speaks MCP on stdin and stdout.")
    args: list[str] = Field([], description="The program's arguments.")
    env: dict[str, str] = Field({}, description="Extra environment variables for the program.")
    cwd: str | None = Field(None, description="The program's folder, relative to the workspace.")
    url: Annotated[str, AfterValidator(_validate_url)] | None = Field(None, description="A remote server's URL.")
    headers: Headers = Field({}, description="HTTP headers to send with every request.")
    oauth: ServerOAuth | None = Field(None, description="Settings for `seamline auth login`, if it needs any.")
    transport: Literal["http", "sse"] | None = Field(None, description='By default, "sse" if url ends in /sse.')
    include: list[str] = Field(["*"], description="Globs of the tools to offer, by the server's names.")
    exclude: list[str] = Field([], description="Globs of the tools to leave out.")
    roots: list[str] | None = Field(None, description="The folders that the server is told to work in.")
    instruction_bytes: int | None = Field(
        None, ge=0, le=100_000, description="The most of the server's instructions to give the model. 0 gives none."
    )
    required: bool = Field(False, description="Whether the run stops if the server is unreachable at start.")
    disabled: bool = Field(False, description="Whether to skip the server.")
    handshake: bool = Field(False, description="Whether to skip the probe for the 2026 protocol.")
    start_timeout: float = Field(60, gt=0, description="Seconds to connect and list the tools.")
    timeout: float = Field(300, gt=0, description="Seconds for one call.")

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        """Reject a mix of stdio and HTTP settings. Settings that extend an entry of the file may have neither."""
        is_remote = self.url or self.headers or self.oauth or self.transport
        if (self.command or self.args or self.env or self.cwd) and is_remote:
            raise ValueError("a server has either command, args, env and cwd, or url, headers, oauth and transport")
        return self

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build a server from its complete settings. Raises `ValueError`."""
        server = cls.model_validate(settings)
        if not (server.command or server.url):
            raise ValueError("it has neither a command nor a url. Set one of them")
        return server

    @property
    def is_sse(self) -> bool:
        return self.transport == "sse" if self.transport else urlsplit(self.url or "").path.rstrip("/").endswith("/sse")

    @property
    def can_log_in(self) -> bool:
        """Whether the server is remote, and the user has not given it a credential that a login would replace."""
        has_credential = "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url or "").netloc
        return bool(self.url) and not has_credential

    def is_included(self, tool: str) -> bool:
        is_listed = any(fnmatchcase(tool, pattern) for pattern in self.include)
        return is_listed and not any(fnmatchcase(tool, pattern) for pattern in self.exclude)


class Config(PluginConfig):
    servers: dict[str, Server] = Field({}, description="Servers by name. They extend the file's entries.")
    file: Path | None = Field(None, description='A JSON file with "mcpServers", as other MCP clients use.')
    required: bool = Field(False, description="Whether every server of this row is required.")


def format_error(error: ValueError) -> str:
    """Return the error as one sentence. pydantic's own message quotes the values, which may be secret."""
    if not isinstance(error, ValidationError):
        return str(error).rstrip(".") + "."
    first = error.errors()[0]
    where, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{where}: {cause}." if where else f"{cause}."


class ServerFailure(Exception):
    """A server failed. `cause` completes a sentence that starts with the server's name."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix


class NeedsLogin(ServerFailure):
    """A server's login is missing or unusable. `fix` may end in a command, so nothing may follow it."""
