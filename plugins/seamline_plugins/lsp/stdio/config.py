"""The settings of the language servers."""

import posixpath
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from seamline import PluginConfig


def _validate_name_glob(glob: str) -> str:
    if not glob or "/" in glob or "{" in glob:
        raise ValueError('this is matched with the name of a file, so write one such as "*.py", with no / or {}')
    return glob


class ServerConfig(PluginConfig):
    command: list[str] = Field(min_length=1, description="A program that speaks LSP on stdio, and its arguments.")
    languages: dict[str, list[Annotated[str, AfterValidator(_validate_name_glob)]]] = Field(
        min_length=1, description='Globs of file names, by LSP language id: {python: ["*.py"]}.'
    )
    restart_on: list[str] = Field([], description="Globs, relative to root, of files whose change needs a restart.")
    root: str = Field(".", description="The project's folder, relative to the workspace.")
    env: dict[str, str] = Field({}, description="Extra environment variables for the server.")
    options: dict[str, Any] = Field({}, description="The server's initializationOptions.")
    settings: dict[str, Any] = Field({}, description="The configuration that the server can request.")
    install: str = Field("", description="The command to suggest if the program is missing. It is never run.")
    start_timeout: float = Field(60, gt=0, description="Seconds to start.")
    timeout: float = Field(60, gt=0, description="Seconds for one answer.")
    settle: float = Field(1, ge=0, description="Seconds to wait after the start, and after pushed diagnostics.")

    @property
    def globs(self) -> list[str]:
        return [glob for globs in self.languages.values() for glob in globs]

    def language_of(self, path: str) -> str | None:
        name = posixpath.basename(path)
        matching = (id for id, globs in self.languages.items() for glob in globs if fnmatchcase(name, glob))
        return next(matching, None)


class Config(PluginConfig):
    servers: dict[str, ServerConfig] = Field({}, description="Servers by name. Each starts on first use.")

    @field_validator("servers")
    @classmethod
    def _check_no_overlap(cls, servers: dict[str, ServerConfig]) -> dict[str, ServerConfig]:
        owners: dict[str, str] = {}
        for name, server in servers.items():
            for glob in server.globs:
                if (first := owners.setdefault(glob, name)) != name:
                    raise ValueError(f'"{first}" and "{name}" both serve {glob}. Remove one, as in {first}: null')
        return servers
