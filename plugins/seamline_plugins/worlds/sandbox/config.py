from pathlib import Path
from typing import Annotated

from pydantic import Field

from seamline import Grants, PluginConfig


class Config(PluginConfig):
    network: Annotated[bool, Grants()] = Field(
        False, description="Whether commands share this machine's network, loopback included."
    )
    read_only: Annotated[bool, Grants((True, False))] = Field(
        False, description="Whether the workspace too can only be read."
    )
    read: Annotated[list[Path], Grants()] = Field(
        [], description="More that can be read, such as a toolchain in your home."
    )
    write: Annotated[list[Path], Grants(beats="read_only")] = Field([], description="More that can be written.")
    keep_env: Annotated[list[str], Grants()] = Field([], description="More of your variables that commands may see.")
