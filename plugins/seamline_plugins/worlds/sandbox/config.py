from pathlib import Path

from pydantic import Field

from seamline import PluginConfig


class Config(PluginConfig):
    network: bool = Field(False, description="Whether commands share this machine's network, loopback included.")
    read_only: bool = Field(False, description="Whether the workspace too can only be read.")
    read: list[Path] = Field([], description="More that can be read, such as a toolchain in your home.")
    write: list[Path] = Field([], description="More that can be written.")
    keep_env: list[str] = Field([], description="More of your variables that commands may see.")
