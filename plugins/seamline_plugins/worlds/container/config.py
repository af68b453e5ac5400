"""The settings of the row `container`, beyond the sandbox's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seamline import Grants
from seamline_plugins.worlds.sandbox import config as sandbox


class Config(sandbox.Config):
    image: str = Field(pattern=r"^\w[\w.:/@+-]*$", description="An image that the engine already has.")
    engine: Literal["podman", "docker"] | None = Field(None, description="By default, podman if it is installed.")
    cpus: float | None = Field(None, ge=0.01, allow_inf_nan=False, description="The most CPUs for a session.")
    python: str = Field("python3", min_length=1, description="The image's Python, 3.9 or later.")
    env: dict[str, str] = Field({}, description="Variables to add to those of the image.")
    mount: Annotated[bool, Grants()] = Field(
        True, description="Whether to mount the workspace. If false, the agent has only the image's own files."
    )
    workdir: str | None = Field(
        None, pattern="^/", description="Without a mount: the folder to work in. By default, the image's WORKDIR."
    )

    @model_validator(mode="after")
    def _check_mount(self) -> Self:
        if self.mount and self.workdir:
            raise ValueError("workdir needs mount: false, since a mounted workspace keeps its own path")
        if not self.mount and (self.read or self.write or self.read_only):
            raise ValueError("read, write and read_only are about mounts, so remove them, or remove mount: false")
        return self

    @model_validator(mode="after")
    def _check_env(self) -> Self:
        self._refuse_proxy_variables("env", self.env)
        return self
