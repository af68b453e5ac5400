import posixpath
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from seamline import PluginConfig


def _of_a_name(glob: str) -> str:
    if not glob or "/" in glob or "{" in glob:
        raise ValueError('this is matched with the name of a file, so write one such as "*.py", with no / or {}')
    return glob


NameGlob = Annotated[str, AfterValidator(_of_a_name)]


class ServerConfig(PluginConfig):
    command: list[str] = Field(min_length=1, description="A program that speaks LSP on stdio, and its arguments.")
    languages: dict[str, list[NameGlob]] = Field(
        min_length=1, description='Globs of the names of its files, by LSP language id: {python: ["*.py"]}.'
    )
    restart_on: list[str] = Field([], description="Globs of paths, from root, that it reads only at start.")
    root: str = Field(".", description="The folder of the project, from the workspace.")
    env: dict[str, str] = Field({}, description="Added to the environment that commands get.")
    options: dict[str, Any] = Field({}, description="Its initializationOptions.")
    settings: dict[str, Any] = Field({}, description="What it is told when it asks for its configuration.")
    install: str = Field("", description="The command to suggest if the program is missing. It is never run.")
    start_timeout: float = Field(60, gt=0, description="Seconds to start.")
    timeout: float = Field(60, gt=0, description="Seconds for one answer.")
    settle: float = Field(1, ge=0, description="Seconds of quiet to wait for after its start, and after a push.")

    @property
    def globs(self) -> list[str]:
        return [glob for globs in self.languages.values() for glob in globs]

    def language_of(self, path: str) -> str | None:
        name = posixpath.basename(path)
        fitting = (id for id, globs in self.languages.items() for glob in globs if fnmatchcase(name, glob))
        return next(fitting, None)


class Config(PluginConfig):
    servers: dict[str, ServerConfig] = Field({}, description="By name. Each starts when it is first needed.")

    @field_validator("servers")
    @classmethod
    def _share_no_files(cls, servers: dict[str, ServerConfig]) -> dict[str, ServerConfig]:
        owners: dict[str, str] = {}
        for name, server in servers.items():
            for glob in server.globs:
                if (first := owners.setdefault(glob, name)) != name:
                    raise ValueError(f'"{first}" and "{name}" both serve {glob}. Take one out, as in {first}: null')
        return servers
